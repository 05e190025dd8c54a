"""Between Python's values and the API's."""

import os
import secrets
import uuid
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from berth.errors import InvalidArgument

CHUNK_BYTES = 1 << 20

Labels = Mapping[str, str]
Seconds = float | timedelta
LocalPath = str | os.PathLike[str]
RuntimeName = Literal["gvisor", "firecracker"]

M = TypeVar("M", bound=Message)


class RemotePath:
    """A path in a sandbox. It is no `os.PathLike`, which `open()` would take for a local one."""


Word = str | bytes | os.PathLike[str] | RemotePath
"""A path in a sandbox, or an argument of a command."""


def invalid(field: str, problem: str) -> InvalidArgument:
    return InvalidArgument(f"{field}: {problem}", {"field": field})


def encode(word: Word) -> bytes:
    plain = str(word) if isinstance(word, RemotePath) else os.fspath(word)
    return plain if isinstance(plain, bytes) else plain.encode(errors="surrogateescape")


def encode_all(paths: Word | Iterable[Word]) -> list[bytes]:
    """A lone string is one path, and not a path for each of its letters."""
    if isinstance(paths, str | bytes | os.PathLike | RemotePath):
        return [encode(paths)]
    return [encode(path) for path in paths]


def decode(word: bytes) -> str:
    """As `os.fsdecode` does on Linux, so that `encode` gives back any bytes."""
    return word.decode(errors="surrogateescape")


def split(data: bytes | bytearray | memoryview) -> Iterator[bytes]:
    """Cuts bytes into pieces that fit a message."""
    view = memoryview(data).cast("B")
    for start in range(0, len(view), CHUNK_BYTES):
        yield bytes(view[start : start + CHUNK_BYTES])


def byte_limit(limit: int | None) -> int:
    """On the wire, zero means all."""
    if limit is not None and limit < 1:
        raise invalid("limit", "must be at least 1, or None for all")
    return limit or 0


def seconds(span: Seconds) -> float:
    return span.total_seconds() if isinstance(span, timedelta) else span


def duration(span: Seconds | None) -> Duration | None:
    if span is None:
        return None
    message = Duration()
    message.FromNanoseconds(round(seconds(span) * 1e9))
    return message


def timestamp(time: datetime | None) -> Timestamp | None:
    if time is None:
        return None
    message = Timestamp()
    # Protobuf would take a time with no zone for UTC, where Python means local time.
    message.FromDatetime(time.astimezone(UTC))
    return message


@cache
def _words(enum: EnumTypeWrapper) -> dict[str, int]:
    prefix = enum.Name(0).removesuffix("UNSPECIFIED")
    return {name.removeprefix(prefix).lower(): number for name, number in enum.items() if number}


def number(enum: Any, field: str, word: str | None) -> Any:
    """The value of an enum for a word such as "running". None is the unspecified one."""
    words = _words(enum)
    if word is not None and word not in words:
        raise invalid(field, f"{word!r} is not one of {', '.join(words)}")
    return 0 if word is None else words[word]


def word(enum: Any, value: int) -> Any:
    """The inverse of `number`. A value from a later release is "unknown"."""
    return next((word for word, number in _words(enum).items() if number == value), "unknown")


def mask(fields: Mapping[str, object]) -> FieldMask:
    """Names the fields that a caller gave."""
    if not fields:
        raise invalid("update", "name at least one field to change")
    return FieldMask(paths=fields)


def identified(request: M) -> M:
    """Gives a request an id, if it takes one and has none, so that it is safe to repeat."""
    if getattr(request, "request_id", None) == "":
        setattr(request, "request_id", uuid.uuid4().hex)  # noqa: B010
    return request


def document(source: str | bytes | os.PathLike[str]) -> bytes:
    """YAML or JSON: the text itself, or the path of a local file."""
    return Path(source).read_bytes() if isinstance(source, os.PathLike) else encode(source)


def id_of(name: str) -> str:
    return name.rpartition("/")[2]


def or_fresh(name: str | None, prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(6)}" if name is None else name
