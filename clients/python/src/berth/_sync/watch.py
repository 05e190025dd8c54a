# Generated from _async/watch.py by `make generate`. Do not edit.
"""Streams that have no end."""

import time
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from google.protobuf.message import Message

from berth._sync.link import STEADY, Link
from berth._sync.reader import Reader
from berth._sync.transport import Download
from berth.errors import BerthError, Unavailable

T = TypeVar("T")
R = TypeVar("R")
Q = TypeVar("Q", bound=Message)


class Watch(Generic[T]):
    """Events, in order. Close it, or use `with`. Closing it elsewhere ends a loop over it."""

    def __init__(
        self,
        link: Link,
        reader: Reader[R],
        take: Callable[[R], T | None],
        reopen: Callable[[], Reader[R]] | None = None,
    ) -> None:
        """`take` gives a reply's event, if it has one. `reopen` goes on after the last taken."""
        self._link = link
        self._reader: Reader[Any] = reader
        self._take: Callable[[Any], T | None] = take
        self._reopen: Callable[[], Reader[Any]] | None = reopen
        self._closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        patience = self._link.patience()
        while not self._closed:
            began = time.monotonic()
            try:
                if (reply := self._reader.read()) is None:
                    raise Unavailable("the events ended")
            except BerthError as error:
                if self._closed:
                    break
                if self._reopen is None:
                    raise
                if time.monotonic() - began > STEADY:
                    patience.reset()
                self._link.pause(patience, error)
                self._reader = self._reopen()
                continue
            patience.reset()
            if (event := self._take(reply)) is not None:
                return event
        self._reader.cancel()
        raise StopIteration

    def close(self) -> None:
        self._closed = True
        self._reader.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def resuming(
    link: Link,
    method: "Download[Q, R]",
    request: Q,
    take: Callable[[R], R | None],
    *,
    greets: bool = False,
) -> Watch[R]:
    """A watch with no gap or repeat, given that `take` makes `request` begin after each event.

    If the server `greets` a watch with an event, that is waited for, so there is a place to go on
    from.
    """
    reader = link.open(method, request) if greets else link.reader(method, request)
    return Watch(link, reader, take, lambda: link.reader(method, request))
