"""Streams that have no end."""

import time
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from google.protobuf.message import Message

from berth._async.link import STEADY, AsyncLink
from berth._async.reader import AsyncReader
from berth._async.transport import Download
from berth.errors import BerthError, Unavailable

T = TypeVar("T")
R = TypeVar("R")
Q = TypeVar("Q", bound=Message)


class AsyncWatch(Generic[T]):
    """Events, in order. Close it, or use `with`. Closing it elsewhere ends a loop over it."""

    def __init__(
        self,
        link: AsyncLink,
        reader: AsyncReader[R],
        take: Callable[[R], T | None],
        reopen: Callable[[], AsyncReader[R]] | None = None,
    ) -> None:
        """`take` gives a reply's event, if it has one. `reopen` goes on after the last taken."""
        self._link = link
        self._reader: AsyncReader[Any] = reader
        self._take: Callable[[Any], T | None] = take
        self._reopen: Callable[[], AsyncReader[Any]] | None = reopen
        self._closed = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        patience = self._link.patience()
        while not self._closed:
            began = time.monotonic()
            try:
                if (reply := await self._reader.read()) is None:
                    raise Unavailable("the events ended")
            except BerthError as error:
                if self._closed:
                    break
                if self._reopen is None:
                    raise
                if time.monotonic() - began > STEADY:
                    patience.reset()
                await self._link.pause(patience, error)
                self._reader = self._reopen()
                continue
            patience.reset()
            if (event := self._take(reply)) is not None:
                return event
        self._reader.cancel()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._closed = True
        self._reader.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


async def resuming(
    link: AsyncLink,
    method: "Download[Q, R]",
    request: Q,
    take: Callable[[R], R | None],
    *,
    greets: bool = False,
) -> AsyncWatch[R]:
    """A watch with no gap or repeat, given that `take` makes `request` begin after each event.

    If the server `greets` a watch with an event, that is waited for, so there is a place to go on
    from.
    """
    reader = await link.open(method, request) if greets else link.reader(method, request)
    return AsyncWatch(link, reader, take, lambda: link.reader(method, request))
