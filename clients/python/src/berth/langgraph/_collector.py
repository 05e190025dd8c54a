"""Frees what no checkpoint needs any longer.

Checkpoints are deleted first, so a crash leaves snapshots with no checkpoint and never the reverse.
All that a thread makes has its label from the start, and so is found again whatever was stored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig

from berth import Berth
from berth.errors import NotFound
from berth.langgraph._store import Store
from berth.langgraph._task import namespace
from berth.langgraph._tie import ORIGIN, ORIGIN_LABEL, Thread, Tie, stamp
from berth.langgraph._writes import ties_in

_Deletion = Callable[[], object]


class Collector:
    """Each method makes one of the wrapped saver's deletions, and then frees what that left."""

    def __init__(self, berth: Berth, store: Store, app: str, *, has_copies: bool) -> None:
        """`has_copies` says that the store can copy a thread, so that two may share a snapshot."""
        self._berth = berth
        self._store = store
        self._app = app
        self._has_copies = has_copies

    def threads(self, thread_ids: Sequence[str], delete: _Deletion, *, whole: bool) -> None:
        """For a deletion of threads, or unless `whole`, of their older checkpoints."""
        threads = [Thread(self._app, thread_id) for thread_id in thread_ids]
        # What a copy has of its source has the source's label, so only its checkpoints lead there.
        had = {it: self._ties(it.config) if self._has_copies else set() for it in threads}
        delete()
        for thread, ties in had.items():
            self._free(thread, ties, whole=whole)

    def runs(self, run_ids: Sequence[str], delete: _Deletion) -> None:
        had: dict[str, set[Tie]] = {}
        for run_id in run_ids:
            for saved in self._store.list(None, filter={"run_id": run_id}):
                thread_id = saved.config["configurable"]["thread_id"]
                had.setdefault(thread_id, set()).update(ties_in(saved))
        delete()
        for thread_id, ties in had.items():
            self._free(Thread(self._app, thread_id), ties, whole=False)

    def _free(self, thread: Thread, had: set[Tie], *, whole: bool) -> None:
        kept: set[Tie] = set()
        latest = ""
        for saved in self._store.list(thread.config):
            kept.update(ties_in(saved))
            if not namespace(saved.config):
                latest = max(latest, stamp(saved.checkpoint["id"]))
        branches = {tie.sandbox for tie in kept}
        snapshots = list(self._berth.snapshots.list(labels=thread.labels))
        if self._has_copies:
            origins = {it.labels[ORIGIN_LABEL] for it in snapshots} | {tie.origin for tie in had}
            for origin in origins:
                kept |= self._ties(None, {ORIGIN: origin})

        def unused(own: Iterable[str], named: set[str], needed: set[str]) -> set[str]:
            # What is newer than every checkpoint may be the work of a step that is in progress.
            return {it for it in own if whole or it in named or stamp(it) < latest} - needed

        sandboxes = (it.id for it in self._berth.sandboxes.list(labels=thread.labels))
        for name in unused(sandboxes, {tie.sandbox for tie in had}, branches):
            with suppress(NotFound):
                self._berth.sandboxes.delete(name, with_volume=True)

        # A volume has no label, and outlives a sandbox that somebody else deleted.
        volumes = {it.info.volume.rpartition("/")[2] for it in snapshots}
        for name in unused(volumes, set(), branches):
            with suppress(NotFound):
                self._berth.volumes.delete(name)

        named = _snapshots(had)
        for name in unused({*named, *(it.id for it in snapshots)}, named, _snapshots(kept)):
            with suppress(NotFound):
                self._berth.snapshots.delete(name)

    def _ties(self, config: RunnableConfig | None, where: dict[str, Any] | None = None) -> set[Tie]:
        return {tie for saved in self._store.list(config, filter=where) for tie in ties_in(saved)}


def _snapshots(ties: Iterable[Tie]) -> set[str]:
    return {tie.snapshot for tie in ties if tie.snapshot}
