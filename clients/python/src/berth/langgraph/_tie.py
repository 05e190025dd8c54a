"""What ties a checkpoint to Berth, and the names of all that a thread owns there.

A thread id is any text, so only its digest reaches Berth. A name is that digest and a stamp from
the clock that orders checkpoint ids: it says who owns the thing, and what it came before.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base.id import uuid6

SANDBOX = "berth_sandbox"
SNAPSHOT = "berth_snapshot"
ORIGIN = "berth_origin"
ORIGIN_LABEL = "langgraph.origin"


@dataclass(frozen=True)
class Tie:
    """The workspace that goes with a checkpoint."""

    sandbox: str
    """The sandbox of the checkpoint's branch. It is made when a node first asks for it."""
    snapshot: str | None
    """Its files as of the checkpoint, or None if no node had used it by then."""
    origin: str
    """Names the thread that the history began in. A thread and its copies have the same."""

    @classmethod
    def of(cls, metadata: Mapping[str, Any] | None) -> Tie | None:
        """Reads a checkpoint's metadata. Gives None if no `BerthSaver` stored it."""
        if not metadata or ORIGIN not in metadata:
            return None
        return cls(metadata[SANDBOX], metadata[SNAPSHOT], metadata[ORIGIN])

    def as_metadata(self) -> dict[str, Any]:
        """The entries that `of` reads."""
        return {SANDBOX: self.sandbox, SNAPSHOT: self.snapshot, ORIGIN: self.origin}


def stamp(name: str) -> str:
    """Sorts a name, or a checkpoint id, by when it was made."""
    return name.replace("-", "")[-32:]


def recency(tie: Tie) -> str:
    """Sorts ties by when they were made."""
    return max(stamp(tie.sandbox), stamp(tie.snapshot or ""))


class Thread:
    """A LangGraph thread, as Berth knows it."""

    def __init__(self, app: str, thread_id: object) -> None:
        self.id = str(thread_id)
        self.key = hashlib.sha256(json.dumps([app, self.id]).encode()).hexdigest()[:24]
        self.labels = {"langgraph.thread": self.key}
        self._prefix = f"lg-{self.key}-"

    @property
    def config(self) -> RunnableConfig:
        """Selects its checkpoints in every namespace."""
        return {"configurable": {"thread_id": self.id}}

    def new_name(self) -> str:
        return self._prefix + uuid6().hex

    def branch(self, tie: Tie | None) -> Tie:
        """The same files, in a sandbox of their own."""
        if tie is None:
            return Tie(self.new_name(), None, self.key)
        return replace(tie, sandbox=self.new_name())

    def adopt(self, tie: Tie) -> Tie:
        """A copied checkpoint names its source's sandbox, which the copy must leave alone."""
        return tie if tie.sandbox.startswith(self._prefix) else self.branch(tie)
