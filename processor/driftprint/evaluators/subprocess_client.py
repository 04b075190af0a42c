"""Exchanges messages with a provider's process under a timeout, and terminates its process group."""

import os
import selectors
import signal
import time
from contextlib import suppress
from subprocess import PIPE, Popen, TimeoutExpired
from threading import Event

from driftprint.evaluators.types import EvaluatorErrorType

MAX_OUTPUT_BYTES = 2**20
_STDERR_TAIL_BYTES = 1000
_POLL_SECONDS = 0.2


class ProviderError(Exception):
    def __init__(self, error_type: EvaluatorErrorType, explanation: str) -> None:
        super().__init__(explanation)
        self.error_type = error_type


class SubprocessClient:
    def __init__(self, command: list[str], stop_event: Event) -> None:
        # An instrumented provider would export its own runs for evaluation, in an infinite loop.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("DRIFTPRINT_")}
        environment["OTEL_SDK_DISABLED"] = "true"
        try:
            self._process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment, process_group=0)
        except OSError as error:
            raise ProviderError(
                EvaluatorErrorType.START_FAILED, f"Cannot run {command[0]}: {error.strerror}."
            ) from error
        assert self._process.stdin and self._process.stdout and self._process.stderr  # noqa: PT018
        self._stdin, self._stdout, self._stderr = self._process.stdin, self._process.stdout, self._process.stderr
        os.set_blocking(self._stdin.fileno(), False)
        self._stop_event = stop_event
        self.stderr_tail = b""
        """The last bytes written to stderr during the latest request."""

    def send_request(self, message: bytes, timeout_seconds: float, *, until_exit: bool = False) -> bytes:
        """Return the next line of stdout or, if `until_exit`, all output up to a successful exit."""
        deadline = time.monotonic() + timeout_seconds
        unsent, response, self.stderr_tail = memoryview(message + b"\n"), b"", b""
        with selectors.DefaultSelector() as selector:
            selector.register(self._stdin, selectors.EVENT_WRITE)
            selector.register(self._stdout, selectors.EVENT_READ)
            selector.register(self._stderr, selectors.EVENT_READ)
            while selector.get_map():
                self._enforce_limits(deadline, timeout_seconds, response)
                ready = selector.select(_POLL_SECONDS)
                if not ready and self._process.poll() is not None and not selector.select(0):
                    break  # The process has exited, but one of its children holds the pipes open.
                for key, _ in ready:
                    if key.fileobj is self._stdin:
                        unsent = self._write_stdin(unsent)
                        if not unsent:
                            selector.unregister(self._stdin)
                            if until_exit:
                                self._stdin.close()
                    elif not (data := os.read(key.fd, 65536)):
                        selector.unregister(key.fileobj)
                    elif key.fileobj is self._stdout:
                        response += data
                    else:
                        self.stderr_tail = (self.stderr_tail + data)[-_STDERR_TAIL_BYTES:]
                if not until_exit and response.endswith(b"\n"):
                    return response
        status = self._wait_for_exit(deadline, timeout_seconds, response)
        if status or not until_exit:
            raise ProviderError(EvaluatorErrorType.CRASHED, f"The provider exited with status {status}.")
        return response

    def terminate(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with self._process:
            self._process.kill()

    def _write_stdin(self, unsent: memoryview) -> memoryview:
        try:
            return unsent[os.write(self._stdin.fileno(), unsent) :]
        except BrokenPipeError:
            return unsent[:0]

    def _wait_for_exit(self, deadline: float, timeout_seconds: float, response: bytes) -> int:
        while True:
            with suppress(TimeoutExpired):
                return self._process.wait(_POLL_SECONDS)
            self._enforce_limits(deadline, timeout_seconds, response)

    def _enforce_limits(self, deadline: float, timeout_seconds: float, response: bytes) -> None:
        if self._stop_event.is_set():
            raise InterruptedError
        if len(response) > MAX_OUTPUT_BYTES:
            raise ProviderError(
                EvaluatorErrorType.BAD_OUTPUT, f"The provider printed more than {MAX_OUTPUT_BYTES:,} bytes."
            )
        if time.monotonic() > deadline:
            raise ProviderError(
                EvaluatorErrorType.TIMEOUT,
                f"The provider returned no result within the timeout of {timeout_seconds:g} s.",
            )
