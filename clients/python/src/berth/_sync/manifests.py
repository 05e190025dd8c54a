# Generated from _async/manifests.py by `make generate`. Do not edit.
"""Manifests: all that a run started from."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from berth._sync.collection import Collection
from berth._sync.sandbox import Sandbox
from berth._sync.workspace import Named, resolve
from berth._wire import Labels, id_of, or_fresh
from berth.proto.scheduler.v1 import sandbox_pb2
from berth.proto.snapshot.v1 import manifest_pb2 as pb


class Replay(NamedTuple):
    sandbox: Sandbox
    """Until a `refresh`, its `info` has only the name."""
    differences: list[pb.Difference]
    """How its policy and runtime differ from the manifest's."""


class Manifests(Collection):
    def create(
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
            source=resolve(self._link, source, "sandboxes", "snapshots"),
            strict=strict,
        )
        method = self._rpc.manifests.CreateManifest
        return self._link.make(method, request, lambda made: self.delete(made.name))

    def replay(
        self, manifest: pb.Manifest | str, name: str | None = None, *, strict: bool = False
    ) -> Replay:
        """Makes a sandbox with a manifest's files and settings. `strict` refuses any difference."""
        request = pb.ReplayManifestRequest(
            manifest=self.get(manifest) if isinstance(manifest, str) else manifest,
            sandbox_id=or_fresh(name, "replay"),
            strict=strict,
        )

        def handle(reply: pb.ReplayManifestResponse) -> Sandbox:
            info = sandbox_pb2.Sandbox(name=id_of(reply.sandbox))
            sandbox = Sandbox(self._berth, info, made_volume=True)
            sandbox.review = reply.review if reply.HasField("review") else None
            return sandbox

        method = self._rpc.manifests.ReplayManifest
        reply = self._link.make(method, request, lambda made: handle(made)._discard())
        return Replay(handle(reply), reply.differences[:])

    def get(self, name: str) -> pb.Manifest:
        return self._call(self._rpc.manifests.GetManifest, pb.GetManifestRequest(name=name))

    def list(self, *, labels: Labels | None = None) -> Iterator[pb.Manifest]:
        request = pb.ListManifestsRequest(labels=labels)
        method = self._rpc.manifests.ListManifests
        return self._link.pages(method, request, lambda page: page.manifests)

    def delete(self, name: str) -> None:
        self._call(self._rpc.manifests.DeleteManifest, pb.DeleteManifestRequest(name=name))
