"""Single calls over `grpc.aio`. Nothing here retries, and errors are still gRPC's."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Generic, TypeAlias, TypeVar

import grpc
from grpc import aio

from berth._settings import CHANNEL_OPTIONS, Settings

Q = TypeVar("Q")
R = TypeVar("R")

Channel: TypeAlias = aio.Channel
Unary: TypeAlias = "aio.UnaryUnaryMultiCallable[Q, R]"
Download: TypeAlias = "aio.UnaryStreamMultiCallable[Q, R]"
Upload: TypeAlias = "aio.StreamUnaryMultiCallable[Q, R]"
Exchange: TypeAlias = "aio.StreamStreamMultiCallable[Q, R]"
Metadata: TypeAlias = tuple[tuple[str, str], ...]

# A channel serves only the event loop that it was made on.
Home: TypeAlias = asyncio.AbstractEventLoop
home = upload_home = asyncio.get_running_loop


def is_gone(home: Home) -> bool:
    return home.is_closed()


def connect(settings: Settings) -> Channel:
    if settings.credentials is None:
        return aio.insecure_channel(settings.target, CHANNEL_OPTIONS)
    return aio.secure_channel(settings.target, settings.credentials, CHANNEL_OPTIONS)


async def disconnect(channel: Channel, home: Home) -> None:
    """That of another loop cannot be closed from this one, and closes once nothing refers to it."""
    if home is asyncio.get_running_loop():
        await channel.close(None)


async def call(method: "Unary[Q, R]", request: Q, metadata: Metadata) -> R:
    return await method(request, metadata=metadata)


async def upload(method: "Upload[Q, R]", requests: AsyncIterator[Q], metadata: Metadata) -> R:
    call = method(metadata=metadata)

    async def write() -> None:
        # When the call stops listening, its reply says why.
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            async for request in requests:
                await call.write(request)
            await call.done_writing()

    def stop_writing(_: object) -> None:
        # A write that fails after a refusal has come would replace its status with INTERNAL.
        writer.cancel()

    # gRPC's own writer would be left waiting on a silent source after an early refusal.
    writer = asyncio.create_task(write())
    call.add_done_callback(stop_writing)
    try:
        return await call
    finally:
        call.cancel()


def download(method: "Download[Q, R]", request: Q, metadata: Metadata) -> "AsyncReplies[R]":
    return AsyncReplies(method(request, metadata=metadata))


class AsyncReplies(Generic[R]):
    """The receiving side of a stream."""

    def __init__(self, call: "aio.UnaryStreamCall[Q, R] | aio.StreamStreamCall[Q, R]") -> None:
        self._call = call
        self._replies = aiter(call)

    async def read(self) -> R | None:
        try:
            return await anext(self._replies, None)
        except asyncio.CancelledError:
            # gRPC raises this in a reader whose call another task has cancelled, too.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise aio.AioRpcError(
                grpc.StatusCode.CANCELLED, aio.Metadata(), aio.Metadata(), "the call was cancelled"
            ) from None

    def cancel(self) -> None:
        self._call.cancel()


class AsyncDuplex(AsyncReplies[R], Generic[Q, R]):
    """A stream in both directions. A write to one that has ended is dropped: `read` says why."""

    def __init__(self, method: "Exchange[Q, R]", metadata: Metadata) -> None:
        self._duplex = method(metadata=metadata)
        super().__init__(self._duplex)

    async def write(self, request: Q) -> bool:
        try:
            await self._duplex.write(request)
        except (grpc.RpcError, asyncio.InvalidStateError):
            return False
        return True

    async def finish(self) -> None:
        await self._duplex.done_writing()
