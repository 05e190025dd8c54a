"""A task's writes, and the tie that is stored among them.

LangGraph does not run a task again once its output is stored, even if its step never ends. So the
output of a task that used the sandbox is stored in one call with a tie to a snapshot that has its
changes. Tasks that share a snapshot are a group, which counts only if all of it was stored.
"""

from __future__ import annotations

import uuid
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT

from berth.langgraph._tie import SNAPSHOT, Tie

_CHANNEL = "__berth__"
_GROUP = "group"
_NOT_OUTPUT = {*WRITES_IDX_MAP, "__error_source_node__"}


class Outcome(Enum):
    FINISHED = auto()
    INTERRUPTED = auto()
    FAILED = auto()


@dataclass(frozen=True, eq=False)
class Writes:
    """The arguments of one `put_writes`."""

    config: RunnableConfig
    values: list[tuple[str, Any]]
    task_id: str
    task_path: str

    @property
    def checkpoint_id(self) -> str:
        return str(self.config["configurable"]["checkpoint_id"])

    @property
    def channels(self) -> set[str]:
        return {channel for channel, _ in self.values}

    @property
    def outcome(self) -> Outcome:
        """As LangGraph reads it on a resume: any output means finished, even beside an error."""
        if self.channels - _NOT_OUTPUT:
            return Outcome.FINISHED
        return Outcome.INTERRUPTED if INTERRUPT in self.channels else Outcome.FAILED

    @property
    def can_carry_tie(self) -> bool:
        """Errors, questions and answers replace earlier ones only in a call with nothing else."""
        return not self.channels <= WRITES_IDX_MAP.keys()

    def carrying(self, tie: Tie, group: int) -> Writes:
        record = (_CHANNEL, {**tie.as_metadata(), _GROUP: group})
        return replace(self, values=[*self.values, record])

    def blank(self) -> Writes:
        """No task's writes, on the same checkpoint, to carry a tie that these cannot."""
        return Writes(self.config, [], str(uuid.uuid4()), "")


def without_ties(saved: CheckpointTuple) -> CheckpointTuple:
    """What LangGraph is shown: no ties, and nothing of a group that a crash cut short."""
    if not saved.pending_writes:
        return saved
    cut = {task for task, _, whole in _records(saved) if not whole}
    shown = [it for it in saved.pending_writes if it[1] != _CHANNEL and it[0] not in cut]
    return saved._replace(pending_writes=shown)


def ties_in(saved: CheckpointTuple) -> list[Tie]:
    """The checkpoint's own tie, and those of the tasks that ran from it."""
    ties = [Tie.of(saved.metadata), *(tie for _, tie, whole in _records(saved) if whole)]
    return [tie for tie in ties if tie]


def _records(saved: CheckpointTuple) -> list[tuple[str, Tie | None, bool]]:
    """Each task that has a tie, that tie, and whether its group is whole."""
    found = [(task, it) for task, channel, it in saved.pending_writes or () if channel == _CHANNEL]
    sizes = Counter(it[SNAPSHOT] for _, it in found)
    return [(task, Tie.of(it), sizes[it[SNAPSHOT]] >= it[_GROUP]) for task, it in found]
