"""Assembles the components of `worker` and runs them."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

from driftprint.config.root import Settings
from driftprint.server.resolved_config import ResolvedConfig
from driftprint.server.runtime import ServerRuntime
from driftprint.server.worker.cluster import KafkaCluster, configure_client_logging
from driftprint.server.worker.event_consumer import consume_events
from driftprint.server.worker.supervisor import WorkerSupervisor
from driftprint.server.worker.view_replica import ViewReplica
from driftprint.storage.directory import DataDirectory
from driftprint.storage.history.writer import HistoryWriter


def run_worker_server(settings: Settings, config: ResolvedConfig, directory: DataDirectory, history_url: str) -> None:
    configure_client_logging()
    cluster = KafkaCluster(settings)
    writer_name = f"{socket.gethostname()}_{config.access_policies['web'].address.port}"
    runtime = ServerRuntime(settings, config, directory, HistoryWriter(history_url, settings.history, writer_name))
    supervisor = WorkerSupervisor(settings, cluster, runtime.history, runtime.metrics)
    replica = ViewReplica(settings, cluster, supervisor.get_timestamp, supervisor.broadcast_findings.extend)
    loops: list[Callable[[Event], None]] = [
        supervisor.run_stream_app,
        supervisor.produce_ticks,
        replica.consume_broadcasts,
    ]
    if config.events:
        loops.append(partial(consume_events, cluster, directory.state_path, runtime.wake_event_sender))

    async def run_components() -> None:
        runtime.start_maintenance()
        await runtime.start_listeners(replica, supervisor.get_views, supervisor.get_unready_reason)
        await _run_threads(runtime, loops, supervisor.stop_stream_app)

    runtime.run(run_components)


async def _run_threads(
    runtime: ServerRuntime, loops: list[Callable[[Event], None]], interrupt: Callable[[], None]
) -> None:
    """Run each of `loops` in a thread. Stop all of them on a signal, or when one fails."""
    stopping = Event()
    with ThreadPoolExecutor(len(loops), "worker") as executor:
        futures = [asyncio.wrap_future(executor.submit(loop, stopping)) for loop in loops]
        for future in futures:
            future.add_done_callback(lambda _: runtime.request_stop())
        await runtime.stopping.wait()
        stopping.set()
        while not all(future.done() for future in futures):
            interrupt()
            await asyncio.wait(futures, timeout=0.2)
    await asyncio.gather(*futures)
