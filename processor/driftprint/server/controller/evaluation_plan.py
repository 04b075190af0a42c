"""Selects an agent's EvalProvider and eval set. Every reference stays within the agent's own namespace."""

from fnmatch import fnmatchcase
from typing import Literal

import httpx
import msgspec
from msgspec import Struct

from driftprint.analysis.admission.manifests import V1ALPHA3_GROUP, ResourceMap, ResourceReference
from driftprint.config.controller import ControllerSettings
from driftprint.server.controller.cluster import GROUP
from driftprint.server.controller.status import Scope

PROVIDER_ANNOTATION = f"{GROUP}/provider"
EVAL_SET_ANNOTATION = f"{GROUP}/eval-set"


class ProviderError(Exception):
    """An evaluation cannot give a verdict. The message is stored, so it quotes no prompt, reply or secret."""


class SecretReference(Struct, frozen=True):
    name: str
    key: str
    header: str = "Authorization"


class EvalSetReference(Struct, frozen=True):
    name: str
    key: str = "eval-set.yaml"


class ProviderSpec(Struct, frozen=True, rename="camel"):
    """The CRD validates the fields and supplies the defaults."""

    type: Literal["Probe", "Webhook"]
    capabilities: tuple[Literal["agentDriver", "traceReplay"], ...]
    timeout_seconds: int
    endpoint: str | None = None
    secret_ref: SecretReference | None = None
    default_eval_set: EvalSetReference | None = None


class EvaluationPlan(Struct, frozen=True):
    agent: ResourceReference
    fingerprint: str
    scope: Scope
    uses_baseline: bool
    provider_name: str
    provider: ProviderSpec
    url: str
    """The agent for a provider of type `Probe`, and otherwise the provider's backend."""
    eval_set_name: str | None
    eval_set: str | None


def plan_evaluation(
    resources: ResourceMap,
    agent: ResourceReference,
    fingerprint: str,
    scope: Scope,
    uses_baseline: bool,
    settings: ControllerSettings,
) -> EvaluationPlan:
    annotations = resources[agent]["metadata"]["annotations"]
    reference = ResourceReference(
        "EvalProvider", agent.namespace, annotations.get(PROVIDER_ANNOTATION, "default"), GROUP
    )
    if reference not in resources:
        raise ProviderError(f"{reference} does not exist.")
    provider = msgspec.convert(resources[reference]["spec"], ProviderSpec)
    url = (
        _expand_endpoint(provider.endpoint, agent, settings) if provider.endpoint else build_agent_url(agent, settings)
    )
    source, eval_set = provider.default_eval_set, None
    if override := annotations.get(EVAL_SET_ANNOTATION):
        source = EvalSetReference(*override.split("/", 1))
    if source:
        config_map = ResourceReference("ConfigMap", agent.namespace, source.name)
        if (eval_set := resources.get(config_map, {}).get("data", {}).get(source.key)) is None:
            raise ProviderError(f"There is no {config_map} with the key {source.key}.")
    elif provider.type == "Probe":
        raise ProviderError(
            f"{reference} has no defaultEvalSet, and the agent has no annotation {EVAL_SET_ANNOTATION}."
        )
    eval_set_name = f"{source.name}/{source.key}" if source else None
    return EvaluationPlan(
        agent, fingerprint, scope, uses_baseline, reference.name, provider, url, eval_set_name, eval_set
    )


def build_agent_url(agent: ResourceReference, settings: ControllerSettings) -> str:
    if agent.group != V1ALPHA3_GROUP and agent.kind == "Agent":
        return f"http://{agent.name}.{agent.namespace}.svc:8080"
    route = "agents" if agent.group == V1ALPHA3_GROUP else "api/a2a-sandboxes"
    return f"{settings.kagent_url.rstrip('/')}/{route}/{agent.namespace}/{agent.name}"


def _expand_endpoint(endpoint: str, agent: ResourceReference, settings: ControllerSettings) -> str:
    """Return the URL if its host is allowed, so that a namespace cannot use the controller to reach another."""
    try:
        url = httpx.URL(endpoint.replace("{name}", agent.name).replace("{namespace}", agent.namespace))
    except httpx.InvalidURL:
        raise ProviderError("The provider's endpoint is not a valid URL.") from None
    patterns = [pattern.replace("{namespace}", agent.namespace) for pattern in settings.provider_hosts]
    if not any(fnmatchcase(url.host, pattern) for pattern in patterns):
        raise ProviderError(f"The host {url.host} matches none of controller.provider_hosts: {', '.join(patterns)}.")
    return str(url)
