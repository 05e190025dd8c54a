# Generated from _async/transfer.py by `make generate`. Do not edit.
"""Bytes of any size, to and from Berth, in flat memory.

`finish` is sent only after a source has ended without an error, and the server keeps nothing of an
upload that lacks it. A download reaches its target only once it is whole.
"""

import io
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Protocol, Self, TypeVar

from google.protobuf.message import Message

from berth import _local
from berth._sync import transport
from berth._sync.link import Link
from berth._sync.runtime import Chunks, iterate, offload_whole
from berth._sync.transport import Download, Upload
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
class Source:
    """Bytes to send. They are sent again after a failure only if they can be read again."""

    open: Callable[[], Generator[bytes]]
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


def _in_memory(data: bytes | bytearray | memoryview) -> Generator[bytes]:
    yield from split(data)


def _in_chunks(chunks: Chunks) -> Generator[bytes]:
    with closing(iterate(chunks)) as pieces:
        for piece in pieces:
            if isinstance(piece, bytes) and len(piece) <= CHUNK_BYTES:
                yield piece
            else:
                yield from split(piece)


def upload(
    link: Link,
    method: "Upload[Piece, R]",
    header: Piece,
    source: Source,
    progress: Progress | None = None,
) -> R:
    """Sends `header`, and then `source` in messages of the same type."""

    def piece(data: bytes, *, finish: bool) -> Piece:
        message = type(header)()
        message.data, message.finish = data, finish
        return message

    def attempt() -> R:
        failures: list[Exception] = []

        def pieces() -> Generator[Piece]:
            yield header
            sent = 0
            try:
                with closing(source.open()) as chunks:
                    for chunk in chunks:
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
                return transport.upload(method, pieces(), link.settings.metadata)
        except BerthError:
            if failures:
                raise failures[0] from None
            raise

    return link.retry(attempt) if source.repeatable else attempt()


def chunks(link: Link, method: "Download[Q, Chunk]", request: Q) -> Generator[bytes]:
    with closing(link.read(method, request)) as replies:
        for reply in replies:
            yield reply.data


def to_memory(link: Link, method: "Download[Q, Chunk]", request: Q) -> bytes:
    buffer = io.BytesIO()

    def take(chunk: Chunk) -> None:
        buffer.write(chunk.data)

    link.read_whole(method, request, partial(_local.empty, buffer), take)
    return buffer.getvalue()


def to_file(
    link: Link,
    method: "Download[Q, Chunk]",
    request: Q,
    file: IO[bytes],
    progress: Progress | None = None,
) -> None:
    """Fills a file of the SDK's own, which a retry empties."""

    def take(chunk: Chunk) -> None:
        offload_whole(partial(file.write, chunk.data))
        if progress:
            progress(file.tell())

    link.read_whole(method, request, partial(_local.empty, file), take)


def save(
    link: Link,
    method: "Download[Q, Chunk]",
    request: Q,
    target: LocalPath,
    mode: int | None = None,
    progress: Progress | None = None,
) -> None:
    with _local.replacing(Path(target), mode) as file:
        to_file(link, method, request, file, progress)
