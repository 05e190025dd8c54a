"""Snapshots."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING, Self, Unpack, overload

from berth._async import transfer
from berth._async.collection import AsyncCollection
from berth._async.scoped import AsyncScoped
from berth._async.workspace import AsyncWorkspace, Named, name_of, resolve
from berth._options import ForkOptions
from berth._results import FileInfo, file_info_of
from berth._wire import Labels, LocalPath, Seconds, Word, byte_limit, encode, id_of, or_fresh
from berth.errors import NotFound
from berth.proto.common.v1.durable_pb2 import Durability
from berth.proto.snapshot.v1 import snapshot_pb2 as pb

if TYPE_CHECKING:
    from berth._async.sandbox import AsyncForks, AsyncSandbox


class AsyncSnapshot(AsyncWorkspace[pb.Snapshot], AsyncScoped):
    """An unchanging capture of one instant. `with` deletes it at the end of the block.

    Its files are read from the object store, once it is durable, at the paths where its sandbox saw
    them: absolute, or relative to /workspace. No link is followed.
    """

    _kind = "snapshots"
    _is_earlier = False
    """It was given in place of a new one, and so is not this handle's to discard."""

    @property
    def has_memory(self) -> bool:
        return self.info.HasField("memory")

    @property
    def durable(self) -> bool:
        return self.info.durability.state == Durability.STATE_DURABLE

    @overload
    async def fork(
        self, name: str | None = None, **options: Unpack[ForkOptions]
    ) -> AsyncSandbox: ...
    @overload
    async def fork(
        self, name: str | None = None, *, count: int, **options: Unpack[ForkOptions]
    ) -> AsyncForks: ...
    async def fork(
        self, name: str | None = None, *, count: int | None = None, **options: Unpack[ForkOptions]
    ) -> AsyncSandbox | AsyncForks:
        """Makes a running sandbox, or `count` of them, from a snapshot of a sandbox."""
        return await self.berth.sandboxes._fork(self.name, name, count, options)

    async def wait(self, *, durable: bool = False, timeout: Seconds | None = None) -> None:
        """Waits until it is captured or, with `durable`, in the object store."""
        request = pb.WaitSnapshotRequest(name=self.name, durable=durable)
        self.info = await self._link.wait(self._link.rpc.snapshots.WaitSnapshot, request, timeout)

    def _read(self, path: Word, offset: int, limit: int | None) -> pb.ReadSnapshotFileRequest:
        return pb.ReadSnapshotFileRequest(
            name=self.name, path=encode(path), offset=offset, limit=byte_limit(limit)
        )

    async def read_bytes(self, path: Word, *, offset: int = 0, limit: int | None = None) -> bytes:
        method = self._link.rpc.snapshots.ReadSnapshotFile
        return await transfer.to_memory(self._link, method, self._read(path, offset, limit))

    async def read_text(self, path: Word, encoding: str = "utf-8", errors: str = "strict") -> str:
        return (await self.read_bytes(path)).decode(encoding, errors)

    def iter_bytes(
        self, path: Word, *, offset: int = 0, limit: int | None = None
    ) -> AsyncGenerator[bytes]:
        method = self._link.rpc.snapshots.ReadSnapshotFile
        return transfer.chunks(self._link, method, self._read(path, offset, limit))

    def scandir(self, path: Word = "/workspace") -> AsyncIterator[FileInfo]:
        return self._link.pages(
            self._link.rpc.snapshots.ListSnapshotDirectory,
            pb.ListSnapshotDirectoryRequest(name=self.name, path=encode(path)),
            lambda page: map(file_info_of, page.entries),
        )

    def read_tar(self) -> AsyncGenerator[bytes]:
        """Streams its /workspace as a tar."""
        request = pb.ExportSnapshotRequest(name=self.name)
        return transfer.chunks(self._link, self._link.rpc.snapshots.ExportSnapshot, request)

    async def export(self, target: LocalPath) -> None:
        """Saves its /workspace as a local tar file."""
        request = pb.ExportSnapshotRequest(name=self.name)
        await transfer.save(self._link, self._link.rpc.snapshots.ExportSnapshot, request, target)

    async def refresh(self) -> Self:
        self.info = (await self.berth.snapshots.get(self.name)).info
        return self

    async def delete(self) -> None:
        await self.berth.snapshots.delete(self.name)

    async def _discard(self) -> None:
        if not self._is_earlier:
            with suppress(NotFound):
                await self.delete()


class AsyncSnapshots(AsyncCollection):
    async def create(
        self,
        name: str | None = None,
        *,
        source: Named,
        memory: bool = False,
        durable: bool = False,
        labels: Labels | None = None,
        unless_same_as: Named | None = None,
        request_id: str = "",
    ) -> AsyncSnapshot:
        """Captures a volume, or a sandbox's root and volume, at one instant.

        `memory` adds the processes, /scratch and /tmp. `durable` returns only once it is in the
        object store: if the upload fails so does the call, and the snapshot stays captured.
        If nothing has been written since the snapshot `unless_same_as`, that one is returned, and
        the end of a `with` block leaves it.
        """
        request = pb.CreateSnapshotRequest(
            snapshot_id=or_fresh(name, "snapshot"),
            snapshot=pb.Snapshot(labels=labels),
            source=await resolve(self._link, source, "sandboxes", "volumes"),
            memory=memory,
            durable=durable,
            unless_same_as=name_of(unless_same_as),
            request_id=request_id,
        )

        def handle(info: pb.Snapshot) -> AsyncSnapshot:
            snapshot = AsyncSnapshot(self._berth, info)
            snapshot._is_earlier = snapshot.id == id_of(request.unless_same_as)
            return snapshot

        method = self._rpc.snapshots.CreateSnapshot
        return handle(await self._link.make(method, request, lambda it: handle(it)._discard()))

    async def get(self, name: str) -> AsyncSnapshot:
        request = pb.GetSnapshotRequest(name=name)
        return AsyncSnapshot(
            self._berth, await self._call(self._rpc.snapshots.GetSnapshot, request)
        )

    def named(self, name: str) -> AsyncSnapshot:
        """A handle that costs no call. Until a `refresh`, its `info` has only the name."""
        return AsyncSnapshot(self._berth, pb.Snapshot(name=name))

    def list(
        self, *, labels: Labels | None = None, show_deleted: bool = False
    ) -> AsyncIterator[AsyncSnapshot]:
        """`show_deleted` adds the deleted and automatic ones that something descends from."""
        return self._link.pages(
            self._rpc.snapshots.ListSnapshots,
            pb.ListSnapshotsRequest(labels=labels, show_deleted=show_deleted),
            lambda page: (AsyncSnapshot(self._berth, info) for info in page.snapshots),
        )

    async def delete(self, name: str) -> None:
        """What was forked from it stays."""
        await self._call(self._rpc.snapshots.DeleteSnapshot, pb.DeleteSnapshotRequest(name=name))
