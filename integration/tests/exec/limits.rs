use berth_api::{process::v1::exit::Cause, scheduler::v1::ending};
use berth_client::{Reason, Resources, Sandbox, Source, command};

use super::{read_until, running, sh};
use crate::harness::{Tenant, eventually, in_microvms, refused};

async fn limited(resources: Resources) -> Tenant {
    let tenant = Tenant::new().await;
    let settings = Sandbox { resources: Some(resources), ..<_>::default() };
    tenant.try_sandbox("box", settings).await.unwrap();
    tenant
}

#[tokio::test]
async fn four_times_the_memory_limit_is_out_of_memory_and_files_survive() {
    let tenant = limited(Resources { memory_bytes: 128 << 20, ..<_>::default() }).await;
    let script = "echo work >note; echo root >/note; dd if=/dev/urandom iflag=fullblock of=/dev/null bs=512M count=1";
    let exit = tenant.try_sh("box", script).await.unwrap().exit;
    assert_eq!((exit.cause(), exit.code), (Cause::OutOfMemory, 137));

    if in_microvms() {
        // The guest's own kernel has killed only the command.
        return assert_eq!(tenant.sh("box", "cat note /note").await, "work\nroot");
    }
    eventually("the sandbox says why it stopped", async || {
        let ending = tenant.get_sandbox("box").await.unwrap().last_ending;
        ending.is_some_and(|ending| ending.cause() == ending::Cause::OutOfMemory)
    })
    .await;
    refused(tenant.try_sh("box", "true").await, Reason::SandboxNotRunning, "memory");
    tenant.start_sandbox("box").await.unwrap();
    assert_eq!(tenant.sh("box", "cat note /note").await, "work\nroot");
}

#[tokio::test]
async fn at_the_process_limit_a_command_is_refused_until_another_ends() {
    let tenant = limited(Resources { max_processes: 16, ..<_>::default() }).await;
    let sleep = async || tenant.start_process("box", command(["sleep", "1000"])).await;
    let first = sleep().await.unwrap();
    for _ in 1..16 {
        sleep().await.unwrap();
    }
    refused(sleep().await, Reason::LimitExceeded, "16");
    tenant.process("box", &first.id).kill().await.unwrap();
    sleep().await.unwrap();
}

#[tokio::test]
async fn a_fork_bomb_is_contained_and_can_be_killed() {
    let tenant = limited(Resources { max_processes: 64, cpus: 0.5, ..<_>::default() }).await;
    let script = "bomb() { bomb | bomb & sleep 1000; }; mkfifo never; bomb & read x <never";
    let mut bomb = tenant.exec("box", sh(script)).await.unwrap();
    let complaint = read_until(&mut bomb, "\n").await;
    assert!(complaint.contains("can't fork"), "{complaint}");

    tenant.files("box").write("note", Source::bytes("served"), None).await.unwrap();
    bomb.handle().kill().await.unwrap();
    assert_eq!(running(&tenant, "sleep").await, 0);
    assert_eq!(tenant.sh("box", "cat note").await, "served");
}
