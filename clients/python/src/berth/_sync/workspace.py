# Generated from _async/workspace.py by `make generate`. Do not edit.
"""What sandboxes, volumes and snapshots have in common: each holds a /workspace."""

from __future__ import annotations

import io
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

from berth import _local
from berth._results import Change, LintReport, MergeResult, change_of, finding_of, merge_result_of
from berth._sync.link import Link
from berth._wire import Labels, Word, encode, encode_all, id_of, invalid
from berth.errors import NotFound
from berth.proto.policy.v1.effect_pb2 import EditOptions
from berth.proto.scheduler.v1.sandbox_pb2 import GetSandboxRequest
from berth.proto.scheduler.v1.sandbox_pb2 import Sandbox as SandboxInfo
from berth.proto.snapshot.v1.diff_pb2 import DiffRequest, DiffResponse
from berth.proto.snapshot.v1.lint_pb2 import LintRequest, LintResponse
from berth.proto.snapshot.v1.merge_pb2 import MergeRequest
from berth.proto.snapshot.v1.snapshot_pb2 import GetSnapshotRequest
from berth.proto.snapshot.v1.snapshot_pb2 import Snapshot as SnapshotInfo
from berth.proto.volume.v1.volume_pb2 import GetVolumeRequest
from berth.proto.volume.v1.volume_pb2 import Volume as VolumeInfo

if TYPE_CHECKING:
    from berth._sync.client import Berth
    from berth._sync.snapshots import Snapshot

Info = TypeVar("Info", bound=SandboxInfo | VolumeInfo | SnapshotInfo)
Kind = Literal["sandboxes", "volumes", "snapshots"]


class Workspace(Generic[Info]):
    """A handle. Its properties cost no call: they read `info`, which `refresh` fetches again."""

    _kind: ClassVar[Kind]

    def __init__(self, berth: Berth, info: Info) -> None:
        self.berth = berth
        self.info = info
        # A name from the caller goes to the server as it is, so that a wrong one is refused.
        self.name = info.name if "/" in info.name and not info.uid else f"{self._kind}/{self.id}"
        """Its id with its collection, such as `sandboxes/work`."""
        self._link: Link = berth._link

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @property
    def id(self) -> str:
        return id_of(self.info.name)

    @property
    def uid(self) -> str:
        """Unlike its id, this is never used again."""
        return self.info.uid

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.info.labels)

    @property
    def created(self) -> datetime:
        return self.info.create_time.ToDatetime(UTC)

    def _diff(
        self,
        other: Named,
        paths: Word | Iterable[Word],
        exclude: Word | Iterable[Word],
        patch: bool,
    ) -> DiffRequest:
        request = DiffRequest(
            to=resolve(self._link, other, "sandboxes", "volumes", "snapshots"),
            patch=patch,
            paths=encode_all(paths),
            excluded_paths=encode_all(exclude),
        )
        setattr(request, "from", self.name)
        return request

    def diff(
        self,
        other: Named,
        *,
        patch: bool = False,
        paths: Word | Iterable[Word] = (),
        exclude: Word | Iterable[Word] = (),
    ) -> Generator[Change]:
        """The changes that lead from this workspace to `other`, each with its patch if asked."""
        request = self._diff(other, paths, exclude, patch)
        # A patch may go on in later replies, so a change is whole only when the next begins.
        change, pieces = None, list[bytes]()
        with closing(self._link.read(self._link.rpc.diffs.Diff, request)) as replies:
            for reply in replies:
                if reply.HasField("change"):
                    if change is not None:
                        yield change_of(change, b"".join(pieces))
                    change, pieces = reply.change, []
                pieces.append(reply.patch)
        if change is not None:
            yield change_of(change, b"".join(pieces))

    def patch(
        self,
        other: Named,
        *,
        paths: Word | Iterable[Word] = (),
        exclude: Word | Iterable[Word] = (),
    ) -> bytes:
        """All of `diff` as one patch, for `git apply`."""
        request, patch = self._diff(other, paths, exclude, patch=True), io.BytesIO()

        def take(reply: DiffResponse) -> None:
            patch.write(reply.patch)

        method = self._link.rpc.diffs.Diff
        self._link.read_whole(method, request, partial(_local.empty, patch), take)
        return patch.getvalue()

    def lint(self, *, handoff: Word = "", exclude: Word | Iterable[Word] = ()) -> LintReport:
        """Finds what would not survive a stop, a fork or a move."""
        request = LintRequest(
            name=self.name, handoff=encode(handoff), excluded_paths=encode_all(exclude)
        )
        replies: list[LintResponse] = []

        def take(reply: LintResponse) -> None:
            replies.append(reply)

        self._link.read_whole(self._link.rpc.lints.Lint, request, replies.clear, take)
        findings = [finding_of(reply.finding) for reply in replies if reply.HasField("finding")]
        return LintReport(findings, replies[-1].summary)


