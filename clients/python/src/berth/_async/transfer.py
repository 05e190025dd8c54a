"""Bytes of any size, to and from Berth, in flat memory.

`finish` is sent only after a source has ended without an error, and the server keeps nothing of an
upload that lacks it. A download reaches its target only once it is whole.
"""

import io
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Protocol, Self, TypeVar

from google.protobuf.message import Message

from berth import _local
from berth._async import transport
from berth._async.link import AsyncLink
from berth._async.runtime import Chunks, iterate, offload_whole
from berth._async.transport import Download, Upload
from berth._wire import CHUNK_BYTES, LocalPath, split
from berth.errors import BerthError
from berth.proto.common.v1.chunk_pb2 import Chunk

Content = bytes | bytearray | memoryview | IO[bytes] | Chunks
"""Bytes, a file that is open for reading them, or an iterable of them."""
Progress = Callable[[int], object]
"""Hears how many bytes have been copied. A retry counts from zero again."""


class _Piece(Protocol):
    data: bytes
    finish: bool


Piece = TypeVar("Piece", bound=_Piece)
Q = TypeVar("Q", bound=Message)
R = TypeVar("R")


@dataclass(frozen=True)
class AsyncSource:
    """Bytes to send. They are sent again after a failure only if they can be read again."""

    open: Callable[[], AsyncGenerator[bytes]]
    repeatable: bool

    @classmethod
    def of(cls, content: Content) -> Self:
        if isinstance(content, bytes | bytearray | memoryview):
            return cls(partial(_in_memory, content), repeatable=True)
        if isinstance(content, str):
            raise TypeError(_local.NOT_TEXT)
        return cls(partial(_in_chunks, content), repeatable=False)

    @classmethod
    def file(cls, path: Path) -> Self:
        return cls(lambda: iterate(_local.read_file(path)), repeatable=path.is_file())

    @classmethod
    def local(cls, make: Callable[[], Iterable[bytes]]) -> Self:
        return cls(lambda: iterate(make()), repeatable=True)


async def _in_memory(data: bytes | bytearray | memoryview) -> AsyncGenerator[bytes]:
    for chunk in split(data):
        yield chunk


async def _in_chunks(chunks: Chunks) -> AsyncGenerator[bytes]:
    async with aclosing(iterate(chunks)) as pieces:
        async for piece in pieces:
            if isinstance(piece, bytes) and len(piece) <= CHUNK_BYTES:
                yield piece
            else:
                for chunk in split(piece):
                    yield chunk


async def upload(
    link: AsyncLink,
    method: "Upload[Piece, R]",
    header: Piece,
    source: AsyncSource,
    progress: Progress | None = None,
) -> R:
    """Sends `header`, and then `source` in messages of the same type."""

    def piece(data: bytes, *, finish: bool) -> Piece:
        message = type(header)()
        message.data, message.finish = data, finish
        return message

    async def attempt() -> R:
        failures: list[Exception] = []

        async def pieces() -> AsyncGenerator[Piece]:
            yield header
            sent = 0
            try:
                async with aclosing(source.open()) as chunks:
                    async for chunk in chunks:
                        yield piece(chunk, finish=False)
                        sent += len(chunk)
                        if progress:
                            progress(sent)
            except Exception as error:
                # gRPC would log it and cancel. This lets the server discard the upload first.
                failures.append(error)
            else:
                yield piece(b"", finish=True)

        try:
            with link.translating():
                return await transport.upload(method, pieces(), link.settings.metadata)
        except BerthError:
            if failures:
                raise failures[0] from None
            raise

    return await (link.retry(attempt) if source.repeatable else attempt())


async def chunks(
    link: AsyncLink, method: "Download[Q, Chunk]", request: Q
) -> AsyncGenerator[bytes]:
    async with aclosing(link.read(method, request)) as replies:
        async for reply in replies:
            yield reply.data


async def to_memory(link: AsyncLink, method: "Download[Q, Chunk]", request: Q) -> bytes:
    buffer = io.BytesIO()

    async def take(chunk: Chunk) -> None:
        buffer.write(chunk.data)

    await link.read_whole(method, request, partial(_local.empty, buffer), take)
    return buffer.getvalue()


async def to_file(
    link: AsyncLink,
    method: "Download[Q, Chunk]",
    request: Q,
    file: IO[bytes],
    progress: Progress | None = None,
) -> None:
    """Fills a file of the SDK's own, which a retry empties."""

    async def take(chunk: Chunk) -> None:
        await offload_whole(partial(file.write, chunk.data))
        if progress:
            progress(file.tell())

    await link.read_whole(method, request, partial(_local.empty, file), take)


async def save(
    link: AsyncLink,
    method: "Download[Q, Chunk]",
    request: Q,
    target: LocalPath,
    mode: int | None = None,
    progress: Progress | None = None,
) -> None:
    with _local.replacing(Path(target), mode) as file:
        await to_file(link, method, request, file, progress)
