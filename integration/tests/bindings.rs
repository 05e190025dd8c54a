//! Which policy a sandbox has: nothing but an update changes it, and an update is not lost.

use std::{cell::Cell, fs};

use berth_api::{
    Fault, Reason,
    mesh::v1::{
        DescribeBindingRequest, DescribeSandboxRequest, EnsureRunningRequest, JoinTenantRequest,
        RenewLeaseRequest, RouteSandboxRequest, host_mesh_service_client::HostMeshServiceClient,
        route_sandbox_request::IfPaused, scheduler_mesh_service_client::SchedulerMeshServiceClient,
    },
    scheduler::v1::{ForkSandboxRequest, Sandbox, sandbox::State},
};
use berth_service::{Member, Peer};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::{
    harness::{Mesh, NO_TIMER, SHORT_LEASE, Shell, Tenant, eventually, in_time, refused},
    memory::keep,
};

/// Each keeps the sandbox from writing the file with its own name.
const POLICIES: [&str; 2] = ["red", "blue"];

async fn with_policies(tenant: Tenant) -> Tenant {
    for name in POLICIES {
        apply(&tenant, name).await;
    }
    tenant
}

async fn apply(tenant: &Tenant, name: &str) {
    tenant.apply_policy(format!("name: {name}\nscope: {{ read_only: [{name}] }}")).await.unwrap();
}

fn bound_to(policy: &str) -> Sandbox {
    Sandbox { policy: policy.into(), ..Default::default() }
}

async fn bind(client: &berth_client::Client, id: &str, policy: &str) -> Result<Sandbox, Fault> {
    client.update_sandbox(Sandbox { name: id.into(), ..bound_to(policy) }, &["policy"]).await
}

async fn fork(tenant: &Tenant, source: &str, id: &str, policy: &str) -> Result<(), Fault> {
    let (source, sandbox_id, policy) = (source.into(), id.into(), policy.into());
    tenant.fork(ForkSandboxRequest { source, sandbox_id, policy, ..<_>::default() }).await.map(drop)
}

/// Asserts that a sandbox says that it has `policy`, and that this alone is in force.
async fn has(tenant: &Tenant, id: &str, policy: &str) {
    let named = tenant.get_sandbox(id).await.unwrap().policy;
    assert_eq!(named.rsplit('/').next(), Some(policy), "what {id} says");
    let script = format!("for name in {}; do touch $name || echo $name; done", POLICIES.join(" "));
    assert_eq!(tenant.sh(id, &script).await, policy, "what {id} cannot write");
}

fn scheduler(mesh: &Mesh, caller: Member) -> SchedulerMeshServiceClient<Peer> {
    SchedulerMeshServiceClient::new(mesh.dev.dial("scheduler", &caller).unwrap())
}

#[tokio::test]
async fn an_update_is_in_force_when_it_returns_and_a_repeat_of_it_does_nothing() {
    let (tenant, other) = (with_policies(Tenant::new().await).await, Tenant::new().await);
    refused(other.try_sandbox("box", bound_to("red")).await, Reason::NotFound, "red");
    let theirs = format!("tenants/{}/policies/red", tenant.id);
    refused(other.try_sandbox("box", bound_to(&theirs)).await, Reason::NotFound, "red");

    tenant.try_sandbox("box", bound_to("red")).await.unwrap();
    let shell = keep(&tenant).await;
    has(&tenant, "box", "red").await;
    refused(bind(&tenant, "box", "green").await, Reason::NotFound, "green");
    refused(tenant.delete_policy("red").await, Reason::PolicyInUse, "box");
    let once = tenant.with_request_id("once");
    assert_eq!(bind(&once, "box", "blue").await.unwrap().state(), State::Running);
    has(&tenant, "box", "blue").await;
    bind(&tenant, "box", "").await.unwrap();
    bind(&once, "box", "blue").await.unwrap();
    has(&tenant, "box", "").await;

    tenant.pause_sandbox("box").await.unwrap();
    assert_eq!(bind(&tenant, "box", "red").await.unwrap().state(), State::Paused);
    has(&tenant, "box", "red").await;
    assert_eq!(shell.value().await, "kept");

    tenant.stop_sandbox("box").await.unwrap();
    bind(&tenant, "box", "blue").await.unwrap();
    refused(tenant.delete_policy("blue").await, Reason::PolicyInUse, "box");
    tenant.delete_policy("red").await.unwrap();
    tenant.start_sandbox("box").await.unwrap();
    has(&tenant, "box", "blue").await;
}

