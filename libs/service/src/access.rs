//! The authorization table: every method, who may call it, and where the gateway sends it.
//! A method that is not here is refused on every port.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use crate::{Caller, Member};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Health and reflection, which tell nothing about any tenant.
    Anyone,
    Tenant,
    Admin,
    TenantOrAdmin,
    Region,
    Joining,
    Mesh,
}

impl Access {
    pub fn admits(self, caller: &Caller) -> bool {
        matches!(
            (self, caller),
            (Self::Anyone, _)
                | (Self::Tenant | Self::TenantOrAdmin, Caller::Tenant(_))
                | (Self::Admin | Self::TenantOrAdmin, Caller::Admin)
                | (Self::Region, Caller::Region)
                | (Self::Joining, Caller::Joining)
                | (Self::Mesh, Caller::Mesh)
        )
    }
}

/// Where the gateway sends a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Policy,
    Scheduler,
    Volume,
    Snapshot,
    DataMount,
    /// The host that runs the sandbox named in the request's first field.
    Sandbox,
}

#[derive(Debug)]
pub struct Method {
    /// Such as `/berth.volume.v1.VolumeService/GetVolume`.
    pub path: String,
    pub access: Access,
    /// `None` for what the gateway does not forward.
    pub route: Option<Route>,
    /// It changes nothing and runs nothing, so a read-only key may call it.
    pub reads_only: bool,
    /// A key that is bound to a sandbox may call it, for that sandbox.
    pub for_one_sandbox: bool,
}

impl Method {
    pub fn find(path: &str) -> Option<&'static Self> {
        METHODS.get(path)
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        METHODS.values()
    }

    /// Whether the holder of a certificate may make this call, for itself or for the caller that
    /// `access` asks for.
    pub fn is_open_to(&self, member: &Member) -> bool {
        let name = self.path.rsplit('/').next().unwrap_or_default();
        match (self.access, member) {
            (Access::Anyone, _) => true,
            (Access::Mesh, Member::Host(_)) => HOSTS_ALONE.contains(&name) || HOSTS.contains(&name),
            (Access::Mesh, Member::Gateway) => GATEWAY.contains(&name),
            (Access::Mesh, _) if name == "UnlockMount" => *member == Member::DataMount,
            (Access::Mesh, _) if name == "ShareFilesKey" => *member == Member::Policy,
            (Access::Mesh, _) => !HOSTS_ALONE.contains(&name),
            (_, Member::Gateway) => true,
            (_, Member::Policy) => SWEEPS.contains(&name),
            // For a session's step, and to hand a volume over to another region.
            (_, Member::Volume) => matches!(name, "CreateSnapshot" | "StopSandbox"),
            _ => false,
        }
    }

    /// How long a call to `path` may take until its first response, whatever its deadline.
    pub fn longest(path: &str) -> Duration {
        let name = path.rsplit('/').next().unwrap_or_default();
        if TRANSFERS.contains(&name) { TRANSFER } else { USUAL }
    }

    /// Whether a call to `path` changes nothing and may last long, and so is best cut off.
    pub(crate) fn only_waits(path: &str) -> bool {
        WAITS.contains(&path.rsplit('/').next().unwrap_or_default())
    }

    /// The method's name, if a call to `path` is a step of some operation.
    pub(crate) fn step(path: &str) -> Option<&str> {
        let name = path.strip_prefix("/berth.mesh.")?.rsplit('/').next()?;
        (!ROUTINE.contains(&name)).then_some(name)
    }

    /// The service's full name.
    pub fn service(&self) -> &str {
        self.path.split('/').nth(1).unwrap_or_default()
    }
}

const USUAL: Duration = Duration::from_secs(5 * 60);
const TRANSFER: Duration = Duration::from_secs(24 * 60 * 60);

/// Methods that answer only after a transfer of any size.
#[rustfmt::skip]
const TRANSFERS: &[&str] = &[
    "ImportImage", "PullImage", "UnpackImage", "WriteFile", "WriteInput", "WriteTree",
    "CreateSnapshot", "TakePoint", "LocateFiles", "AdoptVolume", "RelocateVolume", "FlushHost",
    "DrainVolumes", "DrainHost", "CollectGarbage", "Scrub", "RewrapKeys", "DestroyTenant",
    "StopSandbox", "PauseSandbox", "CreateMount", "RepinMount", "VerifyMount", "DiffMount",
    "Diff", "Lint", "Merge", "ApplyMerge", "CreateManifest", "ReplayManifest", "InspectHandoff",
    "BeginSession", "AckSession", "StepSession", "EndSession", "RunErrand", "RunCommand",
    "VerifyEvents", "PromoteVolume", "HandOverVolume", "SendHead", "SettleMerges",
    "RecoverRegion",
    "RecoverRecords", "MarkRestored", "Resend", "Repost",
];

