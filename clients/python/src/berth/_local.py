"""Files on the caller's own machine. Their errors are Python's own."""

import errno
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from berth._wire import CHUNK_BYTES

STAGING = ".berth-"
NOT_TEXT = "expected bytes, not text: encode it, or open the file with 'rb'"
# With larger pieces, the allocator maps fresh pages for each of the copies that gRPC makes.
_UPLOAD_BYTES = 256 << 10


def read(source: Iterable[bytes], size: int = CHUNK_BYTES) -> Iterator[bytes]:
    """A file's bytes as they come, and not its lines, which may be of any length. It stays open."""
    some = getattr(source, "read1", None) or getattr(source, "read", None)
    for chunk in iter(partial(some, size), b"") if some else source:
        if isinstance(chunk, str):
            raise TypeError(NOT_TEXT)
        yield chunk


def read_file(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        yield from read(file, _UPLOAD_BYTES)


def empty(file: IO[bytes]) -> None:
    file.seek(0)
    file.truncate()


def beside(target: Path) -> Path:
    """Where to stage a directory. One that exists may be a mount, or all that can be written to."""
    return target if target.exists() else target.parent


def spool(target: Path) -> IO[bytes]:
    """A nameless file on the disk of the directory `target`, since /tmp may be memory."""
    return tempfile.TemporaryFile(prefix=STAGING, dir=beside(target))


def check_target(target: Path) -> None:
    # Otherwise the error for a missing directory would name a staging file.
    target.parent.stat()
    # An earlier download could have put a link there that leads anywhere.
    if target.is_symlink():
        raise OSError(errno.ELOOP, "a download is never written through a link", str(target))


@contextmanager
def replacing(target: Path, mode: int | None) -> Iterator[IO[bytes]]:
    """A file that takes the place of `target` if the block ends well, and is otherwise removed."""
    check_target(target)
    if target.exists() and not target.is_file():
        code = errno.EISDIR if target.is_dir() else errno.EINVAL
        raise OSError(code, "a download replaces only a regular file", str(target))
    staged = target.with_name(STAGING + secrets.token_hex(8))
    permissions = 0o666 if mode is None else 0o600
    try:
        with open(staged, "xb", opener=lambda path, how: os.open(path, how, permissions)) as file:
            yield file
        if mode is not None:
            staged.chmod(mode & 0o777)
        staged.replace(target)
    finally:
        staged.unlink(missing_ok=True)
