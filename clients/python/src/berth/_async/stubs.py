"""The generated stubs of every service that a tenant may call, on one channel."""

from berth._async.transport import Channel
from berth.proto.file.v1.file_pb2_grpc import FileServiceStub
from berth.proto.mount.v1.mount_pb2_grpc import MountServiceStub
from berth.proto.policy.v1.audit_pb2_grpc import AuditServiceStub
from berth.proto.policy.v1.effect_pb2_grpc import EffectServiceStub
from berth.proto.policy.v1.key_pb2_grpc import KeyServiceStub
from berth.proto.policy.v1.policy_pb2_grpc import PolicyServiceStub
from berth.proto.policy.v1.preview_pb2_grpc import PreviewServiceStub
from berth.proto.policy.v1.region_pb2_grpc import RegionServiceStub
from berth.proto.policy.v1.secret_pb2_grpc import SecretServiceStub
from berth.proto.policy.v1.tenant_pb2_grpc import TenantServiceStub
from berth.proto.policy.v1.workflow_pb2_grpc import WorkflowServiceStub
from berth.proto.port.v1.port_pb2_grpc import PortServiceStub
from berth.proto.process.v1.process_pb2_grpc import ProcessServiceStub
from berth.proto.scheduler.v1.sandbox_pb2_grpc import SandboxServiceStub
from berth.proto.scheduler.v1.usage_pb2_grpc import UsageServiceStub
from berth.proto.snapshot.v1.diff_pb2_grpc import DiffServiceStub
from berth.proto.snapshot.v1.image_pb2_grpc import ImageServiceStub
from berth.proto.snapshot.v1.lint_pb2_grpc import LintServiceStub
from berth.proto.snapshot.v1.manifest_pb2_grpc import ManifestServiceStub
from berth.proto.snapshot.v1.merge_pb2_grpc import MergeServiceStub
from berth.proto.snapshot.v1.snapshot_pb2_grpc import SnapshotServiceStub
from berth.proto.volume.v1.event_pb2_grpc import EventServiceStub
from berth.proto.volume.v1.session_pb2_grpc import SessionServiceStub
from berth.proto.volume.v1.volume_pb2_grpc import VolumeServiceStub


class AsyncStubs:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.audit = AuditServiceStub(channel)
        self.diffs = DiffServiceStub(channel)
        self.effects = EffectServiceStub(channel)
        self.events = EventServiceStub(channel)
        self.files = FileServiceStub(channel)
        self.images = ImageServiceStub(channel)
        self.keys = KeyServiceStub(channel)
        self.lints = LintServiceStub(channel)
        self.manifests = ManifestServiceStub(channel)
        self.merges = MergeServiceStub(channel)
        self.mounts = MountServiceStub(channel)
        self.policies = PolicyServiceStub(channel)
        self.ports = PortServiceStub(channel)
        self.previews = PreviewServiceStub(channel)
        self.processes = ProcessServiceStub(channel)
        self.regions = RegionServiceStub(channel)
        self.sandboxes = SandboxServiceStub(channel)
        self.secrets = SecretServiceStub(channel)
        self.sessions = SessionServiceStub(channel)
        self.snapshots = SnapshotServiceStub(channel)
        self.tenants = TenantServiceStub(channel)
        self.usage = UsageServiceStub(channel)
        self.volumes = VolumeServiceStub(channel)
        self.workflows = WorkflowServiceStub(channel)