#[tokio::test]
async fn an_update_that_the_host_refuses_leaves_the_sandbox_as_it_was() {
    let tenant = with_policies(Tenant::new().await).await;
    tenant.sandbox("box").await;
    // A first scope needs a save, which an open and deleted file prevents.
    let shell = Shell::start(&tenant, "box", "value=kept; exec 3> deleted; rm deleted").await;
    let once = tenant.with_request_id("once");
    refused(bind(&once, "box", "red").await, Reason::SaveFailed, "deleted");
    has(&tenant, "box", "").await;

    shell.ask("exec 3>&-").await;
    bind(&once, "box", "red").await.unwrap();
    has(&tenant, "box", "red").await;
    assert_eq!(shell.value().await, "kept");
}

#[tokio::test]
async fn a_version_that_comes_during_a_restore_is_not_lost() {
    let tenant = with_policies(Tenant::new().await).await;
    tenant.try_sandbox("box", bound_to("red")).await.unwrap();
    tenant.save_memory("box", "old").await.unwrap();
    for round in 0..4 {
        let restored = Cell::new(false);
        let restore = async {
            tenant.restore_sandbox("box", "old").await.unwrap();
            restored.set(true);
        };
        let version = async {
            let begun = async || restored.get() || tenant.state_of("box").await != State::Running;
            eventually("the restore has begun", begun).await;
            let policy = format!("name: red\nscope: {{ read_only: [round-{round}] }}");
            tenant.apply_policy(policy).await.unwrap();
        };
        tokio::join!(restore, version);
        let script = format!("touch round-{round} || echo refused");
        eventually("it is in force", async || tenant.sh("box", &script).await == "refused").await;
    }
}

#[tokio::test]
async fn neither_a_restore_nor_a_fork_revives_an_old_policy() {
    let tenant = with_policies(Tenant::new().await).await;
    tenant.try_sandbox("box", bound_to("red")).await.unwrap();
    tenant.save_memory("box", "old").await.unwrap();
    bind(&tenant, "box", "blue").await.unwrap();
    tenant.restore_sandbox("box", "old").await.unwrap();
    has(&tenant, "box", "blue").await;
    tenant.restore_sandbox_files_only("box", "old").await.unwrap();
    has(&tenant, "box", "blue").await;

    let child = async |source, given, expected| {
        fork(&tenant, source, "child", given).await.unwrap();
        has(&tenant, "child", expected).await;
        tenant.delete_sandbox("child", true).await.unwrap();
    };
    child("sandboxes/box", "", "blue").await;
    child("sandboxes/box", "red", "red").await;
    child("snapshots/old", "", "blue").await;
    // Its namesake is not the snapshot's source.
    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.sandbox("box").await;
    child("snapshots/old", "", "blue").await;

    tenant.delete_policy("blue").await.unwrap();
    refused(fork(&tenant, "snapshots/old", "child", "").await, Reason::NotFound, "--policy");
    apply(&tenant, "blue").await;
    refused(fork(&tenant, "snapshots/old", "child", "").await, Reason::NotFound, "--policy");
    child("snapshots/old", "red", "red").await;

    tenant.try_sandbox("steady", bound_to("red")).await.unwrap();
    tenant.create_snapshot("steady", "only", <_>::default()).await.unwrap();
    tenant.delete_sandbox("steady", true).await.unwrap();
    child("snapshots/only", "", "red").await;
}

