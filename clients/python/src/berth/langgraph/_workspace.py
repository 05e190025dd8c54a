"""A run's hold on the sandbox of its branch.

A label on the sandbox names the snapshot that has its files. Before anything may change them, the
label moves on to the name of a snapshot that is yet to be taken. So a sandbox is as a checkpoint
left it only if its label names that checkpoint's snapshot, however the last run ended. Then it
keeps its processes, and otherwise it is restored.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from berth import Berth, BerthError, Sandbox
from berth.errors import NotFound, SandboxNotRunning
from berth.langgraph._recipe import Recipe
from berth.langgraph._tie import ORIGIN_LABEL, Thread, Tie

_log = logging.getLogger("berth.langgraph")

_SAVED_IN = "langgraph.snapshot"
_UNUSED = "none"
_AT_REST = ("running", "paused", "stopped")


class Workspace:
    """One caller at a time. `tip` is always the latest tie of the run."""

    def __init__(self, berth: Berth, recipe: Recipe, thread: Thread) -> None:
        self._berth = berth
        self._recipe = recipe
        self._thread = thread
        self._sandbox: Sandbox | None = None
        self._next: str | None = None
        """The name of the next snapshot, while the sandbox may differ from the tip's."""

    def open(self, tip: Tie, *, writing: bool) -> Sandbox:
        """The sandbox, running, with the tip's files and the run's changes since."""
        sandbox = self._sandbox
        if sandbox is None or sandbox.id != tip.sandbox:
            self._sandbox = sandbox = self._put_back(self._find(tip), tip)
        recovery = sandbox.info.last_recovery
        if writing and not self._next:
            self._next = self._claim(sandbox)
        if sandbox.state != "running":
            sandbox.start()
        # Either call may tell of a lost host, since a sandbox at rest is recovered by its start.
        if sandbox.info.last_recovery != recovery and self._went_back(sandbox, tip):
            self.abandon()
            return self.open(tip, writing=writing)
        return sandbox

    def abandon(self) -> None:
        """Has the next `open` drop the changes that no snapshot has."""
        self._sandbox = self._next = None

    def revive(self, tip: Tie) -> None:
        """Like `open`, but makes no sandbox for a branch that has none."""
        if tip.snapshot and self._find(tip):
            self.open(tip, writing=False)

    def capture(self, tip: Tie, *, in_use: bool) -> Tie:
        """Returns the new tip. `in_use` says that some task is still changing the sandbox."""
        if not (self._sandbox and self._next):
            return tip
        # A call that fails may have taken the snapshot, so its name is not used again.
        name, self._next = self._next, self._thread.new_name()
        taken = self._sandbox.snapshot(
            name,
            memory=self._recipe.memory,
            durable=self._recipe.durable,
            labels={**self._thread.labels, ORIGIN_LABEL: tip.origin},
            unless_same_as=tip.snapshot,
        )
        if taken.id != name and not in_use:
            self._label(self._sandbox, taken.id)
        self._next = self._claim(self._sandbox) if in_use else None
        return replace(tip, snapshot=taken.id)

    def pause(self, tip: Tie) -> None:
        """A sandbox that cannot be paused runs on, and the question is still asked."""
        if self._sandbox is None and tip.snapshot is None:
            return
        sandbox = self._sandbox or self._berth.sandboxes.named(tip.sandbox)
        try:
            sandbox.pause(durable=self._recipe.durable)
        except (NotFound, SandboxNotRunning):
            pass
        except BerthError as error:
            _log.warning("cannot pause %s for an interrupt: %s", sandbox.name, error)

    def discard(self, snapshots: Iterable[str]) -> None:
        for name in snapshots:
            try:
                self._berth.snapshots.delete(name)
            except BerthError as error:
                _log.warning("%s stays until its thread is pruned or deleted: %s", name, error)

    def _find(self, tip: Tie) -> Sandbox | None:
        with suppress(NotFound):
            sandbox = self._berth.sandboxes.get(tip.sandbox)
            if sandbox.state not in _AT_REST:
                sandbox.wait()
            return sandbox
        return None

    def _put_back(self, found: Sandbox | None, tip: Tie) -> Sandbox:
        """The branch's sandbox, with the tip's files."""
        saved_in = tip.snapshot or _UNUSED
        if found and found.labels.get(_SAVED_IN) == saved_in and not self._went_back(found, tip):
            return found
        if found and tip.snapshot:
            self._claim(found)
            found.restore(tip.snapshot)
            self._label(found, saved_in)
            return found
        if found:
            found.delete(with_volume=True)
        else:
            # Whoever deleted the sandbox may have left its volume, whose name the new one needs.
            with suppress(NotFound):
                self._berth.volumes.delete(tip.sandbox)
        labels = {**self._thread.labels, _SAVED_IN: saved_in}
        return self._recipe.make(self._berth, tip.sandbox, labels, tip.snapshot)

    def _went_back(self, sandbox: Sandbox, tip: Tie) -> bool:
        """Whether the loss of a host since the tip's snapshot may have given it other files."""
        if not (tip.snapshot and sandbox.info.HasField("last_recovery")):
            return False
        taken = self._berth.snapshots.get(tip.snapshot).info.create_time.ToNanoseconds()
        recovery = sandbox.info.last_recovery
        paused_since = recovery.point.memory and taken <= recovery.point.time.ToNanoseconds()
        return taken < recovery.time.ToNanoseconds() and not paused_since

    def _claim(self, sandbox: Sandbox) -> str:
        name = self._thread.new_name()
        self._label(sandbox, name)
        return name

    def _label(self, sandbox: Sandbox, saved_in: str) -> None:
        sandbox.update(labels={**sandbox.labels, **self._thread.labels, _SAVED_IN: saved_in})
