"""Volumes."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from typing import Self

from berth._async import transfer
from berth._async.collection import AsyncCollection
from berth._async.events import AsyncEvents
from berth._async.scoped import AsyncScoped
from berth._async.workspace import AsyncLiveWorkspace, Named, resolve
from berth._wire import Labels, LocalPath, Seconds, mask, or_fresh
from berth.errors import NotFound
from berth.proto.volume.v1 import volume_pb2 as pb


class AsyncVolume(AsyncLiveWorkspace[pb.Volume], AsyncScoped):
    """A directory that outlives sandboxes. `with` deletes it at the end of the block."""

    _kind = "volumes"
    # After the sandbox that has it.
    _stage = 1

    @property
    def events(self) -> AsyncEvents:
        return AsyncEvents(self._link, self.name)

    async def fork(self, name: str | None = None, *, labels: Labels | None = None) -> "AsyncVolume":
        return await self.berth.volumes.create(name, source=self, labels=labels)

    async def update(
        self, *, labels: Labels | None = None, size_bytes: int | None = None, etag: str = ""
    ) -> None:
        """Replaces its labels or raises its size, also while it is in use."""
        given = {"labels": labels, "size_bytes": size_bytes}
        request = pb.UpdateVolumeRequest(
            volume=pb.Volume(name=self.name, labels=labels, size_bytes=size_bytes or 0, etag=etag),
            update_mask=mask({field: it for field, it in given.items() if it is not None}),
        )
        self.info = await self._link.call(self._link.rpc.volumes.UpdateVolume, request)

    async def wait(self, *, timeout: Seconds | None = None) -> None:
        """Waits until it is ready."""
        request = pb.WaitVolumeRequest(name=self.name)
        self.info = await self._link.wait(self._link.rpc.volumes.WaitVolume, request, timeout)

    async def promote(self, *, force: bool = False) -> pb.Promotion | None:
        """Makes this region its home. Returns how it came here, or None if it was made here."""
        request = pb.PromoteVolumeRequest(name=self.name, force=force)
        reply = await self._link.call(self._link.rpc.volumes.PromoteVolume, request)
        self.info = reply.volume
        return reply.promotion if reply.HasField("promotion") else None

    def read_tar(self) -> AsyncGenerator[bytes]:
        """Streams its files, as they are at one instant, as a tar."""
        request = pb.ExportVolumeRequest(name=self.name)
        return transfer.chunks(self._link, self._link.rpc.volumes.ExportVolume, request)

    async def export(self, target: LocalPath) -> None:
        """Saves the same as a local tar file."""
        request = pb.ExportVolumeRequest(name=self.name)
        await transfer.save(self._link, self._link.rpc.volumes.ExportVolume, request, target)

    async def refresh(self) -> Self:
        self.info = (await self.berth.volumes.get(self.name)).info
        return self

    async def delete(self) -> None:
        await self.berth.volumes.delete(self.name)

    async def _discard(self) -> None:
        with suppress(NotFound):
            await self.delete()


class AsyncVolumes(AsyncCollection):
    async def create(
        self,
        name: str | None = None,
        *,
        source: Named | None = None,
        size_bytes: int | None = None,
        labels: Labels | None = None,
        request_id: str = "",
    ) -> AsyncVolume:
        """Makes an empty volume, or one with the files of `source`: a volume or a snapshot."""
        request = pb.CreateVolumeRequest(
            volume_id=or_fresh(name, "volume"),
            volume=pb.Volume(size_bytes=size_bytes or 0, labels=labels),
            request_id=request_id,
        )
        if source is not None:
            request.source = await resolve(self._link, source, "volumes", "snapshots")
        method = self._rpc.volumes.CreateVolume
        made = await self._link.make(method, request, lambda made: self.delete(made.name))
        return AsyncVolume(self._berth, made)

    async def get(self, name: str) -> AsyncVolume:
        request = pb.GetVolumeRequest(name=name)
        return AsyncVolume(self._berth, await self._call(self._rpc.volumes.GetVolume, request))

    def named(self, name: str) -> AsyncVolume:
        """A handle that costs no call. Until a `refresh`, its `info` has only the name."""
        return AsyncVolume(self._berth, pb.Volume(name=name))

    def list(self, *, labels: Labels | None = None) -> AsyncIterator[AsyncVolume]:
        return self._link.pages(
            self._rpc.volumes.ListVolumes,
            pb.ListVolumesRequest(labels=labels),
            lambda page: (AsyncVolume(self._berth, info) for info in page.volumes),
        )

    async def delete(self, name: str) -> None:
        """Deletes a volume that no sandbox has. Its snapshots and forks stay."""
        await self._call(self._rpc.volumes.DeleteVolume, pb.DeleteVolumeRequest(name=name))
