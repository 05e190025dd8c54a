# Generated from _async/images.py by `make generate`. Do not edit.
"""Images."""

import os
from collections.abc import Iterator
from pathlib import Path

from berth._sync import transfer
from berth._sync.collection import Collection
from berth._sync.transfer import Content, Progress, Source
from berth._wire import Labels, LocalPath, Seconds, identified
from berth.proto.snapshot.v1 import image_pb2 as pb


class Images(Collection):
    def load(
        self,
        name: str,
        archive: LocalPath | Content,
        *,
        labels: Labels | None = None,
        progress: Progress | None = None,
    ) -> pb.Image:
        """Makes an image from a root tarball, a `docker save` archive or an OCI archive."""
        if isinstance(archive, str | os.PathLike):
            source = Source.file(Path(archive))
        else:
            source = Source.of(archive)
        header = identified(pb.ImportImageRequest(image_id=name, image=pb.Image(labels=labels)))
        method = self._link.upload_rpc.images.ImportImage
        return transfer.upload(self._link, method, header, source, progress)

    def pull(
        self,
        name: str,
        reference: str,
        *,
        username: str = "",
        password: str = "",
        labels: Labels | None = None,
    ) -> pb.Image:
        """Makes an image from a registry. `reference` is as `docker pull` takes it."""
        source = pb.RegistrySource(reference=reference, username=username, password=password)
        request = pb.PullImageRequest(image_id=name, image=pb.Image(labels=labels), source=source)
        return self._call(self._rpc.images.PullImage, request)

    def get(self, name: str) -> pb.Image:
        return self._call(self._rpc.images.GetImage, pb.GetImageRequest(name=name))

    def wait(self, name: str, *, timeout: Seconds | None = None) -> pb.Image:
        """Waits until it is in the object store."""
        request = pb.WaitImageRequest(name=name)
        return self._link.wait(self._rpc.images.WaitImage, request, timeout)

    def list(self, *, labels: Labels | None = None) -> Iterator[pb.Image]:
        request = pb.ListImagesRequest(labels=labels)
        return self._link.pages(self._rpc.images.ListImages, request, lambda page: page.images)

    def delete(self, name: str) -> None:
        """Sandboxes and snapshots that came from it stay whole."""
        self._call(self._rpc.images.DeleteImage, pb.DeleteImageRequest(name=name))
