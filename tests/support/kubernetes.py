"""A real API server with RBAC. It has no kubelet and no built-in controllers, so no pod runs."""

import json
import secrets
import ssl
import subprocess
from contextlib import contextmanager

import httpx
import trustme

from tests.support.daemons import run_daemon, try_get
from tests.support.programs import find_free_address, require_program


class KubernetesCluster:
    """`client` and `run_kubectl` act as the administrator."""

    def __init__(self, directory, url, token):
        self.directory, self.url, self._token = directory, url, token
        self.ca_path = directory / "apiserver.crt"
        self.client = httpx.Client(
            base_url=url,
            headers={"authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=self.ca_path),
            trust_env=False,
            timeout=60,
        )

    def run_kubectl(self, *arguments, document=None, check=True):
        access = [f"--server={self.url}", f"--token={self._token}", f"--certificate-authority={self.ca_path}"]
        result = subprocess.run(
            [require_program("kubectl"), *access, *map(str, arguments)],
            input=json.dumps(document),
            env={"HOME": str(self.directory)},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0 or not check, result.stderr
        return result


@contextmanager
def run_cluster(directory):
    etcd_url, peers, server = (f"{scheme}://{find_free_address()}" for scheme in ("http", "http", "https"))
    token, key = secrets.token_hex(), directory / "key.pem"
    (directory / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    trustme.CA().private_key_pem.write_to_path(key)
    etcd = [
        require_program("etcd"),
        f"--data-dir={directory / 'etcd'}",
        f"--initial-cluster=default={peers}",
        *(f"--{flag}-client-urls={etcd_url}" for flag in ("listen", "advertise")),
        *(f"--{flag}-peer-urls={peers}" for flag in ("listen", "initial-advertise")),
    ]
    api_server = [
        require_program("kube-apiserver"),
        f"--etcd-servers={etcd_url}",
        f"--cert-dir={directory}",
        f"--token-auth-file={directory / 'tokens.csv'}",
        f"--secure-port={server.rpartition(':')[2]}",
        "--authorization-mode=RBAC",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--service-account-issuer={server}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]

    def is_ready():
        return try_get(f"{server}/readyz", headers={"authorization": f"Bearer {token}"})

    with (
        run_daemon(etcd, directory / "etcd.log", lambda: try_get(f"{etcd_url}/health")),
        run_daemon(api_server, directory / "api.log", is_ready),
    ):
        cluster = KubernetesCluster(directory, server, token)
        with cluster.client:
            yield cluster


def pluralize_kind(kind):
    return {"Harness": "harnesses", "EgressPolicy": "egresspolicies"}.get(kind, f"{kind.lower()}s")


def make_schemaless_crd(api_version, kind):
    """Return a CRD for a kind of another project, without its schema."""
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{pluralize_kind(kind)}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": pluralize_kind(kind)},
            "versions": [
                {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
            ],
        },
    }
