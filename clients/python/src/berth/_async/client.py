"""The client."""

from datetime import datetime
from typing import Literal, Self

from berth._async.access import AsyncAudit, AsyncKeys, AsyncPreviews
from berth._async.effects import AsyncEffects
from berth._async.images import AsyncImages
from berth._async.link import AsyncLink
from berth._async.manifests import AsyncManifests
from berth._async.mounts import AsyncMounts
from berth._async.policies import AsyncPolicies, AsyncSecrets
from berth._async.sandboxes import AsyncSandboxes
from berth._async.snapshots import AsyncSnapshots
from berth._async.volumes import AsyncVolumes
from berth._settings import Settings
from berth._wire import LocalPath, Seconds, number, seconds, timestamp
from berth.proto.policy.v1.region_pb2 import ListRegionsRequest, Region
from berth.proto.policy.v1.tenant_pb2 import GetTenantRequest, Tenant
from berth.proto.scheduler.v1 import usage_pb2


class AsyncBerth:
    """One tenant's connection to a gateway. The first call connects. Close it, or use `with`.

    `endpoint`, `token` and `ca_file` default to BERTH_ENDPOINT, BERTH_TOKEN and BERTH_CA_FILE. A
    call that fails in passing is retried for `retry_for` seconds, and takes effect once.
    `traceparent` makes all calls part of a W3C trace.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        token: str | None = None,
        *,
        ca_file: LocalPath | None = None,
        retry_for: Seconds = 20,
        traceparent: str | None = None,
    ) -> None:
        settings = Settings.find(endpoint, token, ca_file, seconds(retry_for), traceparent)
        self._link = AsyncLink(settings)
        self.audit = AsyncAudit(self)
        self.effects = AsyncEffects(self)
        self.images = AsyncImages(self)
        self.keys = AsyncKeys(self)
        self.manifests = AsyncManifests(self)
        self.mounts = AsyncMounts(self)
        self.policies = AsyncPolicies(self)
        self.previews = AsyncPreviews(self)
        self.sandboxes = AsyncSandboxes(self)
        self.secrets = AsyncSecrets(self)
        self.snapshots = AsyncSnapshots(self)
        self.volumes = AsyncVolumes(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.endpoint}>"

    @property
    def endpoint(self) -> str:
        return self._link.settings.endpoint

    async def tenant(self) -> Tenant:
        """The tenant that the token belongs to, with its limits."""
        return await self._link.call(self._link.rpc.tenants.GetTenant, GetTenantRequest())

    async def regions(self, *, backlogs: bool = False) -> list[Region]:
        """The tenant's regions, this one first, and if asked what each has yet to be sent."""
        request = ListRegionsRequest(backlogs=backlogs)
        return list((await self._link.call(self._link.rpc.regions.ListRegions, request)).regions)

    async def usage(
        self,
        *,
        start: datetime | None = None,
        end: datetime | None = None,
        period: Literal["hour", "day", "month"] | None = None,
        label: str = "",
    ) -> list[usage_pb2.Usage]:
        """What has been used, by default this month: a sum for each period and value of a label."""
        request = usage_pb2.GetUsageRequest(
            start_time=timestamp(start),
            end_time=timestamp(end),
            period=number(usage_pb2.GetUsageRequest.Period, "period", period),
            label=label,
        )
        return list((await self._link.call(self._link.rpc.usage.GetUsage, request)).usage)

    async def meters(self) -> usage_pb2.ReadMetersResponse:
        """What the running sandboxes use now."""
        return await self._link.call(self._link.rpc.usage.ReadMeters, usage_pb2.ReadMetersRequest())

    async def aclose(self) -> None:
        """Cleans up after calls and `with` blocks that are still open, and disconnects."""
        await self._link.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