#[tokio::test]
async fn an_update_outlasts_a_crash_a_late_call_and_a_move() {
    let failpoints = TempDir::new().unwrap();
    let mesh = Mesh::pair(&[NO_TIMER, ("BERTH_FAILPOINTS", failpoints.path().to_str().unwrap())]);
    let tenant = with_policies(Tenant::on_first_of(&mesh).await).await;
    let made = tenant.try_sandbox("box", bound_to("red")).await.unwrap();
    let (tenant_uid, sandbox_id) = (tenant.uid.clone(), String::from("box"));
    let ask = DescribeSandboxRequest { tenant_uid, sandbox_id, in_place: true };
    let red = scheduler(&mesh, Member::Snapshot).describe_sandbox(ask).await.unwrap().into_inner();
    let binding = async || {
        let (tenant_uid, sandbox_uid) = (tenant.uid.clone(), made.uid.clone());
        let ask = DescribeBindingRequest { tenant_uid, sandbox_uid, ..Default::default() };
        let mut scheduler = scheduler(&mesh, Member::Policy);
        in_time("an answer", scheduler.describe_binding(ask)).await.unwrap().into_inner()
    };

    // The scheduler dies before it has told the host, and its caller does not try again.
    let order = failpoints.path().join("scheduler.EnsureRevived.before");
    fs::write(&order, "kill").unwrap();
    let impatient = tenant.with_retry_for(<_>::default());
    assert_eq!(bind(&impatient, "box", "blue").await.unwrap_err().reason, Reason::Unavailable);
    assert!(!order.exists());
    tenant.poll_until("box", State::Running).await;
    has(&tenant, "box", "blue").await;
    assert_eq!(binding().await.policy_uid, tenant.get_policy("blue").await.unwrap().uid);

    // The create's own call to the host arrives again, with nothing stale but its revision.
    let late = EnsureRunningRequest {
        gate: None,
        tenant_uid: tenant.uid.clone(),
        tenant_id: tenant.id.clone(),
        sandbox_uid: made.uid.clone(),
        sandbox_id: "box".into(),
        revision: 1,
        machine: red.machine,
        volume_uid: made.volume_uid.clone(),
        volume_id: "box".into(),
        generation: tenant.get_volume("box").await.unwrap().generation,
        root_source: None,
    };
    let mut host = HostMeshServiceClient::new(mesh.dev.dial("host-1", &Member::Scheduler).unwrap());
    assert!(host.ensure_running(late).await.unwrap_err().message().contains("overtaken"));
    has(&tenant, "box", "blue").await;

    // A host that has nothing of the tenant's can neither join it nor wake its sandbox.
    tenant.pause_sandbox("box").await.unwrap();
    let mut second = scheduler(&mesh, Member::Host("host-2".into()));
    let join = |host: &str| JoinTenantRequest { host: host.into(), tenant_uid: tenant.uid.clone() };
    let lease = RenewLeaseRequest { host: "host-1".into(), ..Default::default() };
    refused(second.renew_lease(lease).await.map_err(Fault::from), Reason::NotAllowed, "host-1");
    for (host, cause) in [("host-1", "cannot act as"), ("host-2", "was sent to")] {
        let joined = second.join_tenant(join(host)).await;
        refused(joined.map_err(Fault::from), Reason::NotAllowed, cause);
    }
    let (tenant_uid, if_paused) = (tenant.uid.clone(), IfPaused::Wake.into());
    let wake = RouteSandboxRequest { tenant_uid, sandbox_id: "box".into(), if_paused };
    assert_eq!(second.route_sandbox(wake).await.unwrap().into_inner(), <_>::default());
    assert_eq!(tenant.state_of("box").await, State::Paused);
    tenant.resume_sandbox("box").await.unwrap();

    // The move has the sandbox's lock while it waits for the second host.
    mesh.uncordon("host-2").await;
    assert_eq!(binding().await.hosts, ["host-1"]);
    mesh.signal("host-2", Signal::STOP);
    let watch = async {
        let both = async || binding().await.hosts == ["host-1", "host-2"];
        eventually("the binding names both hosts", both).await;
        mesh.signal("host-2", Signal::CONT);
    };
    tokio::join!(async { mesh.admin().drain_host("host-1").await.unwrap() }, watch);
    assert_eq!(binding().await.hosts, ["host-2"]);
    has(&tenant, "box", "blue").await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_recovery_keeps_the_policy_of_now_and_not_that_of_its_point() {
    let mesh = Mesh::pair(&[NO_TIMER, SHORT_LEASE]);
    let tenant = with_policies(Tenant::on_first_of(&mesh).await).await;
    tenant.await_image("busybox").await;
    tenant.try_sandbox("box", bound_to("red")).await.unwrap();
    let shell = keep(&tenant).await;
    tenant.pause_sandbox_durably("box").await.unwrap();
    tenant.resume_sandbox("box").await.unwrap();
    bind(&tenant, "box", "blue").await.unwrap();

    mesh.uncordon("host-2").await;
    mesh.destroy("host-1");
    assert!(tenant.await_running_on("box", "host-2").await.last_recovery.is_some());
    assert_eq!(shell.value().await, "kept");
    has(&tenant, "box", "blue").await;
}

#[tokio::test]
async fn a_host_that_cannot_enforce_a_policy_never_runs_a_sandbox_that_has_one() {
    let tenant = with_policies(Tenant::on(&Mesh::with(&[("BERTH_NETWORK", "false")])).await).await;
    let refusal = tenant.try_sandbox("box", bound_to("red")).await;
    let refusal = refused(refusal, Reason::NoCapacity, "unable to enforce policies");
    assert_eq!((&*refusal.metadata["hosts_policies"], refusal.retry_delay()), ("1", None));

    tenant.sandbox("box").await;
    refused(fork(&tenant, "sandboxes/box", "child", "red").await, Reason::NoCapacity, "policies");
    refused(bind(&tenant, "box", "red").await, Reason::NoCapacity, "stop it");
    has(&tenant, "box", "").await;
    tenant.stop_sandbox("box").await.unwrap();
    bind(&tenant, "box", "red").await.unwrap();
    refused(tenant.start_sandbox("box").await, Reason::NoCapacity, "does not enforce policies");
    assert_eq!(tenant.state_of("box").await, State::Stopped);
}
