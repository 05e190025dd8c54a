//! When a save fails, it says why and the source runs on.

use berth_api::{limits::MIB, policy::v1 as policy, scheduler::v1::sandbox::State};
use berth_client::{Fault, Reason, Resources, Sandbox};

use super::{keep, with_shell};
use crate::harness::{Mesh, Tenant, all, eventually, in_microvms, refused};

const ONE_RUNNING: [(&str, usize); 4] =
    [("images", 1), ("roots", 1), ("scratch", 1), ("volumes", 1)];

/// Saves `box` in each way there is, and takes back each save that works.
async fn every_save(tenant: &Tenant) -> [Result<(), Fault>; 3] {
    let snapshot = async {
        tenant.save_memory("box", "saved").await?;
        tenant.restore_sandbox("box", "saved").await.unwrap();
        tenant.delete_snapshot("saved").await
    };
    let fork = async {
        tenant.fork_live("sandboxes/box", "child").await?;
        tenant.delete_sandbox("child", true).await
    };
    let pause = async {
        tenant.pause_sandbox("box").await?;
        tenant.resume_sandbox("box").await.map(drop)
    };
    let results = [snapshot.await, fork.await, pause.await];
    assert_eq!(tenant.state_of("box").await, State::Running, "{results:?}");
    assert_eq!(all(tenant.list_sandboxes(<_>::default())).await.len(), 1);
    assert_eq!(all(tenant.list_snapshots(<_>::default())).await, []);
    tenant.await_trees(&ONE_RUNNING).await;
    results
}

#[tokio::test]
async fn a_deleted_file_that_is_open_is_saved_or_named_and_the_source_runs_on() {
    let (tenant, shell) = with_shell().await;
    for path in ["/workspace/unlinked", "/etc/unlinked"] {
        shell.ask(&format!("echo content > {path}; exec 3< {path}; rm {path}")).await;
        // Later releases of gVisor can save it.
        for failed in every_save(&tenant).await.into_iter().filter(Result::is_err) {
            let fault = refused(failed, Reason::SaveFailed, path);
            assert!(!fault.message.contains(&format!("/root{path}")), "{fault}");
        }
        assert_eq!(shell.ask("echo $value $(cat <&3); exec 3<&-").await, "kept content");
    }
    tenant.pause_sandbox("box").await.unwrap();
    assert_eq!(shell.value().await, "kept");
}

#[tokio::test]
async fn memory_that_does_not_fit_the_tenants_storage_is_refused_and_the_source_runs_on() {
    let limited = policy::Tenant { storage_limit_bytes: 64 * MIB, ..Default::default() };
    let tenant = Tenant::with(&Mesh::shared(), limited).await;
    tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    tenant.sh("box", "dd if=/dev/urandom of=/dev/shm/big iflag=fullblock bs=1M count=72").await;
    for result in every_save(&tenant).await {
        refused(result, Reason::NoSpace, "full");
    }
    // A repeat that waits for the first attempt is told why that one was undone.
    let once = tenant.with_request_id("once");
    let save = || once.create_memory_snapshot("sandboxes/box", "saved", <_>::default());
    for result in <[_; 2]>::from(tokio::join!(save(), save())) {
        // The first one's room may be free again by the time that the host looks for the cause.
        let fault = result.unwrap_err();
        assert!([Reason::NoSpace, Reason::SaveFailed].contains(&fault.reason), "{fault}");
    }
    assert_eq!(shell.ask("echo $value; rm /dev/shm/big").await, "kept");
    if in_microvms() {
        // It keeps the pages that it has freed.
        let raised = policy::Tenant {
            name: tenant.id.clone(),
            storage_limit_bytes: 256 * MIB,
            ..Default::default()
        };
        tenant.mesh.admin().update_tenant(raised, &[]).await.unwrap();
    }
    eventually("there is room", async || tenant.pause_sandbox("box").await.is_ok()).await;
    assert_eq!(shell.value().await, "kept");
}

#[tokio::test]
async fn a_sandbox_near_its_memory_limit_is_saved_and_comes_back() {
    let tenant = Tenant::new().await;
    let resources = Some(Resources {
        memory_bytes: if in_microvms() { 208 } else { 160 } * MIB,
        ..Default::default()
    });
    tenant.try_sandbox("box", Sandbox { resources, ..Default::default() }).await.unwrap();
    // With its kernel's own, about nine tenths of the limit.
    tenant.sh("box", "dd if=/dev/urandom of=/dev/shm/big iflag=fullblock bs=1M count=112").await;
    let sum = async || tenant.sh("box", "md5sum /dev/shm/big").await;
    let before = sum().await;
    assert_eq!(every_save(&tenant).await, [Ok(()), Ok(()), Ok(())]);
    assert_eq!(sum().await, before);
    tenant.delete_sandbox("box", true).await.unwrap();
}
