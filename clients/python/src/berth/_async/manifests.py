"""Manifests: all that a run started from."""

from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from berth._async.collection import AsyncCollection
from berth._async.sandbox import AsyncSandbox
from berth._async.workspace import Named, resolve
from berth._wire import Labels, id_of, or_fresh
from berth.proto.scheduler.v1 import sandbox_pb2
from berth.proto.snapshot.v1 import manifest_pb2 as pb


class AsyncReplay(NamedTuple):
    sandbox: AsyncSandbox
    """Until a `refresh`, its `info` has only the name."""
    differences: list[pb.Difference]
    """How its policy and runtime differ from the manifest's."""


class AsyncManifests(AsyncCollection):
    async def create(
        self,
        name: str | None = None,
        *,
        source: Named,
        model: str = "",
        settings: Mapping[str, str] | None = None,
        strict: bool = False,
        labels: Labels | None = None,
    ) -> pb.Manifest:
        """Records a sandbox, or a snapshot of one. `strict` refuses if anything is not pinned."""
        request = pb.CreateManifestRequest(
            manifest_id=name or "",
            manifest=pb.Manifest(model=model, settings=settings, labels=labels),
            source=await resolve(self._link, source, "sandboxes", "snapshots"),
            strict=strict,
        )
        method = self._rpc.manifests.CreateManifest
        return await self._link.make(method, request, lambda made: self.delete(made.name))

    async def replay(
        self, manifest: pb.Manifest | str, name: str | None = None, *, strict: bool = False
    ) -> AsyncReplay:
        """Makes a sandbox with a manifest's files and settings. `strict` refuses any difference."""
        request = pb.ReplayManifestRequest(
            manifest=await self.get(manifest) if isinstance(manifest, str) else manifest,
            sandbox_id=or_fresh(name, "replay"),
            strict=strict,
        )

        def handle(reply: pb.ReplayManifestResponse) -> AsyncSandbox:
            info = sandbox_pb2.Sandbox(name=id_of(reply.sandbox))
            sandbox = AsyncSandbox(self._berth, info, made_volume=True)
            sandbox.review = reply.review if reply.HasField("review") else None
            return sandbox

        method = self._rpc.manifests.ReplayManifest
        reply = await self._link.make(method, request, lambda made: handle(made)._discard())
        return AsyncReplay(handle(reply), reply.differences[:])

    async def get(self, name: str) -> pb.Manifest:
        return await self._call(self._rpc.manifests.GetManifest, pb.GetManifestRequest(name=name))

    def list(self, *, labels: Labels | None = None) -> AsyncIterator[pb.Manifest]:
        request = pb.ListManifestsRequest(labels=labels)
        method = self._rpc.manifests.ListManifests
        return self._link.pages(method, request, lambda page: page.manifests)

    async def delete(self, name: str) -> None:
        await self._call(self._rpc.manifests.DeleteManifest, pb.DeleteManifestRequest(name=name))