#[rustfmt::skip]
const WAITS: &[&str] = &[
    "WaitImage", "WaitSandbox", "WaitSnapshot", "WaitVolume", "WatchSandboxes", "WatchGrant",
    "WatchAuditEvents", "WatchEvents", "FollowEvents",
];

#[rustfmt::skip]
const ROUTINE: &[&str] = &[
    "Authenticate", "LocateHost", "RenewLease", "ReportHost", "ResolvePreview", "WatchGrant",
    "RecordAudit", "DescribeBinding", "RenewMount", "UnlockMount", "RecordCalls", "FlushCalls",
    "FollowEvents", "DescribeBacklogs", "RecordUsage", "ReadMeters",
];

/// The mesh's calls that only a host makes. Each names the host, for [`crate::check_host`].
const HOSTS_ALONE: &[&str] = &[
    "RegisterHost",
    "ReportHost",
    "RenewLease",
    "WatchGrant",
    "RecordAudit",
    "RenewMount",
    "ReadPin",
    "RecordCalls",
    "CloseGate",
    "FollowEvents",
    "RunErrand",
    "ClaimEffect",
    "RecordOutcome",
    "RecordUsage",
    "RenewCertificate",
];

/// Those that a host may make as well as the services.
const HOSTS: &[&str] = &["JoinTenant", "RouteSandbox", "TakePoint", "LocateFiles"];

/// Those that the gateway may.
const GATEWAY: &[&str] =
    &["Authenticate", "ResolvePreview", "RouteSandbox", "LocateHost", "DescribeBinding"];

/// What the policy service calls as a tenant, to delete all that it has.
#[rustfmt::skip]
const SWEEPS: &[&str] = &[
    "ListSandboxes", "DeleteSandbox", "ListVolumes", "DeleteVolume", "ListSnapshots",
    "DeleteSnapshot", "ListImages", "DeleteImage", "ListMounts", "DeleteMount", "ListManifests",
    "DeleteManifest",
];

/// The methods that only read begin with one of these.
const READING: &[&str] =
    &["Check", "Diff", "Export", "Get", "Lint", "List", "Read", "Stat", "Verify", "Wait", "Watch"];

/// Besides those that go to the sandbox itself.
const FOR_ONE_SANDBOX: &[&str] =
    &["GetSandbox", "WaitSandbox", "ListAuditEvents", "WatchAuditEvents"];

