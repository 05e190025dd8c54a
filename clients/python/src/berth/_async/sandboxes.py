"""Making and finding sandboxes."""

from collections.abc import AsyncIterator, Iterable, Mapping

from berth._async.collection import AsyncCollection
from berth._async.sandbox import AsyncForks, AsyncSandbox
from berth._async.watch import AsyncWatch, resuming
from berth._async.workspace import Named, name_of
from berth._options import ForkOptions, refuse_unknown
from berth._wire import Labels, RuntimeName, Seconds, duration, invalid, number, or_fresh
from berth.errors import NotConfigured
from berth.proto.common.v1.machine_pb2 import Resources, Runtime, SnapshotSchedule
from berth.proto.scheduler.v1 import sandbox_pb2 as pb


class AsyncSandboxes(AsyncCollection):
    async def create(
        self,
        name: str | None = None,
        *,
        image: str,
        volume: Named | None = None,
        env: Mapping[str, str] | None = None,
        labels: Labels | None = None,
        policy: str | None = None,
        mounts: Mapping[str, str] | Iterable[pb.SandboxMount] = (),
        cpus: float | None = None,
        memory_bytes: int | None = None,
        disk_bytes: int | None = None,
        scratch_bytes: int | None = None,
        max_processes: int | None = None,
        runtime: RuntimeName | None = None,
        host_labels: Labels | None = None,
        idle_timeout: Seconds | None = None,
        time_limit: Seconds | None = None,
        snapshot_schedule: SnapshotSchedule | None = None,
        request_id: str = "",
    ) -> AsyncSandbox:
        """Makes a sandbox and starts it. With no `volume` it gets a new one of the same name.

        `mounts` maps directories to the data mounts that they show. With no `policy`, nothing goes
        out. `idle_timeout` pauses it, and `time_limit` stops it.
        """
        if isinstance(mounts, Mapping):
            mounts = [pb.SandboxMount(path=path, mount=mount) for path, mount in mounts.items()]
        resources = Resources(
            cpus=cpus or 0,
            memory_bytes=memory_bytes or 0,
            disk_bytes=disk_bytes or 0,
            scratch_bytes=scratch_bytes or 0,
            max_processes=max_processes or 0,
        )
        sandbox = pb.Sandbox(
            image=image,
            volume=name_of(volume),
            env=env,
            labels=labels,
            policy=policy or "",
            mounts=mounts,
            resources=resources,
            runtime=number(Runtime, "runtime", runtime),
            host_labels=host_labels,
            idle_timeout=duration(idle_timeout),
            time_limit=duration(time_limit),
            snapshot_schedule=snapshot_schedule,
        )
        request = pb.CreateSandboxRequest(
            sandbox_id=or_fresh(name, "sandbox"), sandbox=sandbox, request_id=request_id
        )

        def handle(info: pb.Sandbox) -> AsyncSandbox:
            return AsyncSandbox(self._berth, info, made_volume=not sandbox.volume)

        method = self._rpc.sandboxes.CreateSandbox
        made = handle(await self._link.make(method, request, lambda it: handle(it)._discard()))
        await _check_bound(AsyncForks([made]), sandbox.policy, may_be_repeat=bool(request_id))
        return made

    async def _fork(
        self, source: str, name: str | None, count: int | None, options: ForkOptions
    ) -> AsyncSandbox | AsyncForks:
        refuse_unknown(options, ForkOptions)
        if count is not None and count < 1:
            raise invalid("count", "must be at least 1")
        request = pb.ForkSandboxRequest(
            source=source,
            sandbox_id=or_fresh(name, "fork"),
            count=count or 0,
            labels=options.get("labels"),
            memory=options.get("memory") is True,
            files_only=options.get("memory") is False,
            policy=options.get("policy", ""),
            without_mounts=options.get("without_mounts", False),
            edit=options.get("edit"),
            request_id=options.get("request_id", ""),
        )

        def handles(reply: pb.ForkSandboxResponse) -> AsyncForks:
            children = [AsyncSandbox(self._berth, it, made_volume=True) for it in reply.sandboxes]
            for child in children:
                child._note(reply)
            return AsyncForks(children)

        method = self._rpc.sandboxes.ForkSandbox
        forks = handles(await self._link.make(method, request, lambda it: handles(it)._discard()))
        await _check_bound(forks, request.policy, may_be_repeat=bool(options.get("request_id")))
        return forks[0] if count is None else forks

    async def get(self, name: str) -> AsyncSandbox:
        request = pb.GetSandboxRequest(name=name)
        return AsyncSandbox(self._berth, await self._call(self._rpc.sandboxes.GetSandbox, request))

    def named(self, name: str) -> AsyncSandbox:
        """A handle that costs no call. Until a `refresh`, its `info` has only the name."""
        return AsyncSandbox(self._berth, pb.Sandbox(name=name))

    def list(self, *, labels: Labels | None = None) -> AsyncIterator[AsyncSandbox]:
        return self._link.pages(
            self._rpc.sandboxes.ListSandboxes,
            pb.ListSandboxesRequest(labels=labels),
            lambda page: (AsyncSandbox(self._berth, info) for info in page.sandboxes),
        )

    async def delete(self, name: str, *, with_volume: bool = False) -> None:
        request = pb.DeleteSandboxRequest(name=name, with_volume=with_volume)
        await self._call(self._rpc.sandboxes.DeleteSandbox, request)

    async def watch(
        self, *, cursor: str = "", from_start: bool = False
    ) -> AsyncWatch[pb.SandboxEvent]:
        """What happens to the tenant's sandboxes, in order, with no gap or repeat.

        It begins now, after the event with `cursor`, or at the oldest that is kept. One event of
        KIND_CAUGHT_UP parts the past from the present.
        """
        request = pb.WatchSandboxesRequest(cursor=cursor, from_start=from_start)
        caught_up = False

        def take(event: pb.SandboxEvent) -> pb.SandboxEvent | None:
            nonlocal caught_up
            request.cursor, request.from_start = event.cursor, False
            if event.kind == event.KIND_CAUGHT_UP:
                # Each connection catches up, and the caller sees one stream.
                if caught_up:
                    return None
                caught_up = True
            return event

        method = self._rpc.sandboxes.WatchSandboxes
        return await resuming(self._link, method, request, take, greets=True)


async def _check_bound(made: AsyncForks, policy: str, *, may_be_repeat: bool) -> None:
    """A mesh of an earlier release ignores the field."""
    unbound = [sandbox.info.name for sandbox in made if not sandbox.info.policy]
    if not policy or not unbound:
        return
    if may_be_repeat:
        # That gives them as they are now: perhaps long in use, and with their policy taken off.
        cause = "this mesh's release has none, or it has been taken off"
        raise NotConfigured(f"{unbound[0]} has no policy: {cause}")
    await made._discard()
    raise NotConfigured("this mesh's release has no policies")
