# Generated from _async/events.py by `make generate`. Do not edit.
"""The log of a volume."""

from collections.abc import Iterator

from berth._sync.link import Link
from berth._sync.watch import Watch, resuming
from berth.proto.volume.v1 import event_pb2 as pb


class Events:
    """What has happened to a volume. The log only grows, and is hash-chained."""

    def __init__(self, link: Link, volume: str) -> None:
        self._link = link
        self._volume = volume

    def list(self, *, last: int | None = None) -> Iterator[pb.Event]:
        """All of them or the `last` few, oldest first."""
        request = pb.ListEventsRequest(volume=self._volume, last=last or 0)
        return self._link.pages(self._link.rpc.events.ListEvents, request, lambda page: page.events)

    def watch(self, *, last: int | None = None, after: int = 0) -> Watch[pb.Event]:
        """What `list` gives, or what follows the sequence number `after`, and then new events."""
        request = pb.WatchEventsRequest(volume=self._volume, last=last or 0, after=after)

        def take(event: pb.Event) -> pb.Event:
            request.after = event.sequence
            return event

        return resuming(self._link, self._link.rpc.events.WatchEvents, request, take)

    def note(self, text: str) -> pb.Event:
        request = pb.AddNoteRequest(volume=self._volume, text=text)
        return self._link.call(self._link.rpc.events.AddNote, request)

    def verify(self, hash: str = "") -> pb.VerifyEventsResponse:
        """Raises `DataDamaged` if the log was edited, or lacks a `hash` from an earlier check."""
        request = pb.VerifyEventsRequest(volume=self._volume, hash=hash)
        return self._link.call(self._link.rpc.events.VerifyEvents, request)
