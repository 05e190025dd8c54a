"""Sessions: one stretch of work, from reading the handoff to writing the next."""

from contextlib import suppress

from berth._async.link import AsyncLink
from berth._async.scoped import AsyncScoped
from berth.errors import NoSession, NotFound
from berth.proto.policy.v1.policy_pb2 import Scope
from berth.proto.volume.v1 import session_pb2 as pb


class AsyncSession(AsyncScoped):
    """One session, whose calls are refused once another has taken over. `with` ends it."""

    def __init__(
        self, link: AsyncLink, sandbox: str, info: pb.Session, briefing: pb.Briefing | None = None
    ) -> None:
        self._link = link
        self._sandbox = sandbox
        self.info = info
        self.briefing = briefing or pb.Briefing()
        """What to know before changing anything. Empty unless this came from `begin`."""

    @property
    def handoff(self) -> str:
        """The briefing's handoff, as text."""
        return self.briefing.handoff.decode(errors="replace")

    async def ack(self, digest: str | None = None) -> None:
        """Opens /workspace, given that the handoff is still the briefing's, or has `digest`."""
        request = pb.AckSessionRequest(
            sandbox=self._sandbox,
            session_uid=self.info.uid,
            handoff_digest=digest or self.briefing.handoff_digest,
        )
        self.info = await self._link.call(self._link.rpc.sessions.AckSession, request)

    async def step(self, title: str, *, request_id: str = "") -> pb.Step:
        """Makes a git commit, a snapshot and an event: all or none."""
        request = pb.StepSessionRequest(
            sandbox=self._sandbox, session_uid=self.info.uid, title=title, request_id=request_id
        )
        return await self._link.call(self._link.rpc.sessions.StepSession, request)

    async def end(self) -> pb.EndSessionResponse:
        """Ends it, and reports what it leaves undocumented or uncommitted."""
        request = pb.EndSessionRequest(sandbox=self._sandbox, session_uid=self.info.uid)
        reply = await self._link.call(self._link.rpc.sessions.EndSession, request)
        self.info = reply.session
        return reply

    async def _discard(self) -> None:
        with suppress(NoSession, NotFound):
            await self.end()


class AsyncSessions:
    def __init__(self, link: AsyncLink, sandbox: str) -> None:
        self._link = link
        self._sandbox = sandbox

    async def begin(
        self,
        *,
        handoff: str = "",
        test_command: str = "",
        scope: Scope | None = None,
        take_over: bool = False,
    ) -> AsyncSession:
        """Makes /workspace read-only until the session's `ack`, and gives the briefing.

        The volume remembers `handoff`, a path that defaults to PROGRESS.md, and `test_command`.
        `scope` narrows the policy's, and `take_over` ends a session that is open.
        """
        request = pb.BeginSessionRequest(
            sandbox=self._sandbox,
            handoff=handoff,
            test_command=test_command,
            scope=scope,
            take_over=take_over,
        )
        briefing = await self._link.call(self._link.rpc.sessions.BeginSession, request)
        return AsyncSession(self._link, self._sandbox, briefing.session, briefing)

    async def latest(self) -> AsyncSession:
        request = pb.GetSessionRequest(sandbox=self._sandbox)
        info = await self._link.call(self._link.rpc.sessions.GetSession, request)
        return AsyncSession(self._link, self._sandbox, info)