#[rustfmt::skip]
const TABLE: &[(&str, Option<Route>, Access, &[&str])] = &[
    ("grpc.health.v1.Health", None, Access::Anyone, &["Check", "Watch"]),
    ("grpc.reflection.v1.ServerReflection", None, Access::Anyone, &["ServerReflectionInfo"]),
    ("grpc.reflection.v1alpha.ServerReflection", None, Access::Anyone, &["ServerReflectionInfo"]),

    ("berth.policy.v1.TenantService", Some(Route::Policy), Access::Admin,
        &["CreateTenant", "ListTenants", "UpdateTenant", "DeleteTenant"]),
    ("berth.policy.v1.TenantService", Some(Route::Policy), Access::TenantOrAdmin, &["GetTenant"]),
    ("berth.policy.v1.KeyService", Some(Route::Policy), Access::TenantOrAdmin,
        &["CreateKey", "GetKey", "ListKeys", "DeleteKey"]),
    ("berth.policy.v1.PolicyService", Some(Route::Policy), Access::Tenant,
        &["ApplyPolicy", "GetPolicy", "ListPolicies", "DeletePolicy", "CheckPolicy"]),
    ("berth.policy.v1.SecretService", Some(Route::Policy), Access::Tenant,
        &["SetSecret", "GetSecret", "ListSecrets", "DeleteSecret"]),
    ("berth.policy.v1.AuditService", Some(Route::Policy), Access::Tenant,
        &["ListAuditEvents", "WatchAuditEvents"]),
    ("berth.policy.v1.PreviewService", Some(Route::Policy), Access::Tenant,
        &["CreatePreview", "GetPreview", "ListPreviews", "DeletePreview"]),
    ("berth.policy.v1.EffectService", Some(Route::Policy), Access::Tenant,
        &["ListEffects", "GetEffect", "DecideEffect", "SettleEffect"]),
    ("berth.policy.v1.WorkflowService", Some(Route::Policy), Access::Tenant,
        &["RegisterWorkflow", "GetWorkflow", "SettleWorkflow", "DeleteWorkflow"]),
    ("berth.policy.v1.JoinService", Some(Route::Policy), Access::Admin, &["CreateJoinToken"]),
    ("berth.policy.v1.JoinService", Some(Route::Policy), Access::Joining, &["Join"]),
    ("berth.policy.v1.RegionService", Some(Route::Policy), Access::TenantOrAdmin, &["ListRegions"]),
    ("berth.policy.v1.RegionService", Some(Route::Policy), Access::Admin, &["RecoverRegion"]),
    ("berth.scheduler.v1.HostService", Some(Route::Scheduler), Access::Admin,
        &["GetHost", "ListHosts", "CordonHost", "UncordonHost", "DrainHost", "DeleteHost"]),
    ("berth.scheduler.v1.SandboxService", Some(Route::Scheduler), Access::Tenant,
        &["CreateSandbox", "GetSandbox", "ListSandboxes", "UpdateSandbox", "StopSandbox",
          "StartSandbox", "PauseSandbox", "ResumeSandbox", "ForkSandbox", "RestoreSandbox",
          "DeleteSandbox", "WaitSandbox", "WatchSandboxes"]),
    ("berth.scheduler.v1.UsageService", Some(Route::Scheduler), Access::TenantOrAdmin,
        &["GetUsage", "ReadMeters"]),
    ("berth.volume.v1.VolumeService", Some(Route::Volume), Access::Tenant,
        &["CreateVolume", "GetVolume", "ListVolumes", "UpdateVolume", "DeleteVolume",
          "ExportVolume", "WaitVolume", "PromoteVolume"]),
    ("berth.volume.v1.EventService", Some(Route::Volume), Access::Tenant,
        &["ListEvents", "WatchEvents", "VerifyEvents", "AddNote"]),
    ("berth.volume.v1.SessionService", Some(Route::Volume), Access::Tenant,
        &["BeginSession", "AckSession", "StepSession", "EndSession", "GetSession"]),
    ("berth.snapshot.v1.SnapshotService", Some(Route::Snapshot), Access::Tenant,
        &["CreateSnapshot", "GetSnapshot", "ListSnapshots", "DeleteSnapshot", "ExportSnapshot",
          "WaitSnapshot", "ReadSnapshotFile", "ListSnapshotDirectory"]),
    ("berth.snapshot.v1.DiffService", Some(Route::Snapshot), Access::Tenant, &["Diff"]),
    ("berth.snapshot.v1.LintService", Some(Route::Snapshot), Access::Tenant, &["Lint"]),
    ("berth.snapshot.v1.MergeService", Some(Route::Snapshot), Access::Tenant, &["Merge"]),
    ("berth.snapshot.v1.ManifestService", Some(Route::Snapshot), Access::Tenant,
        &["CreateManifest", "GetManifest", "ListManifests", "DeleteManifest", "ReplayManifest"]),
    ("berth.snapshot.v1.StorageService", Some(Route::Snapshot), Access::Admin,
        &["CollectGarbage", "Scrub", "RewrapKeys"]),
    ("berth.snapshot.v1.ImageService", Some(Route::Snapshot), Access::Tenant,
        &["ImportImage", "PullImage", "GetImage", "ListImages", "DeleteImage", "WaitImage"]),
    ("berth.mount.v1.MountService", Some(Route::DataMount), Access::Tenant,
        &["CreateMount", "GetMount", "ListMounts", "UpdateMount", "DeleteMount", "ProbeMount",
          "RepinMount", "ListPins", "VerifyMount", "DiffMount"]),
    ("berth.process.v1.ProcessService", Some(Route::Sandbox), Access::Tenant,
        &["Exec", "StartProcess", "AttachProcess", "GetProcess", "ListProcesses", "WriteInput",
          "ResizeTerminal", "SignalProcess", "KillProcess", "DeleteProcess"]),
    ("berth.file.v1.FileService", Some(Route::Sandbox), Access::Tenant,
        &["ReadFile", "WriteFile", "StatFile", "ListDirectory", "MakeDirectory", "MoveFile",
          "RemoveFile", "WatchFiles", "ReadTree", "WriteTree"]),
    ("berth.port.v1.PortService", Some(Route::Sandbox), Access::Tenant, &["ConnectPort"]),

    ("berth.mesh.v1.AccountPeerService", Some(Route::Policy), Access::Region,
        &["Greet", "Share", "Resend"]),
    ("berth.mesh.v1.VolumePeerService", Some(Route::Volume), Access::Region,
        &["OfferVolume", "WithdrawVolume", "HandOverVolume"]),
    ("berth.mesh.v1.ReplicaPeerService", Some(Route::Snapshot), Access::Region,
        &["BeginReplica", "FindMissing", "SendPack", "CommitReplica", "DeleteReplica"]),

    ("berth.mesh.v1.OutboxMeshService", None, Access::Mesh,
        &["SetResidency", "DescribeBacklogs", "Repost"]),
    ("berth.mesh.v1.RecoveryMeshService", None, Access::Mesh, &["ListStoredTenants", "RecoverRecords"]),
    ("berth.mesh.v1.PolicyMeshService", None, Access::Mesh,
        &["Authenticate", "ResolvePreview", "DescribePolicy", "WatchGrant", "RecordAudit",
          "RewrapSecretKeys", "UnlockMount", "ClaimEffect", "RecordOutcome", "ReviewEdit",
          "ConcludeEdit", "FlushLedger", "DescribeRegion", "RenewCertificate"]),
    ("berth.mesh.v1.SchedulerMeshService", None, Access::Mesh,
        &["RegisterHost", "ReportHost", "LocateHost", "RouteSandbox", "DescribeSandbox",
          "PlaceData", "LimitTenant", "ForgetTenant", "RenewLease", "JoinTenant", "DiscardFiles",
          "DescribeBinding", "ListBound", "ReplaySnapshot", "RenameVolume", "RecordUsage"]),
    ("berth.mesh.v1.VolumeMeshService", None, Access::Mesh,
        &["DescribeVolume", "AttachVolume", "RecordRestore", "DetachVolume", "InspectVolume",
          "RelocateVolume", "DrainVolumes", "StrandVolumes", "CountVolumes", "RecordEvent",
          "ForgetSnapshot", "DescribeSession", "RecordCalls", "CloseGate", "FollowEvents",
          "RunErrand", "DescribeCopy", "MarkRestored"]),
    ("berth.mesh.v1.SnapshotMeshService", None, Access::Mesh,
        &["DescribeSnapshot", "DescribeImage", "TakeHold", "ReleaseHolds", "TakePeriodicSnapshot",
          "TakePoint", "DescribeHeads", "FenceHead", "ForgetHead", "LocateFiles", "FlushHost",
          "DestroyTenant", "InspectHandoff", "ShareFilesKey", "SendHead", "SettleMerges"]),
    ("berth.mesh.v1.MountMeshService", None, Access::Mesh,
        &["DescribeMounts", "RenewMount", "ReadPin"]),
    ("berth.mesh.v1.HostMeshService", None, Access::Mesh,
        &["EnsureTenant", "RemoveTenant", "UnpackImage", "EnsureVolume", "ResizeVolume",
          "MeasureVolume", "EnsureSnapshot", "ExportFiles", "RemoveFiles", "EnsureRunning",
          "EnsureStopped", "EnsureMemorySnapshot", "EnsurePaused", "EnsureRevived", "MarkSandbox",
          "CompareSnapshot",
          "EnsurePoint", "UploadFiles", "AdoptVolume", "DisownVolume", "TryMount", "FlushMounts",
          "ListScratch", "EnsureGate", "FlushCalls", "RunCommand", "SeedFile", "ApplyMerge",
          "SettleMerge", "ReadMeters"]),
];

static METHODS: LazyLock<HashMap<String, Method>> = LazyLock::new(|| {
    let methods = TABLE.iter().flat_map(|&(service, route, access, names)| {
        names.iter().map(move |name| Method {
            path: format!("/{service}/{name}"),
            access,
            route,
            reads_only: route.is_some() && READING.iter().any(|verb| name.starts_with(verb)),
            for_one_sandbox: route == Some(Route::Sandbox) || FOR_ONE_SANDBOX.contains(name),
        })
    });
    methods.map(|method| (method.path.clone(), method)).collect()
});
