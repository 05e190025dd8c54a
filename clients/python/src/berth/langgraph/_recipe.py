"""How a thread's first sandbox is made, and how its snapshots are taken."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypedDict

from berth import Berth, Sandbox
from berth._options import refuse_unknown
from berth._wire import Labels, RuntimeName, Seconds, invalid
from berth.types import SandboxMount


class SandboxSettings(TypedDict, total=False):
    """As `Berth.sandboxes.create` takes them. A branch's sandbox inherits them."""

    env: Mapping[str, str]
    policy: str
    mounts: Mapping[str, str] | Iterable[SandboxMount]
    cpus: float
    memory_bytes: int
    disk_bytes: int
    scratch_bytes: int
    max_processes: int
    runtime: RuntimeName
    host_labels: Labels
    idle_timeout: Seconds
    time_limit: Seconds


@dataclass(frozen=True)
class Recipe:
    image: str | None
    snapshot: str | None
    settings: SandboxSettings
    memory: bool
    durable: bool

    def __post_init__(self) -> None:
        refuse_unknown(self.settings, SandboxSettings)
        if bool(self.image) == bool(self.snapshot):
            raise invalid("image", "give either an image or a snapshot for threads to start from")
        if self.snapshot and self.settings:
            raise invalid(min(self.settings), "a fork of a snapshot has that snapshot's settings")

    def make(self, berth: Berth, name: str, labels: Labels, snapshot: str | None) -> Sandbox:
        """A sandbox with the files of `snapshot`, or with none those that a thread starts with."""
        if source := snapshot or self.snapshot:
            return berth.snapshots.named(source).fork(name, labels=labels)
        return berth.sandboxes.create(name, image=self.image or "", labels=labels, **self.settings)
