"""Assembles the components of `serve` and runs them."""

import asyncio
import os
import sys
from contextlib import suppress
from functools import partial

from driftprint.config.root import Settings
from driftprint.receiver.auth import Permission
from driftprint.receiver.grpc_receiver import GrpcReceiver
from driftprint.receiver.http_receiver import HttpReceiver
from driftprint.receiver.http_server import HttpServer
from driftprint.server.resolved_config import ResolvedConfig
from driftprint.server.runtime import ServerRuntime
from driftprint.server.standalone.request_handler import BackfillHandler, RequestHandler
from driftprint.server.standalone.service import StandaloneService
from driftprint.storage.directory import DataDirectory
from driftprint.storage.history.writer import HistoryWriter

REPLAY_WAIT_SECONDS = 15
PIPELINE_GRACE_SECONDS = 7


def run_standalone_server(settings: Settings, config: ResolvedConfig, directory: DataDirectory) -> None:
    # While the pipeline is busy, each step of a response waits this long for the GIL. Each switch costs CPU time.
    sys.setswitchinterval(0.002)
    runtime = ServerRuntime(settings, config, directory, HistoryWriter(directory.history_path, settings.history))
    runtime.run(partial(_serve_requests, runtime, StandaloneService(runtime)))


async def _serve_requests(runtime: ServerRuntime, service: StandaloneService) -> None:
    await asyncio.to_thread(service.start, REPLAY_WAIT_SECONDS)
    runtime.exit_stack.push_async_callback(asyncio.to_thread, service.stop, PIPELINE_GRACE_SECONDS)
    runtime.start_maintenance()
    handler = RequestHandler(runtime.settings, runtime.config.forward, service, runtime.metrics)
    runtime.exit_stack.push_async_callback(handler.close)

    policies = runtime.config.access_policies
    grpc_receiver = GrpcReceiver(policies["grpc"], handler)
    http_receiver = HttpServer(policies["http"], HttpReceiver(policies["http"], handler))
    backfill_handler = BackfillHandler(runtime.settings, {}, service, runtime.metrics)
    await runtime.start_listeners(
        service,
        service.get_exported_views,
        handler.get_unready_reason,
        grpc_receiver,
        http_receiver,
        backfill_app=HttpReceiver(policies["web"], backfill_handler, Permission.CHANGE),
    )
    while not runtime.stopping.is_set():
        if not (runtime.config.forward or service.is_alive()):
            sys.exit(os.EX_SOFTWARE)  # With no analysis and no forwarding, only a restart helps.
        await grpc_receiver.set_readiness(not handler.get_unready_reason())
        with suppress(TimeoutError):
            await asyncio.wait_for(runtime.stopping.wait(), 1)
