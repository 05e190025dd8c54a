"""The messages of the API that the SDK takes and gives as they are. `berth.proto` has them all."""

from berth.proto.common.v1.machine_pb2 import Resources, SnapshotSchedule
from berth.proto.mount.v1.mount_pb2 import Mount, Pin, Probe
from berth.proto.policy.v1.audit_pb2 import AuditEvent
from berth.proto.policy.v1.effect_pb2 import EditOptions, EditReview, Effect
from berth.proto.policy.v1.key_pb2 import Key
from berth.proto.policy.v1.policy_pb2 import EffectRule, EgressRule, Injection, Policy, Scope
from berth.proto.policy.v1.preview_pb2 import Preview
from berth.proto.policy.v1.region_pb2 import Region
from berth.proto.policy.v1.secret_pb2 import Secret
from berth.proto.policy.v1.tenant_pb2 import Tenant
from berth.proto.policy.v1.workflow_pb2 import Workflow
from berth.proto.scheduler.v1.sandbox_pb2 import Carried, Part, SandboxEvent, SandboxMount
from berth.proto.scheduler.v1.usage_pb2 import Meter, Usage
from berth.proto.snapshot.v1.image_pb2 import Image
from berth.proto.snapshot.v1.manifest_pb2 import Difference, Manifest
from berth.proto.volume.v1.event_pb2 import Event
from berth.proto.volume.v1.session_pb2 import Briefing, Step
from berth.proto.volume.v1.volume_pb2 import Promotion

__all__ = [
    "AuditEvent",
    "Briefing",
    "Carried",
    "Difference",
    "EditOptions",
    "EditReview",
    "Effect",
    "EffectRule",
    "EgressRule",
    "Event",
    "Image",
    "Injection",
    "Key",
    "Manifest",
    "Meter",
    "Mount",
    "Part",
    "Pin",
    "Policy",
    "Preview",
    "Probe",
    "Promotion",
    "Region",
    "Resources",
    "SandboxEvent",
    "SandboxMount",
    "Scope",
    "Secret",
    "SnapshotSchedule",
    "Step",
    "Tenant",
    "Usage",
    "Workflow",
]
