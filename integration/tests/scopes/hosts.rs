//! Scopes when a host's processes die, and when sandboxes leave it.

use std::fs;

use berth_api::scheduler::v1::sandbox::State;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{STRICT, filters, is_strict, refuses, rescope, with_files};
use crate::harness::{Leaks, Mesh, NO_TIMER, Tenant, eventually};

#[tokio::test]
async fn a_filter_outlives_the_host_agent_and_a_sandbox_does_not_outlive_its_filter() {
    let tenant = Tenant::on(&Mesh::with(&[NO_TIMER])).await.patient();
    let leaks = Leaks::watch(&tenant.mesh);
    let shell = with_files(&tenant, "").await;
    rescope(&tenant, STRICT).await;
    let filter = filters(&tenant);

    tenant.mesh.crash("host-1").await;
    is_strict(&tenant, "box").await;
    rescope(&tenant, &STRICT.replace("[app/tests]", "[app/tests, later]")).await;
    refuses(&tenant, "box", "Read-only", &["touch later"]).await;
    assert_eq!((shell.value().await, &filters(&tenant)), ("kept".into(), &filter));

    kill_process(Pid::from_raw(filter[0]).unwrap(), Signal::KILL).unwrap();
    tenant.poll_until("box", State::Stopped).await;
    tenant.start_sandbox("box").await.unwrap();
    is_strict(&tenant, "box").await;
    tenant.delete_sandbox("box", true).await.unwrap();
    leaks.await_none(&tenant).await;
    eventually("no filter is left", async || filters(&tenant).is_empty()).await;
}

#[tokio::test]
async fn processes_outlive_a_host_agent_that_dies_in_the_middle_of_a_first_scope() {
    let failpoints = TempDir::new().unwrap();
    let settings = [NO_TIMER, ("BERTH_FAILPOINTS", failpoints.path().to_str().unwrap())];
    let tenant = Tenant::on(&Mesh::with(&settings)).await.patient();
    let shell = with_files(&tenant, "").await;
    for step in ["loaded", "recorded", "ended"] {
        let order = failpoints.path().join(format!("host-agent.replace.{step}"));
        fs::write(&order, "kill").unwrap();
        rescope(&tenant, STRICT).await;
        assert!(!order.exists(), "{step}");
        is_strict(&tenant, "box").await;
        assert_eq!(shell.value().await, "kept");
        eventually("one instance is left", async || tenant.mesh.instances().len() == 1).await;

        // It wakes with no filter.
        rescope(&tenant, "").await;
        tenant.pause_sandbox("box").await.unwrap();
        tenant.resume_sandbox("box").await.unwrap();
    }
}

#[tokio::test]
#[ignore = "slow: a mesh with two hosts"]
async fn a_scope_moves_with_its_sandbox() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER])).await;
    let shell = with_files(&tenant, "").await;
    rescope(&tenant, STRICT).await;
    shell.ask("exec 3> log; echo before >&3").await;
    tenant.mesh.uncordon("host-2").await;
    tenant.mesh.admin().drain_host("host-1").await.unwrap();
    assert_eq!(tenant.host_of("box").await, "host-2");
    assert_eq!(shell.ask("echo $value >&3; cat log").await, "before\nkept");
    is_strict(&tenant, "box").await;
    eventually("the first host's filter ends", async || filters(&tenant).len() == 1).await;
}
