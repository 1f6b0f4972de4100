"""Calls an object that lives in a child process."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from ...schema.errors import CheckFailed
from . import wire

if TYPE_CHECKING:
    from typing_extensions import Self

_LOG_LINES = 4


class RuntimeRefused(CheckFailed):
    """Another runtime raised an error."""


class RuntimeMissing(RuntimeRefused):
    """Another runtime is not installed, or cannot be imported."""


class RuntimeCrashed(CheckFailed):
    """Another runtime ended its process."""


class Worker:
    """Makes `Service(*arguments)`, a class in `script`, in a child process, and calls its methods.

    The script stands alone: it imports nothing from flatlite. Arguments and results are what JSON
    can hold, plus numeric arrays and bytes. The child starts at once, and again after a crash.
    `title` names it in errors.
    """

    def __init__(
        self,
        title: str,
        script: str | os.PathLike[str],
        *arguments: str,
        python: str | os.PathLike[str] | None = None,
    ) -> None:
        self.title = title
        self._command = [python or sys.executable, wire.__file__, script, *arguments]
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._calls = ThreadPoolExecutor(1)
        self._closed = False
        self._child = self._start()

    def submit(self, method: str, *args: Any, **kwargs: Any) -> Future[Any]:
        """Start a call without waiting for it. Calls run in order."""
        return self._calls.submit(self._exchange, [method, args, kwargs])

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.submit(method, *args, **kwargs).result()

    def close(self) -> None:
        self._closed = True
        self._child.kill()
        self._calls.shutdown(cancel_futures=True)
        self._stop()
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> subprocess.Popen[bytes]:
        # The child uses NumPy only to hold arrays, and starting its BLAS threads takes time.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        pipe = subprocess.PIPE
        try:
            return subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, stderr=self._log, env=environment
            )
        except OSError as error:
            raise RuntimeMissing(f"{self.title} cannot be started: {error}") from None

    def _stop(self) -> int:
        self._child.kill()
        with contextlib.suppress(OSError), self._child:  # closing flushes into a broken pipe
            pass
        return self._child.wait()

    def _exchange(self, request: Any) -> Any:
        if self._child.returncode is not None and not self._closed:
            self._child = self._start()
        assert self._child.stdin and self._child.stdout
        log_start = os.fstat(self._log.fileno()).st_size
        try:
            wire.send(self._child.stdin, request)
            reply = wire.receive(self._child.stdout)
        except (EOFError, OSError):
            self._child.wait()
            status = self._stop()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise RuntimeCrashed(f"{self.title} crashed ({cause}){self._said(log_start)}") from None
        if "error" not in reply:
            return reply["result"]
        if not reply["started"]:
            raise RuntimeMissing(f"{self.title} cannot be started: {reply['error']}")
        reason = " ".join(reply["error"].split())
        raise RuntimeRefused(f"{self.title} refused the model: {reason}{self._said(log_start)}")

    def _said(self, log_start: int) -> str:
        """The last of what the child printed, which often holds the only explanation."""
        self._log.seek(log_start)
        lines = self._log.read().decode(errors="replace").splitlines()
        telling = [line for line in lines if line.strip() and not line.startswith("INFO")]
        return "".join(f"\n  {line}" for line in telling[-_LOG_LINES:])
