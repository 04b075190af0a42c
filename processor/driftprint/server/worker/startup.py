"""The entry point of `worker`."""

from driftprint.config.root import Settings
from driftprint.model.errors import InputError, require_extra
from driftprint.server.startup import prepare_process


def run_worker(settings: Settings) -> None:
    """Run `worker` until it is stopped."""
    require_extra("kafka", "quixstreams", "The worker, which runs on Python 3.14 only,")
    if not settings.kafka.history:
        raise InputError("Set --history or kafka.history to a directory or an object store that all workers share.")
    with prepare_process(settings, receives_otlp=False) as (config, directory):
        from driftprint.server.worker.main import run_worker_server

        if directory.journal_path.exists():
            raise InputError(f"{directory.path} contains the data of `serve`. Give the worker its own --data-dir.")
        # A worker's database only caches Kafka topics, possibly those of another group.
        for path in directory.path.glob(f"{directory.state_path.name}*"):
            path.unlink()
        run_worker_server(settings, config, directory, settings.kafka.history)
