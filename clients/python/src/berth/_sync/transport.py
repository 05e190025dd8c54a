"""Single calls over `grpc`. Nothing here retries, and errors are still gRPC's.

gRPC is not safe against Ctrl-C: one that lands as it lets go of a channel's lock leaves that held,
and every other thread that uses the channel then hangs, gRPC's own included. Only the main thread
is interrupted, so that has a channel to itself, and gets a new one when this may have happened.
"""

import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Full, Queue, SimpleQueue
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
Home: TypeAlias = int | None
"""Who shares a channel: the main thread between two mishaps, or with None all other threads."""

# The caller's thread reads a stream itself. Otherwise each exec would start a thread to do it.
_OPTIONS = (*CHANNEL_OPTIONS, ("SingleThreadedUnaryStream", 1))
_POLL = 0.1

_mishaps = 0


@contextmanager
def _noting_mishaps() -> Iterator[None]:
    global _mishaps
    try:
        yield
    except BaseException as error:
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_code.co_filename == threading.__file__ for frame, _ in frames):
            _mishaps += 1
        raise


def home() -> Home:
    return _mishaps if threading.current_thread() is threading.main_thread() else None


def upload_home() -> Home:
    """Other threads carry an upload, so a mishap must not be able to stop them halfway."""
    return None


def is_gone(home: Home) -> bool:
    """Never: the main thread may still be reading a stream on a channel that it had before."""
    return False


def connect(settings: Settings) -> Channel:
    if settings.credentials is None:
        return grpc.insecure_channel(settings.target, _OPTIONS)
    return grpc.secure_channel(settings.target, settings.credentials, _OPTIONS)


def disconnect(channel: Channel, home: Home) -> None:
    channel.close()


def call(method: "Unary[Q, R]", request: Q, metadata: Metadata) -> R:
    with _noting_mishaps():
        return method(request, metadata=metadata)


def upload(method: "Upload[Q, R]", requests: Iterator[Q], metadata: Metadata) -> R:
    """A thread of its own makes the call. Half made, it would keep its channel from closing."""
    over: SimpleQueue[object] = SimpleQueue()
    outcomes: SimpleQueue[grpc.Future[R] | Exception] = SimpleQueue()

    def attend() -> None:
        try:
            future = method.future(requests, metadata=metadata)
        except Exception as error:
            outcomes.put(error)
            return
        future.add_done_callback(over.put)
        over.get()
        future.cancel()
        outcomes.put(future)

    try:
        threading.Thread(target=attend, name="berth", daemon=True).start()
        outcome = outcomes.get()
    finally:
        over.put(None)
    if isinstance(outcome, grpc.Future):
        return outcome.result()
    raise outcome


def download(method: "Download[Q, R]", request: Q, metadata: Metadata) -> "Replies[R]":
    with _noting_mishaps():
        return Replies(method(request, metadata=metadata))


class Replies(Generic[R]):
    """The receiving side of a stream."""

    def __init__(self, call: "grpc._CallIterator[R]") -> None:
        self._call = call

    def read(self) -> R | None:
        with _noting_mishaps():
            return next(self._call, None)

    def cancel(self) -> None:
        with _noting_mishaps():
            self._call.cancel()


class Duplex(Replies[R], Generic[Q, R]):
    """A stream in both directions. A write to one that has ended is dropped: `read` says why."""

    def __init__(self, method: "Exchange[Q, R]", metadata: Metadata) -> None:
        self._requests: Queue[Q | None] = Queue(1)
        with _noting_mishaps():
            super().__init__(method(iter(self._requests.get, None), metadata=metadata))
        if not self._call.add_callback(self._release):
            self._release()

    def write(self, request: Q | None) -> bool:
        while self._call.is_active():
            with suppress(Full):
                self._requests.put(request, timeout=_POLL)
                return True
        return False

    def finish(self) -> None:
        self.write(None)

    def _release(self) -> None:
        """Ends gRPC's thread, if it is waiting for a request."""
        with suppress(Full):
            self._requests.put_nowait(None)
