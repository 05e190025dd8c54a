"""Who may reach a tenant's things, and the record of it: keys, previews and the audit log."""

from collections.abc import AsyncIterator
from datetime import datetime

from berth._async.collection import AsyncCollection
from berth._async.watch import AsyncWatch, resuming
from berth._async.workspace import Named, name_of
from berth._wire import Labels, Seconds, duration, or_fresh, timestamp
from berth.proto.policy.v1 import audit_pb2, key_pb2, preview_pb2


class AsyncKeys(AsyncCollection):
    async def create(
        self,
        name: str | None = None,
        *,
        read_only: bool = False,
        sandbox: Named | None = None,
        expires: datetime | None = None,
        labels: Labels | None = None,
    ) -> key_pb2.CreateKeyResponse:
        """Makes a key, whose `token` cannot be read again. With `sandbox`, it reaches only that."""
        key = key_pb2.Key(
            read_only=read_only,
            sandbox=name_of(sandbox),
            expire_time=timestamp(expires),
            labels=labels,
        )
        request = key_pb2.CreateKeyRequest(key_id=or_fresh(name, "key"), key=key)
        method = self._rpc.keys.CreateKey
        return await self._link.make(method, request, lambda made: self.delete(made.key.name))

    async def get(self, name: str) -> key_pb2.Key:
        return await self._call(self._rpc.keys.GetKey, key_pb2.GetKeyRequest(name=name))

    def list(self, *, labels: Labels | None = None) -> AsyncIterator[key_pb2.Key]:
        request = key_pb2.ListKeysRequest(labels=labels)
        return self._link.pages(self._rpc.keys.ListKeys, request, lambda page: page.keys)

    async def delete(self, name: str) -> None:
        await self._call(self._rpc.keys.DeleteKey, key_pb2.DeleteKeyRequest(name=name))


class AsyncPreviews(AsyncCollection):
    async def create(
        self,
        name: str | None = None,
        *,
        sandbox: Named,
        port: int,
        ttl: Seconds | None = None,
        labels: Labels | None = None,
    ) -> preview_pb2.CreatePreviewResponse:
        """Makes a `url` at which a browser reaches a port. It cannot be read again."""
        preview = preview_pb2.Preview(
            sandbox=name_of(sandbox), port=port, ttl=duration(ttl), labels=labels
        )
        request = preview_pb2.CreatePreviewRequest(preview_id=name or "", preview=preview)
        method = self._rpc.previews.CreatePreview
        return await self._link.make(method, request, lambda made: self.delete(made.preview.name))

    async def get(self, name: str) -> preview_pb2.Preview:
        request = preview_pb2.GetPreviewRequest(name=name)
        return await self._call(self._rpc.previews.GetPreview, request)

    def list(self, *, labels: Labels | None = None) -> AsyncIterator[preview_pb2.Preview]:
        request = preview_pb2.ListPreviewsRequest(labels=labels)
        return self._link.pages(
            self._rpc.previews.ListPreviews, request, lambda page: page.previews
        )

    async def delete(self, name: str) -> None:
        request = preview_pb2.DeletePreviewRequest(name=name)
        await self._call(self._rpc.previews.DeletePreview, request)


class AsyncAudit(AsyncCollection):
    """What a sandbox was allowed and denied, or with no sandbox, what the tenant changed."""

    def list(self, sandbox: Named | None = None) -> AsyncIterator[audit_pb2.AuditEvent]:
        request = audit_pb2.ListAuditEventsRequest(sandbox=name_of(sandbox))
        return self._link.pages(self._rpc.audit.ListAuditEvents, request, lambda page: page.events)

    async def watch(
        self, sandbox: Named | None = None, *, cursor: str = ""
    ) -> AsyncWatch[audit_pb2.AuditEvent]:
        """What `list` gives, or what follows `cursor`, and then new events."""
        request = audit_pb2.WatchAuditEventsRequest(sandbox=name_of(sandbox), cursor=cursor)

        def take(event: audit_pb2.AuditEvent) -> audit_pb2.AuditEvent:
            request.cursor = event.cursor
            return event

        return await resuming(self._link, self._rpc.audit.WatchAuditEvents, request, take)
