"""Progress on a terminal, for work that takes long enough to need it. A pipe gets none."""

from __future__ import annotations

import sys
import threading
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_QUIET_SECONDS = 1.0


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def progress(items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    if not _on_terminal():
        return items
    from tqdm import tqdm

    return tqdm(items, what, total, leave=False, delay=_QUIET_SECONDS)


class Status:
    """Which step is running, with the time so far. Assign to `step`."""

    def __init__(self, step: str) -> None:
        self.step = step


_shown: ContextVar[Status | None] = ContextVar("status", default=None)


@contextmanager
def status(step: str) -> Generator[Status]:
    """Inside another status, it uses that one's line."""
    if outer := _shown.get():
        before, outer.step = outer.step, step
        yield outer
        outer.step = before
        return
    current, done = Status(step), threading.Event()

    def show() -> None:
        if done.wait(_QUIET_SECONDS):
            return
        from tqdm import tqdm

        with tqdm(desc=current.step, bar_format="{desc} ({elapsed})", leave=False) as line:
            while not done.wait(0.2):
                line.set_description_str(current.step)

    thread = threading.Thread(target=show, daemon=True) if _on_terminal() else None
    if thread:
        thread.start()
    token = _shown.set(current)
    try:
        yield current
    finally:
        _shown.reset(token)
        done.set()
        if thread:
            thread.join()
