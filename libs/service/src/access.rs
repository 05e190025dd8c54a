//! The authorization table: every method, who may call it, and where the gateway sends it.
//! A method that is not here is refused on every port.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use crate::Caller;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Health and reflection, which tell nothing about any tenant.
    Anyone,
    Tenant,
    Admin,
    TenantOrAdmin,
    Mesh,
}

impl Access {
    pub fn admits(self, caller: &Caller) -> bool {
        matches!(
            (self, caller),
            (Self::Anyone, _)
                | (Self::Tenant | Self::TenantOrAdmin, Caller::Tenant(_))
                | (Self::Admin | Self::TenantOrAdmin, Caller::Admin)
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
}

impl Method {
    pub fn find(path: &str) -> Option<&'static Self> {
        METHODS.get(path)
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        METHODS.values()
    }

    /// How long a call to `path` may take until its first response, whatever its deadline.
    pub fn longest(path: &str) -> Duration {
        let name = path.rsplit('/').next().unwrap_or_default();
        if TRANSFERS.contains(&name) { TRANSFER } else { USUAL }
    }

    /// The service's full name.
    pub fn service(&self) -> &str {
        self.path.split('/').nth(1).unwrap_or_default()
    }
}

const USUAL: Duration = Duration::from_secs(5 * 60);
const TRANSFER: Duration = Duration::from_secs(24 * 60 * 60);

/// Methods that answer only after a transfer of any size.
const TRANSFERS: [&str; 6] =
    ["ImportImage", "PullImage", "UnpackImage", "WriteFile", "WriteInput", "WriteTree"];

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
    ("berth.scheduler.v1.HostService", Some(Route::Scheduler), Access::Admin,
        &["GetHost", "ListHosts"]),
    ("berth.scheduler.v1.SandboxService", Some(Route::Scheduler), Access::Tenant,
        &["CreateSandbox", "GetSandbox", "ListSandboxes", "UpdateSandbox", "StopSandbox",
          "StartSandbox", "ForkSandbox", "RestoreSandbox", "DeleteSandbox"]),
    ("berth.volume.v1.VolumeService", Some(Route::Volume), Access::Tenant,
        &["CreateVolume", "GetVolume", "ListVolumes", "UpdateVolume", "DeleteVolume",
          "ExportVolume"]),
    ("berth.snapshot.v1.SnapshotService", Some(Route::Snapshot), Access::Tenant,
        &["CreateSnapshot", "GetSnapshot", "ListSnapshots", "DeleteSnapshot", "ExportSnapshot"]),
    ("berth.snapshot.v1.ImageService", Some(Route::Snapshot), Access::Tenant,
        &["ImportImage", "PullImage", "GetImage", "ListImages", "DeleteImage"]),
    ("berth.process.v1.ProcessService", Some(Route::Sandbox), Access::Tenant,
        &["Exec", "StartProcess", "AttachProcess", "GetProcess", "ListProcesses", "WriteInput",
          "ResizeTerminal", "SignalProcess", "KillProcess", "DeleteProcess"]),
    ("berth.file.v1.FileService", Some(Route::Sandbox), Access::Tenant,
        &["ReadFile", "WriteFile", "StatFile", "ListDirectory", "MakeDirectory", "MoveFile",
          "RemoveFile", "WatchFiles", "ReadTree", "WriteTree"]),

    ("berth.mesh.v1.PolicyMeshService", None, Access::Mesh, &["Authenticate"]),
    ("berth.mesh.v1.SchedulerMeshService", None, Access::Mesh,
        &["RegisterHost", "ReportHost", "LocateHost", "RouteSandbox", "DescribeSandbox",
          "PlaceData", "LimitTenant", "ForgetTenant"]),
    ("berth.mesh.v1.VolumeMeshService", None, Access::Mesh,
        &["DescribeVolume", "AttachVolume", "RecordRestore", "DetachVolume"]),
    ("berth.mesh.v1.SnapshotMeshService", None, Access::Mesh,
        &["DescribeSnapshot", "DescribeImage", "TakeHold", "ReleaseHolds"]),
    ("berth.mesh.v1.HostMeshService", None, Access::Mesh,
        &["EnsureTenant", "RemoveTenant", "UnpackImage", "EnsureVolume", "ResizeVolume",
          "MeasureVolume", "EnsureSnapshot", "ExportFiles", "RemoveFiles", "EnsureRunning",
          "EnsureStopped"]),
];

static METHODS: LazyLock<HashMap<String, Method>> = LazyLock::new(|| {
    let methods = TABLE.iter().flat_map(|&(service, route, access, names)| {
        names.iter().map(move |name| Method { path: format!("/{service}/{name}"), access, route })
    });
    methods.map(|method| (method.path.clone(), method)).collect()
});
