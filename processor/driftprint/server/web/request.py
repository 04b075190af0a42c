"""The parsed request that page builders and API handlers receive."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import msgspec
from starlette.datastructures import QueryParams

from driftprint.analysis.source import FleetSource
from driftprint.analysis.times import parse_time_range
from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.model.run import AgentId
from driftprint.model.urls import decode_path_segment
from driftprint.model.views import AgentView
from driftprint.storage.history.time_range import TimeRange

AGENT_ROUTE = "/agents/{namespace}/{name}"


class NotFoundError(InputError):
    """Maps to HTTP 404. Any other `InputError` maps to 400."""


@dataclass(frozen=True)
class WebRequest:
    settings: Settings
    path_params: Mapping[str, str]
    query: QueryParams
    body: bytes = b""
    now: int | None = None
    """`None` for a page in a static report."""

    @classmethod
    def from_encoded(
        cls,
        settings: Settings,
        path_params: Mapping[str, str],
        query: Mapping[str, str],
        body: bytes = b"",
        *,
        is_live: bool = True,
    ) -> Self:
        decoded = {name: decode_path_segment(value) for name, value in path_params.items()}
        return cls(settings, decoded, QueryParams(query), body, time.time_ns() if is_live else None)

    @property
    def agent(self) -> AgentId:
        return AgentId(self.path_params["name"], self.path_params["namespace"])

    @property
    def time_range(self) -> TimeRange:
        return parse_time_range(self.query.get("since"), self.query.get("until"), time.time_ns())

    def get_text(self, name: str) -> str | None:
        """An empty parameter counts as absent, because a form sends its blank fields too."""
        return self.query.get(name) or None

    def get_integer(self, name: str, default: int, maximum: int) -> int:
        text = self.get_text(name) or str(default)
        if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= maximum):
            raise InputError(f"{name} must be an integer from 1 to {maximum:,}, got {text[:100]!r}.")
        return int(text)

    def get_choice(self, name: str, choices: Collection[str]) -> str | None:
        value = self.get_text(name)
        if value is not None and value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, got {value[:100]!r}.")
        return value


def require_view(source: FleetSource, agent: AgentId) -> AgentView:
    if view := source.get_view(agent):
        return view
    raise NotFoundError(f"There is no agent called {agent.name} in the namespace {agent.namespace}.")


def decode_body[Body](body: bytes, body_type: type[Body]) -> Body:
    try:
        return msgspec.json.decode(body or b"{}", type=body_type)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"The request is not valid: {error}") from error
