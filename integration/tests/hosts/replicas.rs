//! Every service runs as two replicas, and either is enough.

use berth_client::Client;

use crate::{
    harness::{Mesh, NO_TIMER, Tenant, other_host},
    memory::keep,
};

const SERVICES: [&str; 4] = ["policy", "scheduler", "volume", "snapshot"];

#[tokio::test]
async fn either_replica_of_every_service_carries_on_without_the_other() {
    let mesh =
        Mesh::private(|dev| _ = dev.args(["--hosts", "2", "--replicas", "2"]).envs([NO_TIMER]));
    let (tenant, mut host) = (Tenant::on_first_of(&mesh).await, "host-1");
    let before = tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    let second_gateway = Client::new(mesh.dev.manifest.url("gateway-2"), &tenant.token).unwrap();

    for (round, suffix) in ["", "-2"].into_iter().enumerate() {
        let victims = SERVICES.map(|service| format!("{service}{suffix}"));
        for victim in &victims {
            // Killed as work begins that passes through every service, and then kept away.
            let work = async {
                tenant.sh("box", &format!("echo {victim} > file")).await;
                tenant.store("box", victim).await;
                let source = format!("snapshots/{victim}");
                tenant.fork_sandbox(&source, "child", 0, <_>::default()).await.unwrap();
            };
            tokio::join!(work, mesh.crash(victim));
            mesh.take_down(victim);
            assert_eq!(tenant.sh("child", "cat file").await, *victim);
            tenant.delete_sandbox("child", true).await.unwrap();
        }

        // One of each is away now.
        let newcomer = Tenant::on(&mesh).await;
        newcomer.await_image("busybox").await;
        mesh.uncordon(other_host(host)).await;
        mesh.admin().drain_host(host).await.unwrap();
        host = other_host(host);
        shell.ask(&format!("value=$value-{round}")).await;
        mesh.collect(false).await;
        for victim in &victims {
            mesh.bring_up(victim);
        }
        mesh.await_serving().await;
    }

    mesh.assert_undamaged().await;
    mesh.take_down("gateway");
    assert_eq!(shell.through(&second_gateway).value().await, "kept-0-1");
    let after = second_gateway.get_sandbox("box").await.unwrap();
    assert_eq!((after.uid, after.last_ending, after.last_recovery), (before.uid, None, None));
}
