"""Images."""

import os
from collections.abc import AsyncIterator
from pathlib import Path

from berth._async import transfer
from berth._async.collection import AsyncCollection
from berth._async.transfer import AsyncSource, Content, Progress
from berth._wire import Labels, LocalPath, Seconds, identified
from berth.proto.snapshot.v1 import image_pb2 as pb


class AsyncImages(AsyncCollection):
    async def load(
        self,
        name: str,
        archive: LocalPath | Content,
        *,
        labels: Labels | None = None,
        progress: Progress | None = None,
    ) -> pb.Image:
        """Makes an image from a root tarball, a `docker save` archive or an OCI archive."""
        if isinstance(archive, str | os.PathLike):
            source = AsyncSource.file(Path(archive))
        else:
            source = AsyncSource.of(archive)
        header = identified(pb.ImportImageRequest(image_id=name, image=pb.Image(labels=labels)))
        method = self._link.upload_rpc.images.ImportImage
        return await transfer.upload(self._link, method, header, source, progress)

    async def pull(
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
        return await self._call(self._rpc.images.PullImage, request)

    async def get(self, name: str) -> pb.Image:
        return await self._call(self._rpc.images.GetImage, pb.GetImageRequest(name=name))

    async def wait(self, name: str, *, timeout: Seconds | None = None) -> pb.Image:
        """Waits until it is in the object store."""
        request = pb.WaitImageRequest(name=name)
        return await self._link.wait(self._rpc.images.WaitImage, request, timeout)

    def list(self, *, labels: Labels | None = None) -> AsyncIterator[pb.Image]:
        request = pb.ListImagesRequest(labels=labels)
        return self._link.pages(self._rpc.images.ListImages, request, lambda page: page.images)

    async def delete(self, name: str) -> None:
        """Sandboxes and snapshots that came from it stay whole."""
        await self._call(self._rpc.images.DeleteImage, pb.DeleteImageRequest(name=name))
