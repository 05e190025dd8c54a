# Generated from _async/link.py by `make generate`. Do not edit.
"""A client's connection, and the ways to call over it: retries, pages, streams and waits.

Every attempt at a change carries the same request id, so it takes effect once.
"""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

import grpc
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from berth._patience import Contact, Patience
from berth._settings import Settings
from berth._status import translate
from berth._sync import transport
from berth._sync.cleanup import CLOSED, Cleanup
from berth._sync.reader import Reader
from berth._sync.runtime import Pending, sleep
from berth._sync.stubs import Stubs
from berth._sync.transport import Download, Unary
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


class Link:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cleanup = Cleanup()
        self._contact = Contact(settings.retry_for)
        self._stubs: dict[transport.Home, Stubs] = {}
        self._connecting = threading.Lock()
        self._closed = False

    @property
    def rpc(self) -> Stubs:
        return self._stubs_at(transport.home())

    @property
    def upload_rpc(self) -> Stubs:
        return self._stubs_at(transport.upload_home())

    def _stubs_at(self, home: transport.Home) -> Stubs:
        with self._connecting:
            self._check_open()
            if home not in self._stubs:
                self._stubs = {
                    at: it for at, it in self._stubs.items() if not transport.is_gone(at)
                }
                self._stubs[home] = Stubs(transport.connect(self.settings))
            return self._stubs[home]

    def close(self) -> None:
        try:
            self.cleanup.close()
        finally:
            with self._connecting:
                self._closed = True
                connected, self._stubs = self._stubs, {}
            for home, stubs in connected.items():
                transport.disconnect(stubs.channel, home)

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

    def pause(self, patience: Patience, error: BerthError) -> None:
        """Waits until the next attempt is due, or raises `error` if there is to be none."""
        sleep(patience.delay(error))
        self._check_open()

    def retry(self, attempt: Callable[[], Pending[T]]) -> T:
        patience = self.patience()
        while True:
            try:
                return attempt()
            except BerthError as error:
                self.pause(patience, error)

    def _once(self, method: "Unary[T, R]", request: T) -> R:
        with self.translating():
            return transport.call(method, request, self.settings.metadata)

    def call(self, method: "Unary[Q, R]", request: Q) -> R:
        identified(request)
        return self.retry(lambda: self._once(method, request))

    def make(self, method: "Unary[Q, R]", request: Q, unmake: Callable[[R], Pending[object]]) -> R:
        """A call that makes something, which is not left behind if the caller is interrupted."""

        def undo() -> None:
            # The server finishes a call whose caller has gone. A repeat waits for that, and says
            # what was made: deleting by name alone could hit something that was there before.
            unmake(self.call(method, request))

        with self.cleanup.if_interrupted(undo):
            return self.call(method, request)

    def pages(
        self,
        method: "Unary[PageRequest, Page]",
        request: PageRequest,
        items: Callable[[Page], Iterable[T]],
    ) -> Generator[T]:
        request.page_size = PAGE_SIZE
        while True:
            page = self.retry(lambda: self._once(method, request))
            yield from items(page)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def wait(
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
                return self._once(method, request)
            except BerthError as error:
                now = time.monotonic()
                if now >= deadline:
                    raise
                if now - began > STEADY:
                    patience.reset()
                    if isinstance(error, DeadlineExceeded):
                        continue
                sleep(min(patience.delay(error), deadline - now))
                self._check_open()

    def reader(self, method: "Download[Q, R]", request: Q) -> Reader[R]:
        replies = transport.download(method, request, self.settings.metadata)
        return Reader(replies, self.translating)

    def open(self, method: "Download[Q, R]", request: Q) -> Reader[R]:
        """Opens a stream, and retries until its first reply has arrived."""
        identified(request)
        return self.retry(lambda: self.reader(method, request).begin())

    def read(self, method: "Download[Q, R]", request: Q) -> Generator[R]:
        """A stream that is not resumed if it breaks, since its source may have changed."""
        reader = self.open(method, request)
        try:
            while (reply := reader.read()) is not None:
                yield reply
        finally:
            reader.cancel()

    def read_whole(
        self,
        method: "Download[Q, R]",
        request: Q,
        restart: Callable[[], object],
        take: Callable[[R], Pending[object]],
    ) -> None:
        """A stream that starts over if it breaks, so that two versions never mix."""

        def attempt() -> None:
            restart()
            reader = self.reader(method, request)
            try:
                while (reply := reader.read()) is not None:
                    take(reply)
            finally:
                reader.cancel()

        self.retry(attempt)
