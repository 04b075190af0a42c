"""The output of `driftprint analyze --json`, built from the API's documents."""

from typing import Any

import msgspec

from driftprint.analysis.documents import AgentDocument, FindingDocument
from driftprint.cli.analyze.summary import AgentSummary, OutlierGroup
from driftprint.detection.signature.path_format import format_path


def render_json(summaries: list[AgentSummary]) -> bytes:
    findings = sorted(
        (finding for summary in summaries for finding in summary.findings), key=lambda finding: finding.time
    )
    document = {
        "agents": [_build_agent_record(summary) for summary in summaries],
        "findings": [FindingDocument.from_finding(finding) for finding in findings],
    }
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def _build_agent_record(summary: AgentSummary) -> dict[str, Any]:
    record: dict[str, Any] = msgspec.to_builtins(AgentDocument.from_view(summary.view))
    # Both fields describe a running service.
    del record["detail"], record["page"]
    return record | {
        "status": summary.status,
        "outliers": [_build_outlier_record(group) for group in summary.outliers],
        "evaluations": summary.view.totals.evaluations,
    }


def _build_outlier_record(group: OutlierGroup) -> dict[str, Any]:
    return {
        "path": format_path(group.path),
        "runs": group.run_count,
        "severity": group.match.severity,
        "nearest_mode": group.match.mode_id,
        "similarity": group.match.similarity,
        "causes": group.match.causes,
        "trace_id": group.trace_id.hex(),
    }
