"""Settings of the Kubernetes controller."""

from typing import Annotated

from msgspec import Meta

from driftprint.config.section import SettingsSection
from driftprint.config.service import FilePath

Seconds = Annotated[float, Meta(gt=0, le=86_400)]


class ControllerSettings(SettingsSection, frozen=True):
    namespaces: tuple[str, ...] = ()
    """The namespaces to watch. The default is all."""
    service_url: str | None = None
    """The web address of `serve` or `worker`, which supplies each agent's health, provenance and snapshot."""
    refresh_seconds: Seconds = 60
    """The interval between requests to `service_url`."""
    kagent_url: str = "http://kagent-controller.kagent.svc:8083"
    """The A2A gateway, through which v1alpha3 agents and SandboxAgents are reached."""
    provider_hosts: tuple[str, ...] = ("*.{namespace}.svc", "*.{namespace}.svc.cluster.local")
    """Glob patterns for the host of an EvalProvider's endpoint. `{namespace}` is the provider's own."""
    settle_seconds: Seconds = 15
    """How long a finished rollout must remain unchanged before it is evaluated."""
    retry_seconds: Seconds = 60
    """The delay after an evaluation without a verdict. It doubles with each attempt."""
    evaluations_per_namespace: Annotated[int, Meta(ge=1)] = 2
    receive_traces: bool = False
    """Receive OTLP at `grpc` and `http`, so that the built-in probe also judges tool calls."""
    attestation_keys: tuple[FilePath, ...] = ()
    """The public keys, in PEM, whose attestations the webhook accepts."""
