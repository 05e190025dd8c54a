//! Choosing a runtime, on meshes whose hosts have only the one that the suite runs under.

use berth_api::{common::v1::Runtime, policy::v1 as policy, scheduler::v1::sandbox::State};
use berth_client::{Reason, Sandbox};

use crate::{
    cli::User,
    harness::{Mesh, RUNTIME, Tenant, all, in_microvms, refused},
};

pub fn under(runtime: Runtime) -> Sandbox {
    Sandbox { runtime: runtime.into(), ..Default::default() }
}

fn absent() -> Runtime {
    if in_microvms() { Runtime::Gvisor } else { Runtime::Firecracker }
}

#[tokio::test]
async fn a_runtime_that_no_host_has_is_refused_and_no_other_stands_in() {
    let user = User::new().await;
    let (tenant, cause) = (&user.tenant, format!("1 without {}", absent()));
    let fault =
        refused(tenant.try_sandbox("box", under(absent())).await, Reason::NoCapacity, &cause);
    assert_eq!(fault.retry_delay(), None);
    let create = format!("! berth sandbox create box --image busybox --runtime {} 2>&1", absent());
    assert!(user.ok(&create).await.contains(&cause));
    assert_eq!(all(tenant.list_sandboxes(<_>::default())).await, []);
    assert_eq!(tenant.sandbox("box").await.runtime(), *RUNTIME);
}

#[tokio::test]
async fn a_tenant_that_is_restricted_starts_nothing_under_another_runtime() {
    let tenant = Tenant::new().await;
    let restrict = async |runtime: Runtime| {
        let settings = policy::Tenant {
            name: tenant.id.clone(),
            runtime: runtime.into(),
            ..Default::default()
        };
        let updated = tenant.mesh.admin().update_tenant(settings, &["runtime"]).await.unwrap();
        assert_eq!(updated.runtime(), runtime);
    };
    tenant.sandbox("box").await;
    restrict(absent()).await;

    let only = format!("may use only {}", absent());
    refused(tenant.try_sandbox("asks", under(*RUNTIME)).await, Reason::NotAllowed, &only);
    refused(tenant.try_sandbox("plain", Sandbox::default()).await, Reason::NoCapacity, "without");
    refused(
        tenant.fork_sandbox("sandboxes/box", "child", 0, <_>::default()).await,
        Reason::NotAllowed,
        &only,
    );
    tenant.sh("box", "echo runs on > file").await;
    tenant.pause_sandbox("box").await.unwrap();
    refused(tenant.try_sh("box", "true").await, Reason::NotAllowed, &only);
    refused(tenant.resume_sandbox("box").await, Reason::NotAllowed, &only);
    assert_eq!(tenant.state_of("box").await, State::Paused);
    tenant.stop_sandbox("box").await.unwrap();
    refused(tenant.start_sandbox("box").await, Reason::NotAllowed, &only);

    restrict(Runtime::Unspecified).await;
    tenant.start_sandbox("box").await.unwrap();
    assert_eq!(tenant.sh("box", "cat file").await, "runs on");
}

#[tokio::test]
async fn a_host_shows_its_runtimes_age_and_below_the_minimum_takes_no_new_sandbox() {
    let mut tenant = Tenant::on(&Mesh::with(&[])).await.patient();
    tenant.sandbox("old").await;
    let listed = async |tenant: &Tenant| {
        let token = &tenant.mesh.dev.manifest.admin_token;
        let listed =
            tenant.berth().args(["host", "list"]).env("BERTH_ADMIN_TOKEN", token).output().await;
        String::from_utf8(listed.unwrap().stdout).unwrap()
    };
    let version = tenant.mesh.admin().get_host("host-1").await.unwrap().engines.remove(0).version;
    let shown = listed(&tenant).await;
    assert!(
        shown.contains(&format!("{} {version} (", *RUNTIME)) && shown.contains(" days old)"),
        "{shown}"
    );

    tenant.restart_mesh_with(&[("BERTH_MIN_RUNTIME_VERSIONS", "gvisor=20990101,Firecracker=99.0")]);
    assert!(listed(&tenant).await.contains("days old, below the minimum)"));
    refused(
        tenant.try_sandbox("new", Sandbox::default()).await,
        Reason::NoCapacity,
        "below the minimum",
    );
    tenant.stop_sandbox("old").await.unwrap();
    tenant.start_sandbox("old").await.unwrap();
}
