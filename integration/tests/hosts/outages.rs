//! An outage of the control plane ends no sandbox and loses no host.

use std::time::Duration;

use berth_api::scheduler::v1::host;
use berth_client::Since;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    events::history,
    harness::{Mesh, NO_TIMER, SHORT_LEASE, Tenant, eventually},
    memory::keep,
};

/// Three short leases: a host that was silent for this long would be lost.
const OUTAGE: Duration = Duration::from_secs(15);

async fn flush_redis(mesh: &Mesh) {
    let manifest = &mesh.dev.manifest;
    let mut redis = TcpStream::connect(manifest.processes["redis"].address).await.unwrap();
    let commands = format!("AUTH {}\r\nFLUSHALL\r\n", manifest.password);
    redis.write_all(commands.as_bytes()).await.unwrap();
    let mut answers = [0; 10];
    redis.read_exact(&mut answers).await.unwrap();
    assert_eq!(&answers, b"+OK\r\n+OK\r\n");
}

#[tokio::test]
async fn a_host_freezes_while_the_scheduler_is_away_and_no_outage_ends_a_sandbox() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER, SHORT_LEASE])).await;
    let mesh = &tenant.mesh;
    let before = tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    // With a point and a host to go to, a false alarm would move it and lose the later value.
    tenant.store("box", "saved").await;
    mesh.uncordon("host-2").await;
    shell.ask("value=later").await;
    let (instance, events) =
        (tenant.instance_of("box").await, history(&tenant, Since::Start).await);
    let nothing_happened = async || {
        eventually("it is thawed", async || !instance.is_frozen()).await;
        for host in ["host-1", "host-2"] {
            mesh.await_host(host, host::State::Ready).await;
        }
        assert_eq!(shell.value().await, "later");
        assert_eq!(tenant.get_sandbox("box").await.unwrap(), before);
        assert_eq!(history(&tenant, Since::Start).await, events);
    };

    for process in ["scheduler", "postgres"] {
        assert!(!instance.is_frozen());
        mesh.take_down(process);
        tokio::time::sleep(OUTAGE).await;
        if process == "scheduler" {
            eventually("the host freezes its sandbox", async || instance.is_frozen()).await;
        }
        mesh.bring_up(process);
        nothing_happened().await;
    }

    flush_redis(mesh).await;
    nothing_happened().await;
    mesh.take_down("redis");
    tenant.sandbox("placed").await;
    assert_eq!(shell.value().await, "later");
    mesh.bring_up("redis");
    mesh.await_host("host-1", host::State::Ready).await;
    assert_eq!(shell.value().await, "later");
    assert_eq!(tenant.get_sandbox("box").await.unwrap(), before);
}
