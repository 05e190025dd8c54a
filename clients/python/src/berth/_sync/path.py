# Generated from _async/path.py by `make generate`. Do not edit.
"""Files in a sandbox, in the manner of `pathlib`. No call needs a program from the image."""

import errno
import os
import stat
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path as LocalFile
from pathlib import PurePosixPath
from typing import Self

from berth import _local, _tar
from berth._path import Glob, PurePath
from berth._results import FileEvent, FileInfo, file_event_of, file_info_of
from berth._sync import transfer
from berth._sync.link import Link
from berth._sync.runtime import offload_whole
from berth._sync.transfer import Content, Progress, Source
from berth._sync.watch import Watch
from berth._wire import LocalPath, Word, byte_limit, encode
from berth.errors import FileError, FileExists, FileNotFound, IsADirectory, NotADirectory
from berth.proto.file.v1 import file_pb2 as pb


class Path(PurePath):
    """An absolute path in one sandbox. Any call wakes the sandbox if it is paused."""

    def __init__(self, link: Link, sandbox: str, path: PurePosixPath) -> None:
        super().__init__(sandbox, path)
        self._link = link

    def stat(self, *, follow_symlinks: bool = True) -> FileInfo:
        request = pb.StatFileRequest(
            sandbox=self._sandbox, path=encode(self), follow=follow_symlinks
        )
        return file_info_of(self._link.call(self._link.rpc.files.StatFile, request))

    def _kind(self, *, follow: bool) -> str | None:
        try:
            return (self.stat(follow_symlinks=follow)).kind
        except (FileNotFound, NotADirectory):
            return None

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return self._kind(follow=follow_symlinks) is not None

    def is_file(self) -> bool:
        return self._kind(follow=True) == "file"

    def is_dir(self) -> bool:
        return self._kind(follow=True) == "directory"

    def is_symlink(self) -> bool:
        return self._kind(follow=False) == "symlink"

    def total_size(self) -> int:
        """The size of a file, or of all the files below a directory."""
        request = pb.StatFileRequest(
            sandbox=self._sandbox, path=encode(self), follow=True, total_size=True
        )
        return (self._link.call(self._link.rpc.files.StatFile, request)).size_bytes

    def _read(self, offset: int = 0, limit: int | None = None) -> pb.ReadFileRequest:
        return pb.ReadFileRequest(
            sandbox=self._sandbox, path=encode(self), offset=offset, limit=byte_limit(limit)
        )

    def read_bytes(self, *, offset: int = 0, limit: int | None = None) -> bytes:
        request = self._read(offset, limit)
        return transfer.to_memory(self._link, self._link.rpc.files.ReadFile, request)

    def read_text(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        """Line endings are left as they are."""
        return (self.read_bytes()).decode(encoding, errors)

    def iter_bytes(self, *, offset: int = 0, limit: int | None = None) -> Generator[bytes]:
        """Streams the file. A broken connection is an error, since the file may have changed."""
        return transfer.chunks(self._link, self._link.rpc.files.ReadFile, self._read(offset, limit))

    def write_bytes(self, content: Content, *, mode: int | None = None) -> FileInfo:
        """Makes or replaces the file all at once, and makes any missing parents.

        With no `mode`, an old file keeps its own and a new one gets 0o644.
        """
        return self._write(Source.of(content), mode, None)

    def write_text(
        self, text: str, encoding: str = "utf-8", errors: str = "strict", *, mode: int | None = None
    ) -> FileInfo:
        return self.write_bytes(text.encode(encoding, errors), mode=mode)

    def _write(self, source: Source, mode: int | None, progress: Progress | None) -> FileInfo:
        header = pb.WriteFileRequest(sandbox=self._sandbox, path=encode(self), mode=mode)
        method = self._link.upload_rpc.files.WriteFile
        return file_info_of(transfer.upload(self._link, method, header, source, progress))

    def upload(self, source: LocalPath, *, progress: Progress | None = None) -> None:
        """Copies a local file to this path, or a local directory's contents over it."""
        local = LocalFile(source)
        mode = (offload_whole(local.stat)).st_mode
        if stat.S_ISDIR(mode):
            self._write_tar(Source.local(partial(_tar.pack, local)), progress)
        else:
            self._write(Source.file(local), mode & 0o777, progress)

    def download(self, target: LocalPath, *, progress: Progress | None = None) -> None:
        """Copies this file to a local path, or this directory's contents over a local one.

        The target changes only once all has arrived, and nothing is written outside it.
        """
        link, local, info = self._link, LocalFile(target), self.stat()
        if info.kind != "directory":
            method = link.rpc.files.ReadFile
            transfer.save(link, method, self._read(), local, info.mode, progress)
            return
        _local.check_target(local)
        request = pb.ReadTreeRequest(sandbox=self._sandbox, path=encode(self))
        with _local.spool(local) as archive:
            transfer.to_file(link, link.rpc.files.ReadTree, request, archive, progress)
            offload_whole(partial(_tar.unpack, archive, local))

    def read_tar(self) -> Generator[bytes]:
        """Streams a directory's contents as a tar. The sandbox made it: trust nothing in it."""
        request = pb.ReadTreeRequest(sandbox=self._sandbox, path=encode(self))
        return transfer.chunks(self._link, self._link.rpc.files.ReadTree, request)

    def write_tar(self, tar: Content) -> int:
        """Unpacks an uncompressed tar over a directory, all at once. Counts its entries."""
        return self._write_tar(Source.of(tar), None)

    def _write_tar(self, source: Source, progress: Progress | None) -> int:
        header = pb.WriteTreeRequest(sandbox=self._sandbox, path=encode(self))
        method = self._link.upload_rpc.files.WriteTree
        return (transfer.upload(self._link, method, header, source, progress)).entries

    def scandir(self) -> Iterator[FileInfo]:
        """Describes what is in a directory, in the byte order of the names."""
        request = pb.ListDirectoryRequest(sandbox=self._sandbox, path=encode(self))
        method = self._link.rpc.files.ListDirectory
        return self._link.pages(method, request, lambda page: map(file_info_of, page.files))

    def iterdir(self) -> Iterator[Self]:
        for info in self.scandir():
            yield self / info.name

    def glob(self, pattern: str) -> Iterator[Self]:
        """The paths below this that match. `**` is any depth, and no link is followed.

        A pattern that ends with `/` matches only directories.
        """
        return self._glob(Glob.of(pattern), files=not pattern.endswith("/"))

    def rglob(self, pattern: str) -> Iterator[Self]:
        return self.glob(f"**/{pattern}")

    def _glob(self, glob: Glob, *, files: bool) -> Iterator[Self]:
        for info in self.scandir():
            rest = glob.after(info.name)
            if rest.matched and (files or info.kind == "directory"):
                yield self / info.name
            if info.kind == "directory" and rest.goes_deeper:
                yield from (self / info.name)._glob(rest, files=files)

    def mkdir(self, mode: int = 0o755, parents: bool = False, exist_ok: bool = False) -> None:
        """The checks are calls of their own, so this is no lock."""
        if not exist_ok and self.exists(follow_symlinks=False):
            raise self._refusal(FileExists, errno.EEXIST)
        if not parents:
            self.parent.stat()
        request = pb.MakeDirectoryRequest(sandbox=self._sandbox, path=encode(self), mode=mode)
        self._link.call(self._link.rpc.files.MakeDirectory, request)

    def rename(self, target: Word) -> Self:
        """Moves it to a path that is free: absolute, or relative to /workspace."""
        return self._move(target, overwrite=False)

    def replace(self, target: Word) -> Self:
        """Like `rename`, over whatever is there."""
        return self._move(target, overwrite=True)

    def _move(self, target: Word, *, overwrite: bool) -> Self:
        moved = self._at(PurePosixPath("/workspace")) / target
        request = pb.MoveFileRequest(
            sandbox=self._sandbox, path=encode(self), target=encode(moved), overwrite=overwrite
        )
        self._link.call(self._link.rpc.files.MoveFile, request)
        return moved

    def unlink(self, missing_ok: bool = False) -> None:
        if self._kind(follow=False) == "directory":
            raise self._refusal(IsADirectory, errno.EISDIR)
        self._remove(recursive=False, missing_ok=missing_ok)

    def rmdir(self) -> None:
        if (self.stat(follow_symlinks=False)).kind != "directory":
            raise self._refusal(NotADirectory, errno.ENOTDIR)
        self._remove(recursive=False, missing_ok=False)

    def rmtree(self, missing_ok: bool = False) -> None:
        """Removes whatever is there, with all that is in it."""
        self._remove(recursive=True, missing_ok=missing_ok)

    def _remove(self, *, recursive: bool, missing_ok: bool) -> None:
        request = pb.RemoveFileRequest(
            sandbox=self._sandbox, path=encode(self), recursive=recursive
        )
        try:
            self._link.call(self._link.rpc.files.RemoveFile, request)
        except FileNotFound:
            if not missing_ok:
                raise

    def watch(self, *, recursive: bool = False) -> Watch[FileEvent]:
        """Every change after this returns. A broken connection is an error: some may be missed."""
        request = pb.WatchFilesRequest(
            sandbox=self._sandbox, path=encode(self), recursive=recursive
        )
        reader = self._link.open(self._link.rpc.files.WatchFiles, request)
        return Watch(self._link, reader, file_event_of)

    def _refusal(self, kind: type[FileError], code: int) -> FileError:
        return kind(f"{self}: {os.strerror(code)}", {"errno": str(code)})
