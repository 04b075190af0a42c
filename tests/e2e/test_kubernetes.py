"""The manifests against a real API server. No pod runs, since there is no kubelet."""

import json
from functools import partial

import pytest
import yaml

from driftprint.analysis.admission.profile_resource import read_profile
from driftprint.config.load import load_settings
from tests.support.kubernetes import make_schemaless_crd, run_cluster
from tests.support.programs import ROOT, run_driftprint, wait_until
from tests.support.spans import make_agent_spans, make_trace_request, write_requests

pytestmark = pytest.mark.slow

MANIFESTS = ROOT / "config/kubernetes"
TOKENS = {"send-token": "s", "read-token": "r", "change-token": "c"}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with run_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        run_kubectl = partial(cluster.run_kubectl, "--namespace=driftprint", "--warnings-as-errors")
        run_kubectl("apply", "--validate=strict", "--kustomize", MANIFESTS / "base")
        yield run_kubectl


def get_resource(kubectl, kind, name="driftprint"):
    return json.loads(kubectl("get", kind, name, "--output=json").stdout)


def test_the_pod_is_admitted_under_the_restricted_security_standard(kubectl):
    spec = get_resource(kubectl, "statefulset")["spec"]["template"]["spec"]
    spec["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data-driftprint-0"}})
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "driftprint-0"}, "spec": spec}
    kubectl("create", "--dry-run=server", "--filename=-", document=pod)

    spec["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
    assert "PodSecurity" in kubectl("create", "--dry-run=server", "--filename=-", document=pod, check=False).stderr


def test_there_is_no_default_token_and_applying_again_keeps_those_that_were_set(kubectl):
    assert "data" not in get_resource(kubectl, "secret")
    kubectl("patch", "secret", "driftprint", "--patch", json.dumps({"stringData": TOKENS}))
    kubectl("apply", "--kustomize", MANIFESTS / "base")
    assert get_resource(kubectl, "secret")["data"].keys() == TOKENS.keys()


def test_the_pod_gets_valid_settings_with_a_token_for_each_permission(kubectl, tmp_path, monkeypatch):
    spec = get_resource(kubectl, "statefulset")["spec"]["template"]["spec"]
    [config_map] = [volume["configMap"]["name"] for volume in spec["volumes"] if "configMap" in volume]
    (tmp_path / "settings.yaml").write_text(get_resource(kubectl, "configmap", config_map)["data"]["driftprint.yaml"])
    for variable in spec["containers"][0]["env"]:
        monkeypatch.setenv(variable["name"], TOKENS[variable["valueFrom"]["secretKeyRef"]["key"]])
    access = load_settings(tmp_path / "settings.yaml").access
    assert (access.send_token, access.read_token, access.change_token) == (("s",), "r", "c")


def test_the_service_and_the_network_policy_target_the_pods_ports(kubectl):
    pod = get_resource(kubectl, "statefulset")["spec"]["template"]
    service, policy = get_resource(kubectl, "service")["spec"], get_resource(kubectl, "networkpolicy")["spec"]
    ports = {port["name"] for port in pod["spec"]["containers"][0]["ports"]}
    assert service["selector"] == policy["podSelector"]["matchLabels"] == pod["metadata"]["labels"]
    assert {port["targetPort"] for port in service["ports"]} == ports
    assert {port["port"] for rule in policy["ingress"] for port in rule["ports"]} == ports
    assert policy["egress"][0]["to"] == policy["ingress"][0]["from"]


def test_the_operators_overlay_applies(kubectl):
    for kind in ("ServiceMonitor", "PrometheusRule"):
        kubectl("apply", "--filename=-", document=make_schemaless_crd("monitoring.coreos.com/v1", kind))
    wait_until(lambda: kubectl("get", "servicemonitors,prometheusrules", check=False).returncode == 0)
    kubectl("apply", "--kustomize", MANIFESTS / "prometheus-operator")

    monitor, service = get_resource(kubectl, "servicemonitor")["spec"], get_resource(kubectl, "service")
    [endpoint] = monitor["endpoints"]
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]
    assert endpoint["authorization"]["credentials"]["key"] in TOKENS
    rules = yaml.safe_load((ROOT / "config/prometheus/rules.yaml").read_text())
    assert get_resource(kubectl, "prometheusrule")["spec"] == rules


def test_an_agent_profile_round_trips_through_the_cluster(kubectl, tmp_path):
    kubectl("apply", "--validate=strict", "--filename", ROOT / "config/agentprofile-crd.yaml")
    wait_until(lambda: kubectl("get", "agentprofiles", check=False).returncode == 0)
    runs = [make_trace_request(make_agent_spans("look save", agent="helm_agent")) for _ in range(25)]
    exported, retrieved = tmp_path / "exported.yaml", tmp_path / "retrieved.yaml"
    exported.write_text(run_driftprint("profile", "helm_agent", write_requests(tmp_path / "traces", runs)).stdout)
    [name] = kubectl("apply", "--validate=strict", "--output=name", "--filename", exported).stdout.split()
    retrieved.write_text(kubectl("get", name, "--output=yaml").stdout)
    assert read_profile(retrieved) == read_profile(exported)
    assert kubectl("get", name, "--no-headers").stdout.split()[1:4] == ["healthy", "pass", "25"]
