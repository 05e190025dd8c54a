"""Streams of replies."""

from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractContextManager
from typing import Generic, Self, TypeVar

from berth._async.transport import AsyncReplies

T = TypeVar("T")


class AsyncReader(Generic[T]):
    """One call's replies, with the SDK's errors."""

    def __init__(
        self, replies: AsyncReplies[T], translating: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._replies = replies
        self._translating = translating
        self._first: T | None = None
        self.cancel = replies.cancel

    async def begin(self) -> Self:
        """Waits for the first reply, since a stream may be refused after its headers."""
        self._first = await self.read()
        return self

    async def read(self) -> T | None:
        """The next reply, or None after the last."""
        if self._first is not None:
            first, self._first = self._first, None
            return first
        try:
            with self._translating():
                return await self._replies.read()
        except BaseException:
            self.cancel()
            raise


class AsyncWatch(Generic[T]):
    """Events, from the moment that it was returned. Iterate over it, and close it or use `with`."""

    def __init__(self, events: AsyncGenerator[T], cancel: Callable[[], None]) -> None:
        self._events = events
        self._cancel = cancel

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        return await anext(self._events)

    async def aclose(self) -> None:
        self._cancel()
        await self._events.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
