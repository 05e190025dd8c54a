# Generated from _async/client.py by `make generate`. Do not edit.
"""The client."""

from datetime import datetime
from typing import Literal, Self

from berth._settings import Settings
from berth._sync.access import Audit, Keys, Previews
from berth._sync.effects import Effects
from berth._sync.images import Images
from berth._sync.link import Link
from berth._sync.manifests import Manifests
from berth._sync.mounts import Mounts
from berth._sync.policies import Policies, Secrets
from berth._sync.sandboxes import Sandboxes
from berth._sync.snapshots import Snapshots
from berth._sync.volumes import Volumes
from berth._wire import LocalPath, Seconds, number, seconds, timestamp
from berth.proto.policy.v1.region_pb2 import ListRegionsRequest, Region
from berth.proto.policy.v1.tenant_pb2 import GetTenantRequest, Tenant
from berth.proto.scheduler.v1 import usage_pb2


class Berth:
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
        self._link = Link(settings)
        self.audit = Audit(self)
        self.effects = Effects(self)
        self.images = Images(self)
        self.keys = Keys(self)
        self.manifests = Manifests(self)
        self.mounts = Mounts(self)
        self.policies = Policies(self)
        self.previews = Previews(self)
        self.sandboxes = Sandboxes(self)
        self.secrets = Secrets(self)
        self.snapshots = Snapshots(self)
        self.volumes = Volumes(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.endpoint}>"

    @property
    def endpoint(self) -> str:
        return self._link.settings.endpoint

    def tenant(self) -> Tenant:
        """The tenant that the token belongs to, with its limits."""
        return self._link.call(self._link.rpc.tenants.GetTenant, GetTenantRequest())

    def regions(self, *, backlogs: bool = False) -> list[Region]:
        """The tenant's regions, this one first, and if asked what each has yet to be sent."""
        request = ListRegionsRequest(backlogs=backlogs)
        return list((self._link.call(self._link.rpc.regions.ListRegions, request)).regions)

    def usage(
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
        return list((self._link.call(self._link.rpc.usage.GetUsage, request)).usage)

    def meters(self) -> usage_pb2.ReadMetersResponse:
        """What the running sandboxes use now."""
        return self._link.call(self._link.rpc.usage.ReadMeters, usage_pb2.ReadMetersRequest())

    def close(self) -> None:
        """Cleans up after calls and `with` blocks that are still open, and disconnects."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
