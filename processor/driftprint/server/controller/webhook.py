"""The validating webhook. `/warn` admits everything, and `/enforce` requires an attestation for behavior changes."""

from collections import ChainMap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from driftprint.analysis.admission.attestation import VerificationError
from driftprint.analysis.admission.change_attestation import collect_behavior, verify_change
from driftprint.analysis.admission.decision import AdmissionAction, diff_manifests, select_action
from driftprint.analysis.admission.envelope import parse_envelope, read_public_key
from driftprint.analysis.admission.kagent.manifest_set import ManifestSet
from driftprint.analysis.admission.kagent.resolver import AgentManifest
from driftprint.analysis.admission.manifests import AGENT_KINDS, KubernetesResource, ResourceReference
from driftprint.config.logs import log
from driftprint.config.root import Settings
from driftprint.detection.fingerprint.hash_key import HashKey
from driftprint.detection.signature.path_format import format_list
from driftprint.model.errors import InputError
from driftprint.model.text import escape_nonprintable
from driftprint.server.controller.cluster import GROUP, Cluster

ADMISSION_LABEL = f"{GROUP}/admission"
ATTESTATION_KEY = "attestation.json"
MAX_REVIEW_BYTES = 8 * 2**20
MAX_WARNING_LENGTH = 256
"""The API server truncates longer warnings when there are many."""


class _GroupKind(Struct):
    group: str
    kind: str


class _AdmissionRequest(Struct, rename="camel"):
    uid: str
    kind: _GroupKind
    namespace: str
    object: KubernetesResource
    name: str = ""
    old_object: KubernetesResource | None = None


class _AdmissionReview(Struct):
    request: _AdmissionRequest


class AdmissionWebhook:
    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        find_dependents: Callable[[ResourceReference], Iterable[ResourceReference]],
    ) -> None:
        self._cluster, self._find_dependents = cluster, find_dependents
        self._namespaces = settings.controller.namespaces
        self._hash_key = HashKey(settings.fingerprint)
        self._public_keys = [read_public_key(Path(file)) for file in settings.controller.attestation_keys]

    async def handle_request(self, http_request: Request) -> Response:
        body = bytearray()
        async for chunk in http_request.stream():
            body += chunk
            if len(body) > MAX_REVIEW_BYTES:
                return PlainTextResponse(f"the body exceeds {MAX_REVIEW_BYTES} bytes\n", 413)
        try:
            request = msgspec.json.decode(body, type=_AdmissionReview).request
        except ValueError, RecursionError:
            return PlainTextResponse("expected an AdmissionReview of a namespaced resource\n", 400)
        warnings, refusals = await self._review_request(request, http_request.url.path == "/enforce")
        response: dict[str, Any] = {"uid": request.uid, "allowed": not refusals}
        response["warnings"] = [escape_nonprintable(warning)[:MAX_WARNING_LENGTH] for warning in warnings]
        if refusals:
            response["status"] = {"code": 403, "message": " ".join(map(escape_nonprintable, refusals))}
            log.info("change refused", kind=request.kind.kind, namespace=request.namespace, name=request.name)
        return JSONResponse({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})

    async def _review_request(self, request: _AdmissionRequest, is_enforced: bool) -> tuple[list[str], list[str]]:
        """Return the warnings and the reasons for refusal. They name components, and never show a value."""
        old, new = request.old_object, request.object
        if old and all(old.get(key) == new.get(key) for key in ("spec", "data", "binaryData")):
            return [], []
        if self._namespaces and request.namespace not in self._namespaces:
            return [], [f"controller.namespaces does not include {request.namespace}."] if is_enforced else []
        reference = ResourceReference(request.kind.kind, request.namespace, request.name, request.kind.group)
        agents = {*self._find_dependents(reference), *([reference] if reference.kind in AGENT_KINDS else [])}
        if not agents:
            return [], []
        resources = dict(self._cluster.resources)  # The cache can change during the awaits below.
        resources.pop(reference, None)
        before = ManifestSet(ChainMap({reference: old} if old else {}, resources))
        after = ManifestSet(ChainMap({reference: new}, resources))
        warnings, refusals = [], []
        for agent in sorted(agents):
            action, detail = _classify_change(before, after, agent, agent == reference)
            if action is AdmissionAction.CARRY_FORWARD:
                continue
            answer = f"{agent.namespace}/{agent.name}: {action.label} ({detail})"
            warnings.append(answer)
            if is_enforced and action is AdmissionAction.RE_EVALUATE and await self._is_opted_in(agent, reference):
                try:
                    await self._verify_change(before, after, agent)
                except (VerificationError, InputError) as error:
                    refusals.append(f"{answer} requires a valid attestation: {error}.")
        return warnings, refusals

    async def _is_opted_in(self, agent: ResourceReference, resource: ResourceReference) -> bool:
        if agent.namespace == resource.namespace:
            return True
        return (await self._cluster.read_namespace_labels(agent.namespace)).get(ADMISSION_LABEL) == "enforce"

    async def _verify_change(self, before: ManifestSet, after: ManifestSet, agent: ResourceReference) -> None:
        new = collect_behavior(after, agent, self._hash_key)
        old = collect_behavior(before, agent, self._hash_key) if _try_resolve(before, agent) else {}
        source = ResourceReference("ConfigMap", agent.namespace, f"{agent.name}-attestation")
        config_map = await self._cluster.read_resource(source) or {}
        if not (text := config_map.get("data", {}).get(ATTESTATION_KEY)):
            raise VerificationError(f"there is no {source} with the key {ATTESTATION_KEY}")
        verify_change(parse_envelope(text.encode(), str(source)), self._public_keys, agent, old, new)


def _classify_change(
    before: ManifestSet, after: ManifestSet, agent: ResourceReference, is_agent_edited: bool
) -> tuple[AdmissionAction, str]:
    old, new = _try_resolve(before, agent), _try_resolve(after, agent)
    if old and new:
        changes = diff_manifests(old, new)
        return select_action(changes), format_list([change.component for change in changes], 4) if changes else ""
    if new:
        return AdmissionAction.RE_EVALUATE, "it is new"
    # An agent that is already invalid must not block other resources.
    action = AdmissionAction.RE_EVALUATE if old or is_agent_edited else AdmissionAction.CARRY_FORWARD
    return action, "its manifests are invalid"


def _try_resolve(manifests: ManifestSet, agent: ResourceReference) -> AgentManifest | None:
    try:
        return manifests.resolve_agent(agent) if agent in manifests.resources else None
    except InputError:
        return None
