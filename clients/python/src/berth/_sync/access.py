# Generated from _async/access.py by `make generate`. Do not edit.
"""Who may reach a tenant's things, and the record of it: keys, previews and the audit log."""

from collections.abc import Iterator
from datetime import datetime

from berth._sync.collection import Collection
from berth._sync.watch import Watch, resuming
from berth._sync.workspace import Named, name_of
from berth._wire import Labels, Seconds, duration, or_fresh, timestamp
from berth.proto.policy.v1 import audit_pb2, key_pb2, preview_pb2


class Keys(Collection):
    def create(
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
        return self._link.make(method, request, lambda made: self.delete(made.key.name))

    def get(self, name: str) -> key_pb2.Key:
        return self._call(self._rpc.keys.GetKey, key_pb2.GetKeyRequest(name=name))

    def list(self, *, labels: Labels | None = None) -> Iterator[key_pb2.Key]:
        request = key_pb2.ListKeysRequest(labels=labels)
        return self._link.pages(self._rpc.keys.ListKeys, request, lambda page: page.keys)

    def delete(self, name: str) -> None:
        self._call(self._rpc.keys.DeleteKey, key_pb2.DeleteKeyRequest(name=name))


class Previews(Collection):
    def create(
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
        return self._link.make(method, request, lambda made: self.delete(made.preview.name))

    def get(self, name: str) -> preview_pb2.Preview:
        request = preview_pb2.GetPreviewRequest(name=name)
        return self._call(self._rpc.previews.GetPreview, request)

    def list(self, *, labels: Labels | None = None) -> Iterator[preview_pb2.Preview]:
        request = preview_pb2.ListPreviewsRequest(labels=labels)
        return self._link.pages(
            self._rpc.previews.ListPreviews, request, lambda page: page.previews
        )

    def delete(self, name: str) -> None:
        request = preview_pb2.DeletePreviewRequest(name=name)
        self._call(self._rpc.previews.DeletePreview, request)


class Audit(Collection):
    """What a sandbox was allowed and denied, or with no sandbox, what the tenant changed."""

    def list(self, sandbox: Named | None = None) -> Iterator[audit_pb2.AuditEvent]:
        request = audit_pb2.ListAuditEventsRequest(sandbox=name_of(sandbox))
        return self._link.pages(self._rpc.audit.ListAuditEvents, request, lambda page: page.events)

    def watch(
        self, sandbox: Named | None = None, *, cursor: str = ""
    ) -> Watch[audit_pb2.AuditEvent]:
        """What `list` gives, or what follows `cursor`, and then new events."""
        request = audit_pb2.WatchAuditEventsRequest(sandbox=name_of(sandbox), cursor=cursor)

        def take(event: audit_pb2.AuditEvent) -> audit_pb2.AuditEvent:
            request.cursor = event.cursor
            return event

        return resuming(self._link, self._rpc.audit.WatchAuditEvents, request, take)
