"""One run of a graph: when its sandbox is captured, and what may be stored by then.

LangGraph stores checkpoints and writes in the background, or only at exit, so they can reach the
saver after the next step has begun. But every call says where in the run it comes from. The first
call from beyond a step, whichever that is, captures the step, and no node gets the sandbox before
that is done.

The *users* are the tasks whose changes no snapshot has yet. Their output is held back until one
does, so a failure or a crash loses their changes and their output together, and they all run again.
"""

from __future__ import annotations

import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from langgraph.checkpoint.serde.types import RESUME

from berth import Sandbox
from berth.langgraph._attempts import Attempts
from berth.langgraph._start import Start
from berth.langgraph._task import Position, Task, namespace, position
from berth.langgraph._tie import Thread, Tie
from berth.langgraph._workspace import Workspace
from berth.langgraph._writes import Outcome, Writes


@dataclass
class _User:
    task: Task
    outcome: Outcome | None = None


class _Mark(NamedTuple):
    """The workspace at a checkpoint, and at all of its graph's since the mark before."""

    checkpoint_id: str
    tie: Tie


class _Captured(NamedTuple):
    """The snapshot that has the changes of a task whose writes are still to come."""

    outermost_checkpoint_id: str
    tie: Tie
    group: int


class Run:
    """Safe to call from any thread. It calls Berth, and leaves all storing to its caller."""

    def __init__(self, thread: Thread, workspace: Workspace, start: Start, *, halted: bool) -> None:
        """`halted` says that the step it starts with has failed or was interrupted before."""
        self.thread = thread
        self._lock = threading.Lock()
        self._workspace = workspace
        self._start = start
        self._tip = start.resumed
        """The latest snapshot, which the users' changes are on top of."""
        self._begun = False
        """Whether it is known yet if this is a replay."""
        self._entered = False
        self._halted = halted
        self._interrupted = False
        self._attempts = Attempts()
        self._users: dict[str, _User] = {}
        self._held: list[Writes] = []
        self._released: set[Writes] = set()
        """Were held, and are not yet stored. LangGraph thinks they are, and so would not wait."""
        self._marks: defaultdict[str, list[_Mark]] = defaultdict(list)
        self._captured: dict[str, _Captured] = {}
        self._unnamed: set[str] = set()
        """Its snapshots that nothing which was stored, or is being stored, names."""

    def enter(self, task: Task, *, writing: bool, replay: bool) -> Sandbox:
        """Gives a node the sandbox, as the steps before it left it."""
        with self._lock:
            self._begin(replay=replay)
            self._advance(task.position)
            self._attempt(task, starts_over=True)
            sandbox = self._workspace.open(self._tip, writing=writing)
            self._users[task.id] = _User(task)
            self._attempts.used_by(task)
            self._entered, self._halted = True, False
            return sandbox

    def descend(self, task: Task, around: Position, *, starts_over: bool, replay: bool) -> None:
        """Notes that a task calls a subgraph, which `starts_over` unless it has a checkpoint."""
        with self._lock:
            self._begin(replay=replay)
            self._advance(around)
            self._attempt(task, starts_over=starts_over)

    def go_to(self, start: Start) -> None:
        """Follows a run that was pointed at a subgraph's checkpoint."""
        with self._lock:
            if not self._entered:
                same = start.resumed.sandbox == self._tip.sandbox
                self._tip = start.resumed if same else self.thread.branch(start.resumed)

    def report(self, writes: Writes) -> list[Writes]:
        """Takes a task's writes, and returns those that are to be stored now, in order."""
        with self._lock:
            outcome = writes.outcome
            if outcome is Outcome.INTERRUPTED:
                # A subgraph's interrupt is reported again by the task that it runs inside.
                self._interrupted |= not namespace(writes.config)
            elif RESUME in writes.channels:
                self._begin(replay=False)
                self._revive()
            if self._begun:
                self._advance(position(writes.config, writes.checkpoint_id))

            ended = [it for it in self._users.values() if writes.task_id in it.task.lineage]
            for user in ended:
                user.outcome = outcome
            if ended and outcome is Outcome.FINISHED:
                self._held.append(writes)
                due = []
            else:
                due = [writes if ended else self._with_capture(writes)]

            outcomes = {user.outcome for user in self._users.values()}
            if outcomes and outcomes <= {Outcome.FINISHED, Outcome.INTERRUPTED}:
                due = (self._capture({}) or [self._tied(writes.blank(), self._tip, 1)]) + due
                # LangGraph waits for this call if a checkpoint depends on the task's own writes.
                self._released -= {it for it in due if it.task_id == writes.task_id}
            if self._interrupted and None not in outcomes:
                self._workspace.pause(self._tip)
            return due

    def reach(self, at: Position, graph: str, *, replay: bool) -> tuple[Tie, list[Writes]]:
        """Returns a checkpoint's tie, and the writes that must be stored before it."""
        with self._lock:
            self._begin(replay=replay)
            self._revive()
            self._advance(at)
            marks = self._marks[graph]
            tie = marks[bisect_left(marks, at[graph], key=lambda it: it.checkpoint_id)].tie
            self._unnamed.discard(tie.snapshot or "")
            return tie, list(self._released)

    def stored_writes(self, writes: Writes) -> None:
        with self._lock:
            self._released.discard(writes)

    def stored_checkpoint(self, checkpoint_id: str, tie: Tie) -> None:
        """Forgets all that came before a checkpoint of the outermost graph."""
        with self._lock:
            for graph, marks in list(self._marks.items()):
                del marks[: bisect_left(marks, checkpoint_id, key=lambda it: it.checkpoint_id)]
                if not marks:
                    del self._marks[graph]
            self._captured = {
                task: it
                for task, it in self._captured.items()
                if it.outermost_checkpoint_id >= checkpoint_id
            }
            # A run that stores only at exit captures each step, since the next one may fail.
            passed = {name for name in self._unnamed if name < (tie.snapshot or "")}
            self._unnamed -= passed
        self._workspace.discard(passed)

    def _begin(self, *, replay: bool) -> None:
        """Loading a checkpoint looks the same for a resume and a replay. The next call differs."""
        if replay and not self._begun:
            self._tip = self._start.replayed
        self._begun = True

    def _revive(self) -> None:
        """Undoes a failure, or ends a pause, even if no node is going to ask for the sandbox."""
        if self._halted and not self._interrupted:
            self._workspace.revive(self._tip)
            self._halted = False

    def _attempt(self, task: Task, *, starts_over: bool) -> None:
        """Undoes a task's earlier attempts, unless that would take another's changes with it."""
        retry = self._attempts.is_retry(task)
        if any(task.id not in user.task.lineage for user in self._users.values()):
            return
        beginning = self._attempts.beginning(task, self._tip)
        if retry:
            self._tip = beginning if starts_over else self._tip
            self._users.clear()
            self._held.clear()
            self._captured.pop(task.id, None)
            self._workspace.abandon()

    def _advance(self, at: Position) -> None:
        """Captures the steps that ended before `at`, and marks what its checkpoints go with."""
        new = {
            graph: checkpoint_id
            for graph, checkpoint_id in at.items()
            if not (marks := self._marks.get(graph)) or marks[-1].checkpoint_id < checkpoint_id
        }
        if new and any(user.task.is_before(new) for user in self._users.values()):
            self._capture(new)
        for graph, checkpoint_id in new.items():
            self._marks[graph].append(_Mark(checkpoint_id, self._tip))

    def _capture(self, at: Position) -> list[Writes]:
        """Takes a snapshot, and releases the writes that were waiting for one."""
        done = [
            user
            for user in self._users.values()
            if user.outcome in (Outcome.FINISHED, Outcome.INTERRUPTED) or user.task.is_before(at)
        ]
        tie = self._workspace.capture(self._tip, in_use=len(done) < len(self._users))
        if tie.snapshot and tie != self._tip:
            self._unnamed.add(tie.snapshot)
        self._tip = tie

        groups = Counter(writes.checkpoint_id for writes in self._held)
        groups.update(user.task.checkpoint_id for user in done if user.outcome is None)
        for user in done:
            task = self._users.pop(user.task.id).task
            for task_id in task.lineage:
                group = groups[task.checkpoint_id] if task_id == task.id else 1
                self._captured[task_id] = _Captured(task.position[""], tie, group)

        released = [self._tied(it, tie, groups[it.checkpoint_id]) for it in self._held]
        self._held.clear()
        self._released.update(released)
        return released

    def _with_capture(self, writes: Writes) -> Writes:
        captured = self._captured.get(writes.task_id)
        if captured is None or not writes.can_carry_tie:
            return writes
        return self._tied(writes, captured.tie, captured.group)

    def _tied(self, writes: Writes, tie: Tie, group: int) -> Writes:
        self._unnamed.discard(tie.snapshot or "")
        return writes.carrying(tie, group)
