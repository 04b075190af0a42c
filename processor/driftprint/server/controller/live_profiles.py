"""Copies each agent's health, provenance and snapshot from the running service."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

from driftprint.analysis.admission.manifests import ResourceReference
from driftprint.analysis.agent_status import AgentStatus, StatusSummary
from driftprint.config.logs import log
from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.model.run import AgentId
from driftprint.server.api_client import ApiClient
from driftprint.server.controller.status import ConditionValue, ProfileStatus

type ProfileDocuments = dict[ResourceReference, dict[str, Any]]


class LiveProfiles:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings.controller
        self._client = ApiClient(settings, url) if (url := settings.controller.service_url) else None
        self._documents: ProfileDocuments | None = None
        self._is_unreachable = False

    async def poll_service(
        self, agents: Collection[ResourceReference], on_change: Callable[[ResourceReference], None]
    ) -> None:
        while self._client:
            old_documents, was_unreachable = self._documents or {}, self._is_unreachable
            is_first_result = self._documents is None
            try:
                self._documents = await asyncio.to_thread(_fetch_documents, self._client, list(agents))
                self._is_unreachable = False
            except InputError as error:
                log.warning("cannot read profiles from the service", error=str(error).partition("\n")[0])
                self._documents, self._is_unreachable = old_documents, True
            for agent in agents:
                is_changed = old_documents.get(agent) != self._documents.get(agent)
                if is_changed or is_first_result or was_unreachable != self._is_unreachable:
                    on_change(agent)
            await asyncio.sleep(self._settings.refresh_seconds)

    def update_status(self, agent: ResourceReference, status: ProfileStatus) -> None:
        if self._client and self._documents is None:
            return
        if self._is_unreachable:
            condition = ConditionValue(None, "ServiceUnreachable", "The request to controller.service_url failed.")
        elif document := (self._documents or {}).get(agent):
            # Incidents are omitted, because `fingerprint.keep_prompts` lets them quote a prompt.
            status.health = {key: document["health"][key] for key in ("status", "detail", "evidence")}
            status.provenance, status.snapshot = document["provenance"], document["snapshot"]
            summary = StatusSummary(AgentStatus(status.health["status"]), status.health["detail"])
            is_healthy = False if summary.needs_attention else summary.status is AgentStatus.HEALTHY or None
            condition = ConditionValue(is_healthy, summary.status.capitalize(), summary.detail)
        else:
            status.health = status.provenance = status.snapshot = None
            message = "The service does not have exactly one agent with this name and namespace."
            condition = ConditionValue(
                None, "NoTelemetry", message if self._client else "controller.service_url is unset."
            )
        status.set_condition("Healthy", condition)


def _fetch_documents(client: ApiClient, agents: list[ResourceReference]) -> ProfileDocuments:
    # kagent reports names with underscores, and the service joins several namespace attributes with dots.
    candidates = defaultdict(set)
    for record in client.list_agents():
        for part in record["namespace"].split("."):
            key = part.replace("_", "-"), record["name"].replace("_", "-")
            candidates[key].add(AgentId(record["name"], record["namespace"]))
    matches = ((agent, candidates[agent.namespace, agent.name]) for agent in agents)
    return {agent: client.get_profile_document(*ids) for agent, ids in matches if len(ids) == 1}
