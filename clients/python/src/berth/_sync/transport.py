"""Single calls over `grpc`. Nothing here retries, and errors are still gRPC's."""

import queue
from collections.abc import Iterator
from typing import Generic, TypeAlias, TypeVar

import grpc

from berth._settings import CHANNEL_OPTIONS, Settings

Q = TypeVar("Q")
R = TypeVar("R")

Channel: TypeAlias = grpc.Channel
Unary: TypeAlias = "grpc.UnaryUnaryMultiCallable[Q, R]"
Download: TypeAlias = "grpc.UnaryStreamMultiCallable[Q, R]"
Upload: TypeAlias = "grpc.StreamUnaryMultiCallable[Q, R]"
Exchange: TypeAlias = "grpc.StreamStreamMultiCallable[Q, R]"
Metadata: TypeAlias = tuple[tuple[str, str], ...]

# The caller's thread reads a stream itself. Otherwise each exec would start a thread to do it.
_OPTIONS = (*CHANNEL_OPTIONS, ("SingleThreadedUnaryStream", 1))
_POLL = 0.1

# One channel serves every thread.
Home: TypeAlias = str


def home() -> Home:
    return "process"


def is_gone(home: Home) -> bool:
    return False


def connect(settings: Settings) -> Channel:
    if settings.credentials is None:
        return grpc.insecure_channel(settings.target, _OPTIONS)
    return grpc.secure_channel(settings.target, settings.credentials, _OPTIONS)


def disconnect(channel: Channel) -> None:
    channel.close()


def upload(method: "Upload[Q, R]", requests: Iterator[Q], metadata: Metadata) -> R:
    call = method.future(requests, metadata=metadata)
    try:
        return call.result()
    finally:
        call.cancel()


class Replies(Generic[R]):
    """The receiving side of a stream."""

    def __init__(self, call: "grpc._CallIterator[R]") -> None:
        self._call = call

    def read(self) -> R | None:
        return next(self._call, None)

    def cancel(self) -> None:
        self._call.cancel()


class Duplex(Replies[R], Generic[Q, R]):
    """A stream in both directions. A write to one that has ended is dropped: `read` says why."""

    def __init__(self, method: "Exchange[Q, R]", metadata: Metadata) -> None:
        self._requests: queue.Queue[Q | None] = queue.Queue(1)
        super().__init__(method(iter(self._requests.get, None), metadata=metadata))
        if not self._call.add_callback(self._release):
            self._release()

    def write(self, request: Q | None) -> bool:
        while self._call.is_active():
            try:
                self._requests.put(request, timeout=_POLL)
            except queue.Full:
                continue
            return True
        return False

    def finish(self) -> None:
        self.write(None)

    def _release(self) -> None:
        """Ends gRPC's thread, if it is waiting for a request."""
        try:
            self._requests.put_nowait(None)
        except queue.Full:
            return
