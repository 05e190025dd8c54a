//! A restart of Postgres frees a sandbox's lock, so two schedulers may carry out one plan.

use berth_api::scheduler::v1::sandbox::State;

use crate::{
    harness::{Mesh, NO_TIMER, Pretender, Tenant, eventually, sql},
    memory::keep,
};

#[tokio::test]
async fn a_move_that_fails_under_two_schedulers_while_runsc_hangs_keeps_its_processes() {
    let runsc = Pretender::first(
        r#"case " $* " in *" restore "*)
            mv $here/hold $here/held && { while [ -e $here/held ]; do sleep 0.05; done; exit 1; }
        esac"#,
    );
    let mesh = Mesh::private(|dev| {
        dev.args(["--hosts", "2", "--replicas", "2"]);
        dev.envs([NO_TIMER]).envs(runsc.variables.clone());
    });
    let tenant = Tenant::on_first_of(&mesh).await.patient();
    tenant.sandbox("box").await;
    let shell = keep(&tenant).await;
    mesh.uncordon("host-2").await;

    let fail_the_first_load = async {
        runsc.await_held().await;
        // Each attempt attaches the volume, and then calls the host.
        let generation = async || sql(&mesh, "SELECT generation FROM volume.volumes").await;
        let first = generation().await;
        mesh.crash("postgres").await;
        // Its retries last until Postgres is back.
        tenant.get_image("busybox").await.unwrap();
        eventually("the other scheduler tries too", async || generation().await != first).await;
        runsc.release();
    };
    runsc.hold_next();
    let admin = mesh.admin();
    // It may report the load that failed.
    let _ = tokio::join!(admin.drain_host("host-1"), fail_the_first_load);

    assert_eq!(shell.value().await, "kept");
    let after = tenant.get_sandbox("box").await.unwrap();
    assert_eq!((after.state(), after.last_ending), (State::Running, None));
}
