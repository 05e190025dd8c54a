"""One call's replies."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Generic, Self, TypeVar

from berth._async.transport import AsyncReplies
from berth.errors import Unavailable

T = TypeVar("T")


class AsyncReader(Generic[T]):
    """Gives the SDK's errors. A stream that was cut, from either side, never passes for whole."""

    def __init__(
        self, replies: AsyncReplies[T], translating: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._replies = replies
        self._translating = translating
        self._first: T | None = None
        self._cancelled = False

    async def begin(self) -> Self:
        """Waits for the first reply, since a stream may be refused after its headers."""
        self._first = await self.read()
        return self

    async def read(self) -> T | None:
        """The next reply, or None after the last."""
        if self._first is not None:
            first, self._first = self._first, None
            return first
        reply = None
        try:
            if not self._cancelled:
                with self._translating():
                    reply = await self._replies.read()
        except BaseException:
            self.cancel()
            raise
        if reply is None and self._cancelled:
            raise Unavailable("the stream was cut")
        return reply

    def cancel(self) -> None:
        self._cancelled = True
        self._replies.cancel()
