"""The system's certificate authorities, for gRPC, which by itself trusts only a list that is bundled with it."""

import ssl
from pathlib import Path


def system_roots() -> bytes | None:
    """As PEM, from where OpenSSL looks, which `SSL_CERT_FILE` and `SSL_CERT_DIR` can change. None if there are none."""
    paths = ssl.get_default_verify_paths()
    files = [Path(paths.cafile)] if paths.cafile else []
    if paths.capath:
        files += Path(paths.capath).glob("[0-9a-f]" * 8 + ".[0-9]")  # the only names that OpenSSL reads there
    return b"\n".join(file.read_bytes() for file in files if file.is_file()) or None
