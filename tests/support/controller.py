"""The controller under its shipped manifests, and a namespace in which the test plays the part of kagent."""

import json
import ssl
import subprocess
from base64 import b64encode

import yaml

from tests.support.certificates import issue_certificate
from tests.support.daemons import try_get
from tests.support.kubernetes import make_schemaless_crd, pluralize_kind
from tests.support.programs import DRIFTPRINT, ROOT, find_free_address, wait_until

V1ALPHA2, V1ALPHA3, DRIFTPRINT_API = "kagent.dev/v1alpha2", "api.kagent.dev/v1alpha3", "driftprint.dev/v1alpha1"
FINGERPRINT_KEY = "shared-with-ci"
FOREIGN_KINDS = {
    "cert-manager.io/v1": ("Issuer", "Certificate"),
    "kagent.dev/v1alpha1": ("MCPServer",),
    V1ALPHA2: ("Agent", "ModelConfig", "RemoteMCPServer"),
    V1ALPHA3: ("Agent", "AgentTemplate", "Harness", "ModelConfig"),
}
"""The other kinds of kagent are absent, as in a cluster with only one of its APIs."""


def make_resource(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def make_list(resources):
    return {"apiVersion": "v1", "kind": "List", "items": list(resources)}


class ControllerProcess:
    def __init__(self, cluster, directory, **controller_settings):
        self.cluster, self.directory = cluster, directory
        self.url = f"https://{find_free_address()}"
        self.log_path = directory / "controller.log"
        self._tls = issue_certificate(directory, "webhook")
        self._process = None
        settings = yaml.safe_load((ROOT / "config/kubernetes/controller/driftprint.yaml").read_text())
        settings["tls"] = {"certificate": str(self._tls.certificate), "key": str(self._tls.key)}
        settings["controller"] = {"provider_hosts": ["127.0.0.1"], "settle_seconds": 0.3, "retry_seconds": 2}
        settings["controller"] |= controller_settings
        settings |= {"grpc": find_free_address(), "http": find_free_address()}
        self.otlp_url = f"https://{settings['http']}"
        (directory / "driftprint.yaml").write_text(yaml.safe_dump(settings))

    def install_manifests(self):
        """Apply the shipped manifests, with the webhook's address replaced by this process's."""
        kubectl = self.cluster.run_kubectl
        crds = [make_schemaless_crd(version, kind) for version, kinds in FOREIGN_KINDS.items() for kind in kinds]
        kubectl("apply", "--filename=-", "--filename", ROOT / "config/agentprofile-crd.yaml", document=make_list(crds))
        kubectl("apply", "--kustomize", ROOT / "config/kubernetes/base")
        resources = list(yaml.safe_load_all(kubectl("kustomize", ROOT / "config/kubernetes/controller").stdout))
        for webhook in (webhook for resource in resources for webhook in resource.get("webhooks", ())):
            webhook["timeoutSeconds"] = 30  # On a busy machine, the shipped one would drop warnings.
            path = webhook["clientConfig"]["service"]["path"]
            webhook["clientConfig"] = {
                "url": self.url + path,
                "caBundle": b64encode(self._tls.ca.read_bytes()).decode(),
            }
        wait_until(lambda: kubectl("get", "issuers,certificates", check=False).returncode == 0)
        kubectl("apply", "--validate=strict", "--warnings-as-errors", "--filename=-", document=make_list(resources))
        wait_until(lambda: kubectl("get", "evalproviders,evalresults", check=False).returncode == 0)
        token = kubectl("create", "token", "driftprint-controller", "--namespace=driftprint").stdout.strip()
        server = {"server": self.cluster.url, "certificate-authority": str(self.cluster.ca_path)}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.directory / "kubeconfig").write_text(json.dumps(kubeconfig))

    def start(self, **variables):
        flags = ["--config=driftprint.yaml", "--kubeconfig=kubeconfig", f"--web={self.url.removeprefix('https://')}"]
        environment = {"HOME": str(self.directory), "DRIFTPRINT_FINGERPRINT_KEY": FINGERPRINT_KEY}
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [*DRIFTPRINT, "controller", *flags],
                cwd=self.directory,
                env=environment | variables,
                stdout=log,
                stderr=log,
            )
        context = ssl.create_default_context(cafile=self._tls.ca)
        wait_until(lambda: self._process.poll() is not None or try_get(f"{self.url}/readyz", verify=context), 180)
        assert self._process.poll() is None, self.log_path.read_text()

    def start_if_stopped(self):
        if self._process.poll() is not None:
            self.start()

    def stop(self):
        """Send SIGTERM and return the exit code."""
        self._process.terminate()
        return self._process.wait(90)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


