# Generated from _async/mounts.py by `make generate`. Do not edit.
"""Data mounts: buckets that sandboxes see as directories."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Literal

from berth._sync.collection import Collection
from berth._wire import Labels, Seconds, duration, mask, number
from berth.proto.common.v1.mount_pb2 import MountDriver
from berth.proto.mount.v1 import mount_pb2 as pb


class Mounts(Collection):
    def create(
        self,
        name: str,
        address: str,
        *,
        endpoint: str = "",
        region: str = "",
        secret: str = "",
        driver: Literal["s3files", "gcsfuse", "rclone", "s3fs"] | None = None,
        writable: bool = False,
        pin: Literal["versions", "copies"] | None = None,
        cache_ttl: Seconds | None = None,
        labels: Labels | None = None,
    ) -> pb.Mount:
        """Makes a mount of `s3://BUCKET/PREFIX`, `gs://…` or `r2://…`, once it has been read.

        `secret` names the secret that opens the bucket. With no `pin` the mount is live.
        """
        mount = pb.Mount(
            source=pb.Source(address=address, endpoint=endpoint, region=region),
            secret=secret,
            driver=number(MountDriver, "driver", driver),
            writable=writable,
            pinning=number(pb.Mount.Pinning, "pin", pin),
            cache_ttl=duration(cache_ttl),
            labels=labels,
        )
        request = pb.CreateMountRequest(mount_id=name, mount=mount)
        return self._call(self._rpc.mounts.CreateMount, request)

    def get(self, name: str) -> pb.Mount:
        return self._call(self._rpc.mounts.GetMount, pb.GetMountRequest(name=name))

    def list(self, *, labels: Labels | None = None) -> Iterator[pb.Mount]:
        request = pb.ListMountsRequest(labels=labels)
        return self._link.pages(self._rpc.mounts.ListMounts, request, lambda page: page.mounts)

    def update(self, name: str, *, labels: Labels, etag: str = "") -> pb.Mount:
        request = pb.UpdateMountRequest(
            mount=pb.Mount(name=name, labels=labels, etag=etag),
            update_mask=mask({"labels": labels}),
        )
        return self._call(self._rpc.mounts.UpdateMount, request)

    def delete(self, name: str) -> None:
        """Deletes a mount that no sandbox has, with its pins. The bucket is not touched."""
        self._call(self._rpc.mounts.DeleteMount, pb.DeleteMountRequest(name=name))

    def probe(
        self, name: str, *, time: Seconds | None = None, requests: int | None = None
    ) -> pb.Probe:
        """Measures each driver that fits, within a budget of time and of requests to the store."""
        budget = pb.Budget(time=duration(time), requests=requests or 0)
        request = pb.ProbeMountRequest(name=name, budget=budget)
        return self._call(self._rpc.mounts.ProbeMount, request)

    def repin(self, name: str) -> pb.Mount:
        """Pins what the bucket has now, for new sandboxes. Older pins stay valid."""
        return self._call(self._rpc.mounts.RepinMount, pb.RepinMountRequest(name=name))

    def pins(self, name: str) -> Sequence[pb.Pin]:
        """The current one first."""
        return (self._call(self._rpc.mounts.ListPins, pb.ListPinsRequest(name=name))).pins[:]

    def verify(self, name: str, *, pin: str = "") -> pb.VerifyMountResponse:
        """Says whether a pin, by default the current one, can still be read in full."""
        request = pb.VerifyMountRequest(name=name, pin=pin)
        return self._call(self._rpc.mounts.VerifyMount, request)

    def diff(self, name: str, *, pin: str = "") -> Generator[pb.Change]:
        """What has changed in the bucket since a pin, in the order of the keys."""
        request = pb.DiffMountRequest(name=name, pin=pin)
        with closing(self._link.read(self._rpc.mounts.DiffMount, request)) as replies:
            for reply in replies:
                yield from reply.changes
