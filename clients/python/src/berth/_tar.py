"""Local directories as tars.

A sandbox makes the tars that arrive, so nothing in them is trusted: no entry is written outside the
target or through a link, and none keeps its owner or a setuid bit. Links are kept as links,
wherever they lead, which `tarfile`'s own filters would not do.
"""

import errno
import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from berth._local import STAGING, beside
from berth._wire import CHUNK_BYTES, split
from berth.errors import BadArchive, UnsafeArchive


def pack(directory: Path) -> Iterator[bytes]:
    """A directory's contents, without pipes, sockets or devices, in pieces that fit a message."""
    pending = bytearray()
    for piece in _entries(directory):
        pending += piece
        if len(pending) >= CHUNK_BYTES:
            yield from split(pending)
            pending = bytearray()
    yield from split(pending + bytes(2 * tarfile.BLOCKSIZE))


def _entries(directory: Path) -> Iterator[bytes]:
    # Only for `gettarinfo`, which also finds hard links. `add` could not be read piece by piece.
    with tarfile.open(fileobj=io.BytesIO(), mode="w") as describer:
        unlisted = [directory]
        while unlisted:
            for path in sorted(unlisted.pop().iterdir()):
                entry = describer.gettarinfo(path, path.relative_to(directory).as_posix())
                if entry is None or entry.isdev():
                    continue
                yield entry.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
                if entry.isdir():
                    unlisted.append(path)
                elif entry.isfile():
                    yield from _content(path, entry.size)


def _content(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        left = size
        while left:
            if not (chunk := file.read(min(left, CHUNK_BYTES))):
                raise OSError(errno.EIO, "the file shrank while it was read", str(path))
            left -= len(chunk)
            yield chunk
    yield bytes(-size % tarfile.BLOCKSIZE)


def unpack(archive: IO[bytes], target: Path) -> None:
    """Puts a tar's contents over `target`, which does not change unless all of the tar is good."""
    archive.seek(0)
    with tempfile.TemporaryDirectory(prefix=STAGING, dir=beside(target)) as staging:
        try:
            with tarfile.open(fileobj=archive, mode="r:", encoding="utf-8") as tar:
                modes = _extract(tar, Path(staging))
        except tarfile.TarError as error:
            raise BadArchive(f"the sandbox sent a damaged tar: {error}") from error
        target.mkdir(exist_ok=True)
        for staged, place in list(_moves(Path(staging), target)):
            staged.replace(place)
    # Last and deepest first, since a mode may forbid writing.
    for path in sorted(modes, reverse=True):
        (target / path).chmod(modes[path])


def _extract(tar: tarfile.TarFile, root: Path) -> dict[Path, int]:
    """Fills the empty directory `root`. Returns the modes that its directories are to have."""
    modes = {}
    for entry in tar:
        path = _inside(root, entry.name)
        if path == root:
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path) and (path.is_symlink() or not (entry.isdir() and path.is_dir())):
            raise UnsafeArchive(f"the tar has {entry.name!r} twice")
        if entry.isdir():
            path.mkdir(exist_ok=True)
            modes[path.relative_to(root)] = entry.mode & 0o777
        elif entry.issym():
            path.symlink_to(entry.linkname)
        elif entry.islnk():
            os.link(_inside(root, entry.linkname), path, follow_symlinks=False)
        elif content := tar.extractfile(entry):
            with path.open("xb") as file:
                shutil.copyfileobj(content, file, CHUNK_BYTES)
            path.chmod(entry.mode & 0o777)
            os.utime(path, (entry.mtime, entry.mtime))
    return modes


def _inside(root: Path, name: str) -> Path:
    relative = Path(name)
    through_link = any((root / parent).is_symlink() for parent in relative.parents[:-1])
    if relative.anchor or ".." in relative.parts or through_link:
        raise UnsafeArchive(f"the tar's entry {name!r} points outside its root")
    return root / relative


def _moves(staged: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """The renames that put one directory's contents over another's."""
    for source in list(staged.iterdir()):
        place = target / source.name
        if _is_directory(source) and _is_directory(place):
            yield from _moves(source, place)
        elif _is_directory(place):
            raise IsADirectoryError(errno.EISDIR, "a file cannot replace a directory", str(place))
        elif _is_directory(source) and os.path.lexists(place):
            problem = "a directory cannot replace a file or a link"
            raise NotADirectoryError(errno.ENOTDIR, problem, str(place))
        else:
            yield source, place


def _is_directory(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()
