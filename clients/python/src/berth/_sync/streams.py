# Generated from _async/streams.py by `make generate`. Do not edit.
"""Streams of replies."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Generic, Self, TypeVar

from berth._sync.transport import Replies

T = TypeVar("T")


class Reader(Generic[T]):
    """One call's replies, with the SDK's errors."""

    def __init__(
        self, replies: Replies[T], translating: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._replies = replies
        self._translating = translating
        self._first: T | None = None
        self.cancel = replies.cancel

    def begin(self) -> Self:
        """Waits for the first reply, since a stream may be refused after its headers."""
        self._first = self.read()
        return self

    def read(self) -> T | None:
        """The next reply, or None after the last."""
        if self._first is not None:
            first, self._first = self._first, None
            return first
        try:
            with self._translating():
                return self._replies.read()
        except BaseException:
            self.cancel()
            raise


class Watch(Generic[T]):
    """Events, from the moment that it was returned. Iterate over it, and close it or use `with`."""

    def __init__(self, events: Generator[T], cancel: Callable[[], None]) -> None:
        self._events = events
        self._cancel = cancel

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        return next(self._events)

    def close(self) -> None:
        self._cancel()
        self._events.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
