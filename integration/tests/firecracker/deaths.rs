//! Each of a microVM's processes is killed in turn.

use berth_api::scheduler::v1::{ending::Cause, sandbox::State};
use berth_client::Reason;
use rustix::process::{Signal, kill_process};

use super::{SERVER, microvm};
use crate::{
    exec::{read_until, sh},
    harness::{Leaks, Mesh, Tenant, in_time, refused},
    memory::keep,
};

/// Says each number once it is in the file.
const COUNT: &str = "rm -f count; n=0; while :; do n=$((n + 1)); echo $n >> count; echo $n; done";

#[tokio::test]
async fn the_death_of_the_vmm_or_the_file_server_is_a_crash_that_keeps_every_write_and_leaks_nothing()
 {
    let tenant = Tenant::on(&Mesh::with(&[])).await;
    let leaks = Leaks::watch(&tenant.mesh);
    tenant.try_sandbox("box", microvm()).await.unwrap();
    for victim in ["pid", SERVER] {
        tenant.sh("box", &format!("echo {victim} > /etc/synced; sync")).await;
        let mut counting = tenant.exec("box", sh(COUNT)).await.unwrap();
        let mut said = String::new();
        while said.lines().count() < 20 {
            said += &read_until(&mut counting, "\n").await;
        }
        kill_process(tenant.instance_of("box").await.pid(victim), Signal::KILL).unwrap();

        let outcome = in_time("the command ends", counting.outcome()).await;
        refused(outcome, Reason::SandboxNotRunning, "");
        tenant.poll_until("box", State::Stopped).await;
        assert_eq!(
            tenant.get_sandbox("box").await.unwrap().last_ending.unwrap().cause(),
            Cause::Crashed
        );
        assert!(tenant.exported("volumes/box").await["count"].starts_with(&said));

        tenant.start_sandbox("box").await.unwrap();
        assert_eq!(tenant.sh("box", "cat /etc/synced").await, victim);
    }
    tenant.delete_sandbox("box", true).await.unwrap();
    leaks.await_none(&tenant).await;
}

#[tokio::test]
async fn a_microvm_and_its_open_files_outlive_the_host_agent_and_are_then_saved() {
    let tenant = Tenant::on(&Mesh::with(&[])).await.patient();
    let leaks = Leaks::watch(&tenant.mesh);
    tenant.try_sandbox("box", microvm()).await.unwrap();
    let shell = keep(&tenant).await;
    shell.ask("exec 3> open; echo before >&3").await;
    let instance = tenant.instance_of("box").await;

    tenant.mesh.crash("host-1").await;
    shell.ask("echo after >&3").await;
    assert_eq!(tenant.instance_of("box").await, instance);
    tenant.fork_live("sandboxes/box", "child").await.unwrap();
    assert_eq!(shell.of("child").ask("echo $value >&3; cat open").await, "before\nafter\nkept");
    assert_eq!(tenant.exported("volumes/box").await["open"], "before\nafter\n");

    for sandbox in ["box", "child"] {
        tenant.delete_sandbox(sandbox, true).await.unwrap();
    }
    leaks.await_none(&tenant).await;
}
