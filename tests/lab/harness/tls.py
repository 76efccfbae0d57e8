"""A throwaway certificate authority, and one server certificate for every simulated host."""

import ssl
import subprocess
from pathlib import Path

_NAMES = "DNS:*.azure.test,DNS:*.blob.azure.test,DNS:*.github.test,DNS:*.lab.test,IP:127.0.0.1"


def _issue(name: str, key: Path, certificate: Path, *options: str) -> None:
    command = "openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7"
    files = ["-subj", f"/CN={name}", "-keyout", str(key), "-out", str(certificate)]
    subprocess.run([*command.split(), *files, *options], check=True, capture_output=True)


class Certificates:
    def __init__(self, private: Path, ca: Path) -> None:
        self.ca, self.certificate, self.key = ca, private / "server.pem", private / "server.key"
        ca_key = private / "ca.key"
        identifier = ("-addext", "subjectKeyIdentifier=hash")
        authority = ("-addext", "basicConstraints=critical,CA:TRUE", "-addext", "keyUsage=keyCertSign")
        _issue("Launchpad lab CA", ca_key, ca, *identifier, *authority)
        signer = ("-CA", str(ca), "-CAkey", str(ca_key), "-addext", "authorityKeyIdentifier=keyid")
        _issue("lab", self.key, self.certificate, *signer, "-addext", f"subjectAltName={_NAMES}")
        self.server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.server.load_cert_chain(self.certificate, self.key)
        self.client = ssl.create_default_context(cafile=ca)
