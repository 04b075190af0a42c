"""The process of `driftprint controller`."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from driftprint.analysis.admission.manifests import AGENT_KINDS, ResourceReference
from driftprint.analysis.probe.telemetry import ProbeTelemetry
from driftprint.config.logs import configure_logging, log
from driftprint.config.root import Settings
from driftprint.detection.fingerprint.hash_key import HashKey
from driftprint.model.errors import InputError
from driftprint.receiver.auth import AccessPolicy
from driftprint.receiver.http_server import HttpServer
from driftprint.server.controller.cluster import Cluster
from driftprint.server.controller.live_profiles import LiveProfiles
from driftprint.server.controller.providers import EvaluationRunner
from driftprint.server.controller.reconciler import AgentReconciler, ControllerContext
from driftprint.server.controller.webhook import AdmissionWebhook

CERTIFICATE_RELOAD_SECONDS = 60


def run_controller(settings: Settings, kubeconfig: Path | None) -> None:
    if not settings.fingerprint.has_key:
        raise InputError("Set fingerprint.key (DRIFTPRINT_FINGERPRINT_KEY), so that fingerprints survive a restart.")
    configure_logging(settings.log)
    with suppress(asyncio.CancelledError):
        asyncio.run(Controller(settings, Cluster(kubeconfig, settings.controller.namespaces)).serve())


class Controller:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings, self._cluster = settings, cluster
        self._telemetry = ProbeTelemetry(settings, ("grpc", "http")) if settings.controller.receive_traces else None
        runner = EvaluationRunner(settings, cluster, self._telemetry)
        key = HashKey(settings.fingerprint)
        self._context = ControllerContext(settings.controller, key, cluster, runner, LiveProfiles(settings))
        self._reconcilers: dict[ResourceReference, AgentReconciler] = {}
        self._tasks: dict[ResourceReference, asyncio.Task[None]] = {}
        self._webhook = AdmissionWebhook(settings, cluster, self._find_dependents)
        self._is_ready = False

    async def serve(self) -> None:
        if task := asyncio.current_task():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        routes = [
            Route("/healthz", lambda _: PlainTextResponse("ok\n")),
            Route("/readyz", self._get_readiness),
            *(Route(path, self._review_admission, methods=["POST"]) for path in ("/warn", "/enforce")),
        ]
        server = HttpServer(AccessPolicy(self._settings, "web"), Starlette(routes=routes))
        async with AsyncExitStack() as stack:
            await server.start()
            stack.push_async_callback(server.stop)
            if self._telemetry:
                await stack.enter_async_context(self._telemetry)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._cluster.watch_resources())
                tasks.create_task(self._reload_certificate(server))
                await self._cluster.is_synchronized.wait()
                for reference in self._cluster.resources:
                    self._start_or_stop_reconciler(reference)
                self._cluster.on_change, self._is_ready = self._handle_change, True
                log.info("controller ready", agents=len(self._reconcilers))
                await self._context.live_profiles.poll_service(
                    self._reconcilers, lambda agent: self._reconcilers[agent].wake_up()
                )

    async def _get_readiness(self, _: Request) -> Response:
        return PlainTextResponse("ready\n") if self._is_ready else PlainTextResponse("listing resources\n", 503)

    async def _review_admission(self, request: Request) -> Response:
        return await (self._webhook.handle_request if self._is_ready else self._get_readiness)(request)

    def _find_dependents(self, resource: ResourceReference) -> Iterator[ResourceReference]:
        return (agent for agent, reconciler in self._reconcilers.items() if reconciler.depends_on(resource))

    def _handle_change(self, resource: ResourceReference) -> None:
        self._start_or_stop_reconciler(resource)
        for reconciler in self._reconcilers.values():
            reconciler.handle_change(resource)

    def _start_or_stop_reconciler(self, reference: ResourceReference) -> None:
        if reference.kind not in AGENT_KINDS:
            return
        agent = self._cluster.resources.get(reference)
        is_active = agent is not None and not agent["metadata"]["deletionTimestamp"]
        if is_active and reference not in self._reconcilers:
            reconciler = self._reconcilers[reference] = AgentReconciler(reference, self._context)
            self._tasks[reference] = asyncio.create_task(reconciler.reconcile_forever())
        elif not is_active and reference in self._reconcilers:
            del self._reconcilers[reference]
            self._tasks.pop(reference).cancel()

    async def _reload_certificate(self, server: HttpServer) -> None:
        """Pick up a renewed certificate, without which an enforcing namespace would be locked when it expires."""
        tls = self._settings.tls
        while tls.certificate and server.config.ssl:
            await asyncio.sleep(CERTIFICATE_RELOAD_SECONDS)
            try:
                server.config.ssl.load_cert_chain(tls.certificate, tls.key, password="")
            except OSError as error:
                log.warning("cannot reload tls.certificate", error=error.strerror)
