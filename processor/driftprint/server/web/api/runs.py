"""Endpoints for runs."""

from datetime import datetime
from typing import Self

from msgspec import Struct

from driftprint.analysis.documents import RunDocument, list_turns
from driftprint.analysis.similar_runs import SimilarPath
from driftprint.model.urls import API_PREFIX, RUNS_PATH, build_run_url
from driftprint.server.web.api.endpoint import AGENT_PATH, DEFAULT_LIMIT, ApiRouter, WebBackend, require_agent
from driftprint.server.web.queries import RUN_PARAMETERS, query_runs, query_similar_paths
from driftprint.server.web.request import WebRequest

router = ApiRouter()


class RunListDocument(Struct):
    """To get the next page, repeat the request with `next_cursor` as `cursor`. It is null on the last page."""

    runs: list[RunDocument]
    next_cursor: str | None


class PathUsageDocument(Struct):
    agent: str
    namespace: str
    runs: int
    first_seen: datetime
    last_seen: datetime


class SimilarPathDocument(Struct):
    """A path, with the agents that take it in order of first use. `similarity` is the Jaccard index."""

    path_id: str
    similarity: float
    turns: list[list[str]] | None
    runs: int
    first_seen: datetime
    first_run_page: str
    agents: list[PathUsageDocument]

    @classmethod
    def from_result(cls, result: SimilarPath) -> Self:
        first = result.usages[0]
        return cls(
            path_id=result.path_id,
            similarity=result.similarity,
            turns=list_turns(result.path),
            runs=result.run_count,
            first_seen=first.first_seen,
            first_run_page=build_run_url(first.agent, *result.first_run),
            agents=[
                PathUsageDocument(
                    each.agent.name, each.agent.namespace, each.run_count, each.first_seen, each.last_seen
                )
                for each in result.usages
            ],
        )


@router.register("GET", API_PREFIX + RUNS_PATH, *RUN_PARAMETERS)
def search_runs(backend: WebBackend, request: WebRequest) -> RunListDocument:
    """List the runs of all agents that match every filter, newest first."""
    page = query_runs(backend, request, DEFAULT_LIMIT)
    return RunListDocument(list(map(RunDocument.from_verdict, page.verdicts)), page.next_cursor)


@router.register("GET", AGENT_PATH + RUNS_PATH, "label", "since", "until", "limit")
def list_runs(backend: WebBackend, request: WebRequest) -> list[RunDocument]:
    """List the agent's runs, newest first."""
    agent = require_agent(backend, request)
    page = query_runs(backend, request, DEFAULT_LIMIT, agent=agent.name, namespace=agent.namespace)
    return list(map(RunDocument.from_verdict, page.verdicts))


@router.register("GET", AGENT_PATH + "/runs/{trace_id}/{span_id}/similar", "limit")
def list_similar_paths(backend: WebBackend, request: WebRequest) -> list[SimilarPathDocument]:
    """List the run's own path, then the most similar paths of all agents."""
    return list(map(SimilarPathDocument.from_result, query_similar_paths(backend, request)[1]))
