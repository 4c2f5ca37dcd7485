"""The container's health check, `python -m service.healthcheck`: exits with 0 if the gateway beside it is ready."""

import os
import ssl
import sys
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection


def problem(port: int) -> str:
    """The port may speak HTTP or HTTPS. Its certificate is not for loopback, and nothing is entrusted to it."""
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    plain = HTTPConnection("127.0.0.1", port, timeout=2)
    secure = HTTPSConnection("127.0.0.1", port, timeout=2, context=unverified)
    errors = []
    for connection in (plain, secure):
        try:
            with closing(connection):
                connection.request("GET", "/-/ready")
                response = connection.getresponse()
                return "" if response.status == 200 else f"{response.status} {response.read().decode().strip()}"
        except (OSError, HTTPException) as error:
            errors.append(f"No answer on port {port}: {error}")
    return errors[0]


if __name__ == "__main__":
    sys.exit(problem(int(os.environ.get("A2A_GATEWAY_LISTEN_HTTP", "8080").rpartition(":")[2])) or 0)
