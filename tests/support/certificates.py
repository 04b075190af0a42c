"""TLS certificates for loopback servers and their clients."""

from types import SimpleNamespace

import trustme


def issue_certificate(directory, name):
    """Create a CA and a leaf certificate. Return their paths as `certificate`, `key` and `ca`."""
    ca = trustme.CA()
    leaf = ca.issue_cert("127.0.0.1", "localhost")
    paths = SimpleNamespace(**{part: directory / f"{name}.{part}.pem" for part in ("certificate", "key", "ca")})
    leaf.cert_chain_pems[0].write_to_path(paths.certificate)
    leaf.private_key_pem.write_to_path(paths.key)
    ca.cert_pem.write_to_path(paths.ca)
    return paths
