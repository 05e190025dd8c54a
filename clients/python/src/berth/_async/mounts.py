"""Data mounts: buckets that sandboxes see as directories."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Literal

from berth._async.collection import AsyncCollection
from berth._wire import Labels, Seconds, duration, mask, number
from berth.proto.common.v1.mount_pb2 import MountDriver
from berth.proto.mount.v1 import mount_pb2 as pb


class AsyncMounts(AsyncCollection):
    async def create(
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
        return await self._call(self._rpc.mounts.CreateMount, request)

    async def get(self, name: str) -> pb.Mount:
        return await self._call(self._rpc.mounts.GetMount, pb.GetMountRequest(name=name))

    def list(self, *, labels: Labels | None = None) -> AsyncIterator[pb.Mount]:
        request = pb.ListMountsRequest(labels=labels)
        return self._link.pages(self._rpc.mounts.ListMounts, request, lambda page: page.mounts)

    async def update(self, name: str, *, labels: Labels, etag: str = "") -> pb.Mount:
        request = pb.UpdateMountRequest(
            mount=pb.Mount(name=name, labels=labels, etag=etag),
            update_mask=mask({"labels": labels}),
        )
        return await self._call(self._rpc.mounts.UpdateMount, request)

    async def delete(self, name: str) -> None:
        """Deletes a mount that no sandbox has, with its pins. The bucket is not touched."""
        await self._call(self._rpc.mounts.DeleteMount, pb.DeleteMountRequest(name=name))

    async def probe(
        self, name: str, *, time: Seconds | None = None, requests: int | None = None
    ) -> pb.Probe:
        """Measures each driver that fits, within a budget of time and of requests to the store."""
        budget = pb.Budget(time=duration(time), requests=requests or 0)
        request = pb.ProbeMountRequest(name=name, budget=budget)
        return await self._call(self._rpc.mounts.ProbeMount, request)

    async def repin(self, name: str) -> pb.Mount:
        """Pins what the bucket has now, for new sandboxes. Older pins stay valid."""
        return await self._call(self._rpc.mounts.RepinMount, pb.RepinMountRequest(name=name))

    async def pins(self, name: str) -> Sequence[pb.Pin]:
        """The current one first."""
        return (await self._call(self._rpc.mounts.ListPins, pb.ListPinsRequest(name=name))).pins[:]

    async def verify(self, name: str, *, pin: str = "") -> pb.VerifyMountResponse:
        """Says whether a pin, by default the current one, can still be read in full."""
        request = pb.VerifyMountRequest(name=name, pin=pin)
        return await self._call(self._rpc.mounts.VerifyMount, request)

    async def diff(self, name: str, *, pin: str = "") -> AsyncGenerator[pb.Change]:
        """What has changed in the bucket since a pin, in the order of the keys."""
        request = pb.DiffMountRequest(name=name, pin=pin)
        async with aclosing(self._link.read(self._rpc.mounts.DiffMount, request)) as replies:
            async for reply in replies:
                for change in reply.changes:
                    yield change
