//! The cap on memory that the limits are tried under.

use std::{
    ops::Deref,
    sync::{Arc, Mutex, PoisonError, Weak},
    thread,
};

use berth_api::limits::MIB;

use crate::harness::{EMULATED, Mesh, Tenant, peak_memory_of};

/// For each service and host agent. A debug build idles at 30 to 70 MiB.
const CAP: u64 = 512 * MIB;

/// Only these tests share it, so that no peak is that of another subject.
static MESH: Mutex<Weak<Mesh>> = Mutex::new(Weak::new());

/// A tenant whose test fails if a process of its mesh has ever had more than [`CAP`] resident.
pub struct Capped {
    tenant: Tenant,
    checked: bool,
}

impl Capped {
    pub async fn new() -> Self {
        // Starting meshes would take most of the time.
        if *EMULATED {
            return Self { tenant: Tenant::new().await, checked: false };
        }
        Self { tenant: Tenant::on(&mesh()).await.tidy(), checked: true }
    }

    /// With a running sandbox named `box`.
    pub async fn with_box() -> Self {
        let capped = Self::new().await;
        capped.sandbox("box").await;
        capped
    }

    /// On a mesh that its test has to itself.
    pub async fn on(mesh: &Arc<Mesh>) -> Self {
        Self { tenant: Tenant::on(mesh).await, checked: true }
    }

    pub fn check_proxy(&self) {
        let peak = peak_memory_of(self.mesh.proxy_of("host-1").unwrap());
        assert!(peak <= CAP, "the proxy has had {} MiB resident", peak / MIB);
    }
}

fn mesh() -> Arc<Mesh> {
    let mut shared = MESH.lock().unwrap_or_else(PoisonError::into_inner);
    let mesh = shared.upgrade().unwrap_or_else(|| Mesh::with(&[]));
    *shared = Arc::downgrade(&mesh);
    mesh
}

impl Deref for Capped {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.tenant
    }
}

impl Drop for Capped {
    fn drop(&mut self) {
        if self.checked && !thread::panicking() {
            for (name, _) in self.mesh.dev.manifest.members() {
                let peak = self.mesh.peak_memory(name);
                assert!(peak <= CAP, "{name} has had {} MiB resident", peak / MIB);
            }
        }
    }
}
