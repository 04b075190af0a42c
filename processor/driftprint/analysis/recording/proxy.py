"""Runs a stdio server behind this process, so that bytes, signals and the exit status pass unchanged."""

import os
import select
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from threading import Thread

from driftprint.model.errors import InputError

_CHUNK_BYTES = 2**16
_GROUP_SIGNALS = signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM
"""These go to the server's process group, since the command is often a launcher, such as `npx`."""
_PROCESS_SIGNALS = signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH


def run_proxy(
    command: Sequence[str],
    environment: Mapping[str, str],
    on_client_data: Callable[[bytes], None],
    on_server_data: Callable[[bytes], None],
) -> int:
    """Return the server's `returncode`. Each callback runs on its own thread, before the data is forwarded."""
    # Only the relay may write to the client, so anything that this process prints goes to stderr.
    client_input, client_output = 0, os.dup(1)
    os.dup2(2, 1)
    (stdin_reader, stdin_writer), (stdout_reader, stdout_writer) = os.pipe(), os.pipe()
    exit_reader, exit_writer = os.pipe()
    with _create_process_group() as group_id, _capture_signals() as signal_reader:
        try:
            server = subprocess.Popen(
                command,
                stdin=stdin_reader,
                stdout=stdout_writer,
                env=environment,
                close_fds=False,
                process_group=group_id,
            )
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
        os.close(stdin_reader)
        os.close(stdout_writer)
        Thread(target=_relay, args=(client_input, stdin_writer, exit_reader, on_client_data), daemon=True).start()
        output_relay = Thread(target=_relay, args=(stdout_reader, client_output, exit_reader, on_server_data))
        output_relay.start()
        _forward_signals(signal_reader, server, group_id)
    os.close(exit_writer)
    output_relay.join()
    return server.wait()


def exit_like_server(returncode: int) -> None:
    """End this process with the server's exit code, or by the signal that ended the server."""
    if returncode < 0:
        if -returncode != signal.SIGKILL:
            signal.signal(-returncode, signal.SIG_DFL)
        signal.raise_signal(-returncode)
    raise SystemExit(returncode)


def _relay(source: int, destination: int, exit_reader: int, on_data: Callable[[bytes], None]) -> None:
    """Copy until either end closes, or until the server has exited and nothing is left. Then close both ends."""
    with suppress(OSError):
        while source in select.select([source, exit_reader], [], [])[0] and (data := os.read(source, _CHUNK_BYTES)):
            on_data(data)
            while data:
                select.select([], [destination], [])  # An inherited descriptor may be non-blocking.
                data = data[os.write(destination, data) :]
    os.close(source)
    os.close(destination)


@contextmanager
def _create_process_group() -> Iterator[int]:
    """Yield the id of a new process group, which is killed if this process is.

    In this process's group, the server would get a signal for that group twice. SIGKILL cannot be forwarded, so the
    new group's leader waits on a pipe that only this process holds.
    """
    ignored_signals = " ".join(number.name.removeprefix("SIG") for number in _GROUP_SIGNALS)
    script = f"trap '' {ignored_signals}; echo; read line; kill -KILL 0"
    with subprocess.Popen(
        ["/bin/sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
    ) as leader:
        assert leader.stdout
        leader.stdout.readline()
        try:
            yield leader.pid
        finally:
            leader.kill()


@contextmanager
def _capture_signals() -> Iterator[int]:
    """Yield a descriptor that receives one byte for each signal to forward, and for each SIGCHLD.

    A Python handler would be delayed indefinitely by a signal that arrives just before a blocking call.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    previous_descriptor = signal.set_wakeup_fd(writer)
    numbers = *_GROUP_SIGNALS, *_PROCESS_SIGNALS, signal.SIGCHLD
    previous_handlers = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield reader
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(previous_descriptor)
        os.close(reader)
        os.close(writer)


def _forward_signals(signal_reader: int, server: subprocess.Popen[bytes], group_id: int) -> None:
    """Return when the server has exited."""
    while server.poll() is None:
        [number] = os.read(signal_reader, 1)
        with suppress(ProcessLookupError):
            if number in _GROUP_SIGNALS and os.getpgid(server.pid) == group_id:
                os.killpg(group_id, number)
            elif number != signal.SIGCHLD:
                server.send_signal(number)
