"""Real certificates from a throwaway CA."""

import ssl
import uuid
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

Files = dict[str, str]  # "certificate" and "key", as the config names them


def write_key(path: Path, key: Any, *, public: bool = False) -> str:
    pem = serialization.Encoding.PEM
    if public:
        path.write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    else:
        path.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return str(path)


class Authority:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN={directory.name}")
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.ca = self._sign("ca", self._name, self._key, [x509.BasicConstraints(True, None), usage], 3600)

    def issue(self, name: str, *alternatives: x509.GeneralName, seconds: float = 3600) -> Files:
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name.from_rfc4514_string(f"CN={name},O=Tests")
        extensions = [x509.SubjectAlternativeName(alternatives)] if alternatives else []
        file = uuid.uuid4().hex
        return {
            "certificate": self._sign(file, subject, key, extensions, seconds),
            "key": write_key(self._directory / f"{file}.key", key),
        }

    def server(self) -> Files:
        return self.issue("server", x509.IPAddress(ip_address("127.0.0.1")))

    def client(self, files: Files | None = None) -> tuple[ssl.SSLContext, grpc.ChannelCredentials]:
        """What a client needs to trust this CA and to show `files`, over HTTP and over gRPC."""
        context = ssl.create_default_context(cafile=self.ca)
        paths = [self.ca]
        if files:
            context.load_cert_chain(files["certificate"], files["key"])
            paths += [files["key"], files["certificate"]]
        return context, grpc.ssl_channel_credentials(*(Path(path).read_bytes() for path in paths))

    def _sign(self, file: str, subject: x509.Name, key: Any, extensions: list, seconds: float) -> str:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(hours=1),
            now + timedelta(seconds=seconds),
        )
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        path = self._directory / f"{file}.pem"
        path.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        return str(path)
