"""Runs one evaluation, with the built-in probe or with an external backend."""

import asyncio
import gzip
import re
from base64 import b64decode, b64encode
from collections import defaultdict
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

import httpx
import httpx2
import msgspec
from lightkube import ApiError
from msgspec import Meta, Struct

from driftprint.analysis.admission.manifests import ResourceReference
from driftprint.analysis.diff.results import DiffResult
from driftprint.analysis.probe.endpoint import AgentEndpoint
from driftprint.analysis.probe.eval_set import parse_eval_set
from driftprint.analysis.probe.result_file import ProbeResult, decode_result, encode_result
from driftprint.analysis.probe.runner import run_probe
from driftprint.analysis.probe.telemetry import ProbeTelemetry
from driftprint.analysis.probe.transport import CallError, create_http_client
from driftprint.config.logs import describe_exception, log
from driftprint.config.root import Settings
from driftprint.model.errors import InputError
from driftprint.model.text import format_count
from driftprint.server.controller.cluster import Cluster
from driftprint.server.controller.evaluation_plan import EvaluationPlan, ProviderError, build_agent_url
from driftprint.server.controller.status import Scope, Verdict

PROBE_CALLS = 30
POLL_SECONDS = 2
_VERDICTS = {
    DiffResult.PASS: Verdict.PASSED,
    DiffResult.WARN: Verdict.PASSED,
    DiffResult.INCONCLUSIVE: Verdict.INCONCLUSIVE,
    DiffResult.FAIL: Verdict.FAILED,
}


class EvaluationOutcome(NamedTuple):
    verdict: Verdict
    message: str
    calls: int | None = None
    encoded_result: str | None = None
    """The built-in probe's result, as an EvalResult stores it."""


class _BackendResponse(Struct):
    """It has no free text, which could quote a prompt."""

    verdict: Literal["Passed", "Failed", "Inconclusive"]
    calls: Annotated[int, Meta(ge=0, lt=2**31)] | None = None


class EvaluationRunner:
    def __init__(self, settings: Settings, cluster: Cluster, telemetry: ProbeTelemetry | None) -> None:
        self._settings, self._cluster, self._telemetry = settings, cluster, telemetry
        # Per namespace, so that a provider that hangs delays no other tenant.
        self._semaphores: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(settings.controller.evaluations_per_namespace)
        )

    async def run_evaluation(
        self, plan: EvaluationPlan, evaluation_id: str, result: ResourceReference, rolled_out_at: datetime | None
    ) -> EvaluationOutcome:
        """`result` is the EvalResult with the baseline. Every failure becomes the verdict `Error`."""
        try:
            async with self._semaphores[plan.agent.namespace], asyncio.timeout(plan.provider.timeout_seconds):
                headers = await self._read_headers(plan)
                if plan.provider.type == "Probe":
                    return await self._run_probe(plan, headers, result)
                return await _call_backend(plan, headers, self._build_request(plan, evaluation_id, rolled_out_at))
        except TimeoutError:
            message = f"The provider gave no verdict within timeoutSeconds ({plan.provider.timeout_seconds})."
        except (ProviderError, InputError) as error:
            message = str(error)
        except CallError as error:
            message = f"The request to the provider failed: {error}."
        except httpx2.HTTPError as error:
            message = f"A request to the API server failed ({type(error).__name__})."
        except Exception as error:
            log.error("evaluation failed", **describe_exception(error))
            message = f"Internal error ({type(error).__name__}). See the controller's log."
        return EvaluationOutcome(Verdict.ERROR, message)

    async def _read_headers(self, plan: EvaluationPlan) -> dict[str, str]:
        if not (source := plan.provider.secret_ref):
            return {}
        reference = ResourceReference("Secret", plan.agent.namespace, source.name)
        try:
            secret = await self._cluster.read_resource(reference) or {}
        except ApiError as error:
            if error.status.code == 403:
                raise ProviderError(f"The controller's service account has no permission to get {reference}.") from None
            raise
        value = b64decode(secret.get("data", {}).get(source.key, "")).strip()
        if not re.fullmatch(rb"[ -~]+", value):
            raise ProviderError(f"There is no {reference} whose key {source.key} is one line of ASCII.")
        needs_scheme = source.header.lower() == "authorization" and b" " not in value
        return {source.header: f"Bearer {value.decode()}" if needs_scheme else value.decode()}

    async def _run_probe(
        self, plan: EvaluationPlan, headers: dict[str, str], result: ResourceReference
    ) -> EvaluationOutcome:
        try:
            eval_set = await asyncio.to_thread(parse_eval_set, plan.eval_set or "", "eval set")
        except InputError:
            # The parser's message can quote the ConfigMap.
            raise ProviderError(
                f"The eval set {plan.eval_set_name} is invalid. `driftprint probe` shows why."
            ) from None
        if plan.scope is Scope.PROBE:
            eval_set = eval_set.limit_calls(PROBE_CALLS)
        baseline = await self._read_baseline(result) if plan.uses_baseline else None
        endpoint = AgentEndpoint(plan.url, headers=headers)
        report = await run_probe(eval_set, endpoint, self._settings, baseline, self._telemetry)
        message = (
            " ".join(reason.text for reason in report.reasons) or f"{format_count(report.call_count, 'call')} passed."
        )
        encoded_result = b64encode(gzip.compress(encode_result(report.candidate))).decode()
        return EvaluationOutcome(_VERDICTS[report.result], message, report.call_count, encoded_result)

    async def _read_baseline(self, reference: ResourceReference) -> ProbeResult | None:
        if not (resource := await self._cluster.read_resource(reference)):
            return None
        return decode_result(gzip.decompress(b64decode(resource["spec"]["result"])), str(reference))

    def _build_request(
        self, plan: EvaluationPlan, evaluation_id: str, rolled_out_at: datetime | None
    ) -> dict[str, Any]:
        is_driver = "agentDriver" in plan.provider.capabilities
        return {
            "id": evaluation_id,
            "agent": plan.agent._asdict(),
            "fingerprint": plan.fingerprint,
            "scope": plan.scope,
            "compareWithBaseline": plan.uses_baseline,
            "capability": "agentDriver" if is_driver else "traceReplay",
            "agentUrl": build_agent_url(plan.agent, self._settings.controller) if is_driver else None,
            "since": rolled_out_at,
            "evalSet": plan.eval_set,
        }


async def _call_backend(plan: EvaluationPlan, headers: dict[str, str], request: dict[str, Any]) -> EvaluationOutcome:
    """Repeat `request` for as long as the backend answers 202."""
    async with create_http_client(httpx.URL(plan.url), headers) as client:
        while (response := await client.post(plan.url, json=msgspec.to_builtins(request))).status_code == 202:
            await asyncio.sleep(POLL_SECONDS)
    try:
        answer = msgspec.json.decode(response.content, type=_BackendResponse)
    except ValueError, RecursionError:
        raise ProviderError("The provider's response is not JSON with a valid `verdict`.") from None
    return EvaluationOutcome(Verdict(answer.verdict), f"The provider's verdict is {answer.verdict}.", answer.calls)
