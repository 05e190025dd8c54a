"""Waiting, working in the background and reading local data, on asyncio."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable
from typing import TypeAlias, TypeVar

from berth import _local

T = TypeVar("T")

Pending: TypeAlias = Awaitable[T]
Work: TypeAlias = Callable[[], Awaitable[object]]
Chunks: TypeAlias = Iterable[bytes] | AsyncIterable[bytes]

Lock = asyncio.Lock
sleep = asyncio.sleep
offload = asyncio.to_thread


def start(work: Work) -> Callable[[], object]:
    """Starts work that handles its own errors. The result stops it."""
    return asyncio.ensure_future(work()).cancel


async def together(works: Iterable[Work]) -> None:
    """Does all of the works, and then raises the first of their errors."""
    for outcome in await asyncio.gather(*(work() for work in works), return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


async def offload_whole(work: Callable[[], T]) -> T:
    """Like `offload`, but a cancellation waits for the work, which may be using an open file."""
    done = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(done)
    finally:
        await asyncio.gather(done, return_exceptions=True)


async def iterate(chunks: Chunks) -> AsyncGenerator[bytes]:
    """A file or a plain iterable may block, so a thread reads it."""
    if isinstance(chunks, AsyncIterable):
        async for chunk in chunks:
            yield chunk
    else:
        iterator = _local.read(chunks)
        while (read := await offload(next, iterator, None)) is not None:
            yield read


class Shelter:
    """Runs work that goes on when its caller is cancelled."""

    def __init__(self) -> None:
        self._running: set[asyncio.Future[object]] = set()

    async def run(self, work: Work) -> None:
        task = asyncio.ensure_future(work())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        await asyncio.shield(task)

    async def join(self) -> None:
        loop = asyncio.get_running_loop()
        while tasks := [task for task in self._running.copy() if task.get_loop() is loop]:
            await asyncio.wait(tasks)
