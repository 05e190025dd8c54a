"""Reading and editing files through the file API. A read fetches little more than it must pass."""

import base64
import io
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING

from deepagents.backends.protocol import FileData, ReadResult
from deepagents.backends.sandbox import MAX_BINARY_BYTES, MAX_OUTPUT_BYTES, TRUNCATION_MSG
from deepagents.backends.utils import (
    EMPTY_CONTENT_WARNING,
    _get_backend_read_file_type,  # The tool goes by this too, and the two must agree.
    normalize_read_bounds,
)

from berth import Path
from berth.deepagents._refusal import Refusal

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

COUNTED_BYTES = 1 << 20
EDITED_BYTES = 64 << 20

_NOT_TEXT = "not UTF-8 text: use a command on it"


def readable_size(path: Path) -> int:
    """The file API reads as root, so it would not refuse a file that nobody may read."""
    info = path.stat()
    if not info.mode & 0o444:
        raise Refusal("permission_denied")
    if info.kind == "directory":
        raise Refusal("is_directory")
    return info.size


def read(path: Path, offset: int, limit: int) -> ReadResult:
    size = readable_size(path)
    if _get_backend_read_file_type(path.name) != "text" and size:
        if size > MAX_BINARY_BYTES:
            raise Refusal(f"Binary file exceeds maximum preview size of {MAX_BINARY_BYTES} bytes")
        content = base64.b64encode(path.read_bytes(limit=MAX_BINARY_BYTES)).decode()
        return ReadResult(file_data=FileData(content=content, encoding="base64"))
    offset, limit = normalize_read_bounds(offset, limit)
    if not limit:
        return ReadResult(file_data=_text(""), no_lines_requested=True)
    with closing(path.iter_bytes()) as chunks:
        text = io.TextIOWrapper(io.BufferedReader(_Stream(chunks)), "utf-8")
        try:
            return _page(_lines(text), offset, limit, count=size <= COUNTED_BYTES)
        except UnicodeDecodeError:
            raise Refusal(_NOT_TEXT) from None


def _page(lines: Iterator[str], offset: int, limit: int, *, count: bool) -> ReadResult:
    """`count` says to read on to the end, for the total."""
    skipped = sum(1 for _ in islice(lines, offset))
    page: list[str] = []
    room = MAX_OUTPUT_BYTES
    while (line := next(lines, None)) is not None and len(page) < limit:
        room -= len(line.encode()) + 1
        if room < 0 and page:
            break
        page.append(line)
    if not page:
        if skipped:
            raise Refusal(f"Line offset {offset} exceeds file length ({skipped} lines)")
        return ReadResult(file_data=_text(EMPTY_CONTENT_WARNING))

    content = "\n".join(page).encode()[:MAX_OUTPUT_BYTES].decode(errors="ignore")
    end, more = offset + len(page), line is not None
    return ReadResult(
        file_data=_text(content + TRUNCATION_MSG if room < 0 else content),
        total_lines=end + more + sum(1 for _ in lines) if count or not more else None,
        start_line=offset + 1,
        end_line=end,
        next_offset=end if more else None,
    )


def _lines(text: io.TextIOBase) -> Iterator[str]:
    """Each without its end. Of one that is longer than a page, only a page is kept."""
    while line := text.readline(MAX_OUTPUT_BYTES):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = text.readline(MAX_OUTPUT_BYTES)
        yield line.removesuffix("\n")


def _text(content: str) -> FileData:
    return FileData(content=content, encoding="utf-8")


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._chunk = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if count := self._chunk.readinto(buffer):
            return count
        self._chunk = io.BytesIO(next(self._chunks, b""))
        return self._chunk.readinto(buffer)


def edit(path: Path, old: str, new: str, *, everywhere: bool) -> int:
    """Replaces the file all at once, or leaves it as it was. Counts the places."""
    if not old:
        raise Refusal("old_string cannot be empty")
    _check_size(readable_size(path))
    try:
        text = path.read_text()
    except UnicodeDecodeError:
        raise Refusal(_NOT_TEXT) from None
    # `read` shows every line end as \n.
    if "\r\n" in text and (old not in text or text.count("\r\n") == text.count("\n")):
        old, new = (it.replace("\r\n", "\n").replace("\n", "\r\n") for it in (old, new))
    if not (count := text.count(old)):
        raise Refusal("old_string was not found")
    if not everywhere and text.find(old) != text.rfind(old):
        raise Refusal("old_string is in multiple places: give more of the text, or set replace_all")
    _check_size(len(text.encode()) + count * (len(new.encode()) - len(old.encode())))
    path.write_text(text.replace(old, new))
    return count


def _check_size(size: int) -> None:
    if size > EDITED_BYTES:
        raise Refusal(f"an edit is for files of up to {EDITED_BYTES >> 20} MiB: use a command")