Named: TypeAlias = str | Workspace[Any]
"""A handle, a name such as `snapshots/clean`, or an id."""


class LiveWorkspace(Workspace[Info]):
    """One that can change: a sandbox or a volume."""

    def snapshot(
        self,
        name: str | None = None,
        *,
        memory: bool = False,
        durable: bool = False,
        labels: Labels | None = None,
        unless_same_as: Named | None = None,
        request_id: str = "",
    ) -> Snapshot:
        """Captures it at one instant. See `Snapshots.create`."""
        return self.berth.snapshots.create(
            name,
            source=self,
            memory=memory,
            durable=durable,
            labels=labels,
            unless_same_as=unless_same_as,
            request_id=request_id,
        )

    def merge(
        self,
        source: Named,
        *,
        dry_run: bool = False,
        base: Named | None = None,
        keep: Word | Iterable[Word] = (),
        take: Word | Iterable[Word] = (),
        edit: EditOptions | None = None,
        request_id: str = "",
    ) -> MergeResult:
        """Applies what `source` has changed since the common ancestor: all of it, or nothing.

        Conflicts raise `MergeConflict`, and a dry run lists them. The paths in `keep` stay as they
        are here, and in those of `take` the source wins any conflict.
        """
        request = MergeRequest(
            into=self.name,
            dry_run=dry_run,
            base=name_of(base),
            keep_paths=encode_all(keep),
            take_paths=encode_all(take),
            edit=edit,
            request_id=request_id,
        )
        origin = resolve(self._link, source, "sandboxes", "volumes", "snapshots")
        setattr(request, "from", origin)
        return merge_result_of(self._link.call(self._link.rpc.merges.Merge, request))


def name_of(named: Named | None) -> str:
    return named.name if isinstance(named, Workspace) else named or ""


def resolve(link: Link, named: Named, *kinds: Kind) -> str:
    """The name, with its collection, of something that could be of several kinds.

    Only a bare id costs calls. A sandbox wins over its own volume, and any other clash is an error.
    """
    name = name_of(named)
    if "/" in name:
        return name
    found, own_volume = [], False
    if "sandboxes" in kinds:
        with suppress(NotFound):
            sandbox = link.call(link.rpc.sandboxes.GetSandbox, GetSandboxRequest(name=name))
            found.append(f"sandboxes/{name}")
            own_volume = id_of(sandbox.volume) == name
    if "volumes" in kinds and not own_volume:
        with suppress(NotFound):
            link.call(link.rpc.volumes.GetVolume, GetVolumeRequest(name=name))
            found.append(f"volumes/{name}")
    if "snapshots" in kinds:
        with suppress(NotFound):
            link.call(link.rpc.snapshots.GetSnapshot, GetSnapshotRequest(name=name))
            found.append(f"snapshots/{name}")
    if not found:
        raise NotFound(f"{name!r} is none of your {' or '.join(kinds)}", {"resource": name})
    if len(found) > 1:
        raise invalid("name", f"{name!r} is ambiguous: say {' or '.join(found)}")
    return found[0]
