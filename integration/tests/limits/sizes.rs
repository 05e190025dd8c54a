//! The sizes that may be asked for. `quotas` fills them.

use berth_api::limits::{MIB, TIB};
use berth_client::{Reason, Resources, Sandbox, Volume};

use super::Capped;
use crate::harness::{in_microvms, labels, refused};

#[tokio::test]
async fn storage_and_volumes_may_have_any_size_in_their_range_and_no_other() {
    let tenant = Capped::new().await;
    let admin = tenant.mesh.admin();
    let limit = async |storage_limit_bytes: u64| {
        let name = tenant.id.clone();
        let asked = berth_client::Tenant { name, storage_limit_bytes, ..Default::default() };
        admin.update_tenant(asked, &["storage_limit_bytes"]).await
    };
    for (edge, past) in [(64 * MIB, 64 * MIB - 1), (1024 * TIB, 1024 * TIB + 1)] {
        assert_eq!(limit(edge).await.unwrap().storage_limit_bytes, edge);
        refused(limit(past).await, Reason::InvalidArgument, "64 MiB and 1024 TiB");
    }

    let volume = async |size_bytes: u64| {
        let asked = Volume { size_bytes, ..Default::default() };
        tenant.create_volume(&size_bytes.to_string(), asked).await
    };
    for (edge, past) in [(MIB, MIB - 1), (64 * TIB, 64 * TIB + 1)] {
        assert_eq!(volume(edge).await.unwrap().size_bytes, edge);
        refused(volume(past).await, Reason::InvalidArgument, "1 MiB and 64 TiB");
    }
}

#[tokio::test]
async fn a_sandbox_may_ask_for_any_size_in_its_range_and_no_other() {
    let tenant = Capped::new().await;
    // No host has this label, so sizes that pass get as far as placement, and nothing has to start.
    let unplaced = async |resources: Resources| {
        let (resources, host_labels) = (Some(resources), labels(&[("rack", "none")]));
        tenant.try_sandbox("box", Sandbox { resources, host_labels, ..Default::default() }).await
    };
    let usual = Resources::default();
    let cpus = |cpus| Resources { cpus, ..usual };
    let memory = |memory_bytes| Resources { memory_bytes, ..usual };
    let processes = |max_processes| Resources { max_processes, ..usual };
    let disk = |disk_bytes| Resources { disk_bytes, ..usual };
    let scratch = |scratch_bytes| Resources { scratch_bytes, ..usual };
    let least_memory = if in_microvms() { 128 * MIB } else { 64 * MIB };
    for (field, edge, past) in [
        ("cpus", cpus(0.1), cpus(0.099)),
        ("memory_bytes", memory(least_memory), memory(least_memory - 1)),
        ("max_processes", processes(32_768), processes(32_769)),
        ("disk_bytes", disk(MIB), disk(MIB - 1)),
        ("disk_bytes", disk(64 * TIB), disk(64 * TIB + 1)),
        ("scratch_bytes", scratch(MIB), scratch(MIB - 1)),
        ("scratch_bytes", scratch(TIB), scratch(TIB + 1)),
    ] {
        refused(unplaced(edge).await, Reason::NoCapacity, "without the labels");
        refused(unplaced(past).await, Reason::InvalidArgument, field);
    }
}
