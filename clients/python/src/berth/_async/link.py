"""A client's connection, and the ways to call over it: retries, pages, streams and waits.

Every attempt at a change carries the same request id, so it takes effect once.
"""

import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

import grpc
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from berth._async import transport
from berth._async.cleanup import CLOSED, AsyncCleanup
from berth._async.reader import AsyncReader
from berth._async.runtime import Pending, sleep
from berth._async.stubs import AsyncStubs
from berth._async.transport import Download, Unary
from berth._patience import Contact, Patience
from berth._settings import Settings
from berth._status import translate
from berth._wire import Seconds, identified, seconds
from berth.errors import BerthError, DeadlineExceeded

PAGE_SIZE = 1000
STEADY = 1.0
"""A call that lasted this long had worked, so its break begins a new outage."""

# What one call of a wait asks for. At the least it is not zero, which means the server's default.
_SHORTEST_WAIT = 0.001
_LONGEST_WAIT = 180.0


class _PageRequest(Protocol):
    page_size: int
    page_token: str


class _Page(Protocol):
    next_page_token: str


class _WaitRequest(Protocol):
    @property
    def timeout(self) -> Duration: ...


T = TypeVar("T")
R = TypeVar("R")
Q = TypeVar("Q", bound=Message)
PageRequest = TypeVar("PageRequest", bound=_PageRequest)
Page = TypeVar("Page", bound=_Page)
WaitRequest = TypeVar("WaitRequest", bound=_WaitRequest)


class AsyncLink:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cleanup = AsyncCleanup()
        self._contact = Contact(settings.retry_for)
        self._stubs: dict[transport.Home, AsyncStubs] = {}
        self._connecting = threading.Lock()
        self._closed = False

    @property
    def rpc(self) -> AsyncStubs:
        return self._stubs_at(transport.home())

    @property
    def upload_rpc(self) -> AsyncStubs:
        return self._stubs_at(transport.upload_home())

    def _stubs_at(self, home: transport.Home) -> AsyncStubs:
        with self._connecting:
            self._check_open()
            if home not in self._stubs:
                self._stubs = {
                    at: it for at, it in self._stubs.items() if not transport.is_gone(at)
                }
                self._stubs[home] = AsyncStubs(transport.connect(self.settings))
            return self._stubs[home]

    async def close(self) -> None:
        try:
            await self.cleanup.close()
        finally:
            with self._connecting:
                self._closed = True
                connected, self._stubs = self._stubs, {}
            for home, stubs in connected.items():
                await transport.disconnect(stubs.channel, home)

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError(CLOSED)

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise translate(error, self.settings.endpoint) from None
        self._contact.reached = True

    def patience(self) -> Patience:
        return Patience(self._contact)

    async def pause(self, patience: Patience, error: BerthError) -> None:
        """Waits until the next attempt is due, or raises `error` if there is to be none."""
        await sleep(patience.delay(error))
        self._check_open()

    async def retry(self, attempt: Callable[[], Pending[T]]) -> T:
        patience = self.patience()
        while True:
            try:
                return await attempt()
            except BerthError as error:
                await self.pause(patience, error)

    async def _once(self, method: "Unary[T, R]", request: T) -> R:
        with self.translating():
            return await transport.call(method, request, self.settings.metadata)

    async def call(self, method: "Unary[Q, R]", request: Q) -> R:
        identified(request)
        return await self.retry(lambda: self._once(method, request))

    async def make(
        self, method: "Unary[Q, R]", request: Q, unmake: Callable[[R], Pending[object]]
    ) -> R:
        """A call that makes something, which is not left behind if the caller is interrupted."""

        async def undo() -> None:
            # The server finishes a call whose caller has gone. A repeat waits for that, and says
            # what was made: deleting by name alone could hit something that was there before.
            await unmake(await self.call(method, request))

        async with self.cleanup.if_interrupted(undo):
            return await self.call(method, request)

    async def pages(
        self,
        method: "Unary[PageRequest, Page]",
        request: PageRequest,
        items: Callable[[Page], Iterable[T]],
    ) -> AsyncGenerator[T]:
        request.page_size = PAGE_SIZE
        while True:
            page = await self.retry(lambda: self._once(method, request))
            for item in items(page):
                yield item
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def wait(
        self, method: "Unary[WaitRequest, R]", request: WaitRequest, timeout: Seconds | None
    ) -> R:
        """The server bounds each call, so a long wait is a series of them."""
        deadline = time.monotonic() + (float("inf") if timeout is None else seconds(timeout))
        patience = self.patience()
        while True:
            began = time.monotonic()
            asked = min(max(deadline - began, _SHORTEST_WAIT), _LONGEST_WAIT)
            request.timeout.FromNanoseconds(round(asked * 1e9))
            try:
                return await self._once(method, request)
            except BerthError as error:
                now = time.monotonic()
                if now >= deadline:
                    raise
                if now - began > STEADY:
                    patience.reset()
                    if isinstance(error, DeadlineExceeded):
                        continue
                await sleep(min(patience.delay(error), deadline - now))
                self._check_open()

    def reader(self, method: "Download[Q, R]", request: Q) -> AsyncReader[R]:
        replies = transport.download(method, request, self.settings.metadata)
        return AsyncReader(replies, self.translating)

    async def open(self, method: "Download[Q, R]", request: Q) -> AsyncReader[R]:
        """Opens a stream, and retries until its first reply has arrived."""
        identified(request)
        return await self.retry(lambda: self.reader(method, request).begin())

    async def read(self, method: "Download[Q, R]", request: Q) -> AsyncGenerator[R]:
        """A stream that is not resumed if it breaks, since its source may have changed."""
        reader = await self.open(method, request)
        try:
            while (reply := await reader.read()) is not None:
                yield reply
        finally:
            reader.cancel()

    async def read_whole(
        self,
        method: "Download[Q, R]",
        request: Q,
        restart: Callable[[], object],
        take: Callable[[R], Pending[object]],
    ) -> None:
        """A stream that starts over if it breaks, so that two versions never mix."""

        async def attempt() -> None:
            restart()
            reader = self.reader(method, request)
            try:
                while (reply := await reader.read()) is not None:
                    await take(reply)
            finally:
                reader.cancel()

        await self.retry(attempt)