class TenantNamespace:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        cluster.client.post("/api/v1/namespaces", json=make_resource("v1", "Namespace", name)).raise_for_status()

    def run_kubectl(self, *arguments, **options):
        return self.cluster.run_kubectl(f"--namespace={self.name}", *arguments, **options)

    def apply(self, *resources, check=True, dry_run="none"):
        arguments = "apply", f"--dry-run={dry_run}", "--filename=-"
        return self.run_kubectl(*arguments, document=make_list(resources), check=check)

    def get_path(self, api_version, kind, name=""):
        root = "api" if api_version == "v1" else "apis"
        return f"/{root}/{api_version}/namespaces/{self.name}/{pluralize_kind(kind)}/{name}".rstrip("/")

    def read(self, api_version, kind, name=""):
        response = self.cluster.client.get(self.get_path(api_version, kind, name))
        return {} if response.status_code == 404 else response.raise_for_status().json()

    def patch(self, api_version, kind, name, **fields):
        path = self.get_path(api_version, kind, f"{name}/status" if "status" in fields else name)
        headers = {"content-type": "application/merge-patch+json"}
        return self.cluster.client.patch(path, json=fields, headers=headers).raise_for_status().json()

    def annotate_profile(self, name, key, value):
        self.patch(DRIFTPRINT_API, "AgentProfile", name, metadata={"annotations": {f"driftprint.dev/{key}": value}})

    def mark_ready(self, api_version, kind, name, **status):
        generation = self.read(api_version, kind, name)["metadata"]["generation"]
        conditions = [{"type": condition, "status": "True"} for condition in ("Accepted", "Ready")]
        self.patch(
            api_version, kind, name, status={"observedGeneration": generation, "conditions": conditions} | status
        )

    def roll_out(self, name, revision, *, old_pod_count=0, api_version=V1ALPHA2, kind="Agent"):
        """Do what kagent 0.x and the Deployment controller would."""
        labels = {"app": name}
        template = {
            "metadata": {"labels": labels, "annotations": {"kagent.dev/config-hash": str(revision)}},
            "spec": {"containers": [{"name": "agent", "image": "agent"}]},
        }
        deployment = make_resource(
            "apps/v1", "Deployment", name, spec={"selector": {"matchLabels": labels}, "template": template}
        )
        generation = (
            self.cluster.client.patch(
                self.get_path("apps/v1", "Deployment", name),
                params={"fieldManager": "kagent"},
                json=deployment,
                headers={"content-type": "application/apply-patch+yaml"},
            )
            .raise_for_status()
            .json()["metadata"]["generation"]
        )
        counts = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), 1 + old_pod_count)
        self.patch(
            "apps/v1", "Deployment", name, status=counts | {"updatedReplicas": 1, "observedGeneration": generation}
        )
        self.mark_ready(api_version, kind, name)

    def wait_for_status(self, name, message="", **reasons):
        """Return the profile's status once each condition has its reason, and one of them contains `message`."""
        status = {}

        def has_reasons():
            nonlocal status
            status = self.read(DRIFTPRINT_API, "AgentProfile", name).get("status", {})
            conditions = [item for item in status.get("conditions", ()) if item["type"].lower() in reasons]
            actual = {item["type"].lower(): item["reason"] for item in conditions}
            return actual == reasons and any(message in item["message"] for item in conditions)

        try:
            wait_until(has_reasons)
        except AssertionError:
            raise AssertionError(f"expected {reasons} with {message!r}, got {status.get('conditions')}") from None
        return status
