# Generated from _async/volumes.py by `make generate`. Do not edit.
"""Volumes."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Self

from berth._sync import transfer
from berth._sync.collection import Collection
from berth._sync.events import Events
from berth._sync.scoped import Scoped
from berth._sync.workspace import LiveWorkspace, Named, resolve
from berth._wire import Labels, LocalPath, Seconds, mask, or_fresh
from berth.errors import NotFound
from berth.proto.volume.v1 import volume_pb2 as pb


class Volume(LiveWorkspace[pb.Volume], Scoped):
    """A directory that outlives sandboxes. `with` deletes it at the end of the block."""

    _kind = "volumes"
    # After the sandbox that has it.
    _stage = 1

    @property
    def events(self) -> Events:
        return Events(self._link, self.name)

    def fork(self, name: str | None = None, *, labels: Labels | None = None) -> "Volume":
        return self.berth.volumes.create(name, source=self, labels=labels)

    def update(
        self, *, labels: Labels | None = None, size_bytes: int | None = None, etag: str = ""
    ) -> None:
        """Replaces its labels or raises its size, also while it is in use."""
        given = {"labels": labels, "size_bytes": size_bytes}
        request = pb.UpdateVolumeRequest(
            volume=pb.Volume(name=self.name, labels=labels, size_bytes=size_bytes or 0, etag=etag),
            update_mask=mask({field: it for field, it in given.items() if it is not None}),
        )
        self.info = self._link.call(self._link.rpc.volumes.UpdateVolume, request)

    def wait(self, *, timeout: Seconds | None = None) -> None:
        """Waits until it is ready."""
        request = pb.WaitVolumeRequest(name=self.name)
        self.info = self._link.wait(self._link.rpc.volumes.WaitVolume, request, timeout)

    def promote(self, *, force: bool = False) -> pb.Promotion | None:
        """Makes this region its home. Returns how it came here, or None if it was made here."""
        request = pb.PromoteVolumeRequest(name=self.name, force=force)
        reply = self._link.call(self._link.rpc.volumes.PromoteVolume, request)
        self.info = reply.volume
        return reply.promotion if reply.HasField("promotion") else None

    def read_tar(self) -> Generator[bytes]:
        """Streams its files, as they are at one instant, as a tar."""
        request = pb.ExportVolumeRequest(name=self.name)
        return transfer.chunks(self._link, self._link.rpc.volumes.ExportVolume, request)

    def export(self, target: LocalPath) -> None:
        """Saves the same as a local tar file."""
        request = pb.ExportVolumeRequest(name=self.name)
        transfer.save(self._link, self._link.rpc.volumes.ExportVolume, request, target)

    def refresh(self) -> Self:
        self.info = (self.berth.volumes.get(self.name)).info
        return self

    def delete(self) -> None:
        self.berth.volumes.delete(self.name)

    def _discard(self) -> None:
        with suppress(NotFound):
            self.delete()


class Volumes(Collection):
    def create(
        self,
        name: str | None = None,
        *,
        source: Named | None = None,
        size_bytes: int | None = None,
        labels: Labels | None = None,
        request_id: str = "",
    ) -> Volume:
        """Makes an empty volume, or one with the files of `source`: a volume or a snapshot."""
        request = pb.CreateVolumeRequest(
            volume_id=or_fresh(name, "volume"),
            volume=pb.Volume(size_bytes=size_bytes or 0, labels=labels),
            request_id=request_id,
        )
        if source is not None:
            request.source = resolve(self._link, source, "volumes", "snapshots")
        method = self._rpc.volumes.CreateVolume
        made = self._link.make(method, request, lambda made: self.delete(made.name))
        return Volume(self._berth, made)

    def get(self, name: str) -> Volume:
        request = pb.GetVolumeRequest(name=name)
        return Volume(self._berth, self._call(self._rpc.volumes.GetVolume, request))

    def named(self, name: str) -> Volume:
        """A handle that costs no call. Until a `refresh`, its `info` has only the name."""
        return Volume(self._berth, pb.Volume(name=name))

    def list(self, *, labels: Labels | None = None) -> Iterator[Volume]:
        return self._link.pages(
            self._rpc.volumes.ListVolumes,
            pb.ListVolumesRequest(labels=labels),
            lambda page: (Volume(self._berth, info) for info in page.volumes),
        )

    def delete(self, name: str) -> None:
        """Deletes a volume that no sandbox has. Its snapshots and forks stay."""
        self._call(self._rpc.volumes.DeleteVolume, pb.DeleteVolumeRequest(name=name))
