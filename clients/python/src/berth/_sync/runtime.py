"""Waiting, working in the background and reading local data, on threads."""

import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, ParamSpec, TypeAlias, TypeVar

from berth import _local

P = ParamSpec("P")
T = TypeVar("T")

Pending: TypeAlias = Annotated[T, "at once"]
Work: TypeAlias = Callable[[], object]
Chunks: TypeAlias = Iterable[bytes]

Lock = threading.Lock
sleep = time.sleep

_THREADS = 16


def start(work: Work) -> Callable[[], object]:
    """Starts work that handles its own errors. A thread cannot be stopped, and ends by itself."""
    threading.Thread(target=work, name="berth", daemon=True).start()
    return lambda: None


def together(works: Iterable[Work]) -> None:
    """Does all of the works, and then raises the first of their errors."""
    with ThreadPoolExecutor(_THREADS, "berth") as pool:
        for outcome in [pool.submit(work) for work in works]:
            outcome.result()


def offload(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return work(*args, **kwargs)


offload_whole = offload


def iterate(chunks: Chunks) -> Generator[bytes]:
    yield from _local.read(chunks)


class Shelter:
    """Runs clean-up, and lets another thread wait for it. A second Ctrl-C abandons it."""

    def __init__(self) -> None:
        self._running = 0
        self._changed = threading.Condition()

    def run(self, work: Work) -> None:
        with self._changed:
            self._running += 1
        try:
            work()
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def join(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._running)
