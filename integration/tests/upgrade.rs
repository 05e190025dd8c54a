//! Replacing the services while they are in use.

use std::cell::Cell;

use rustix::process::Signal;

use crate::harness::{Mesh, NO_TIMER, Tenant, all, eventually, sql};

/// What a later release may do: it adds a column to every table, and notes its migrations.
const LATER_RELEASE: &str = "DO $$ DECLARE it record; BEGIN
    FOR it IN SELECT schemaname AS schema, tablename AS name FROM pg_tables
        WHERE schemaname IN ('policy', 'scheduler', 'volume', 'snapshot', 'data_mount')
    LOOP
        EXECUTE CASE WHEN it.name LIKE '%migrations'
            THEN format($f$INSERT INTO %I.%I VALUES (9999, 'later', now(), true, '', 0)$f$, it.schema, it.name)
            ELSE format('ALTER TABLE %I.%I ADD %I integer', it.schema, it.name, 'later_' || it.name) END;
        COMMIT;
    END LOOP;
END $$";

#[tokio::test]
async fn a_later_releases_migration_and_a_roll_of_every_service_fail_no_call() {
    let mesh = Mesh::private(|dev| _ = dev.args(["--replicas", "2"]).envs([NO_TIMER]));
    let tenant = Tenant::on(&mesh).await;
    tenant.sandbox("box").await;
    let (rounds, done) = (Cell::new(0), Cell::new(false));
    let load = async {
        while !done.get() {
            let id = format!("round-{}", rounds.get());
            tenant.sh("box", &format!("echo {id} >> file")).await;
            tenant.store("box", &id).await;
            tenant.fork_sandbox(&format!("snapshots/{id}"), &id, 0, <_>::default()).await.unwrap();
            assert_eq!(tenant.sh(&id, "tail -n 1 file").await, id);
            tenant.delete_sandbox(&id, true).await.unwrap();
            tenant.apply_policy(format!("name: {id}")).await.unwrap();
            assert!(all(tenant.list_mounts(<_>::default())).await.is_empty());
            rounds.set(rounds.get() + 1);
        }
    };
    let next_round = async || {
        let now = rounds.get();
        eventually("a round ends", async || rounds.get() > now).await;
    };
    let roll = async {
        next_round().await;
        sql(&mesh, LATER_RELEASE).await;
        next_round().await;
        for (name, _) in mesh.dev.manifest.members() {
            let old = mesh.dev.pid(name).unwrap();
            mesh.signal(name, Signal::TERM);
            eventually("a restart", async || mesh.dev.pid(name).is_ok_and(|new| new != old)).await;
            mesh.await_serving().await;
        }
        next_round().await;
        done.set(true);
    };
    tokio::join!(load, roll);
    let expected = Vec::from_iter((0..rounds.get()).map(|round| format!("round-{round}")));
    assert_eq!(tenant.sh("box", "cat file").await, expected.join("\n"));
}
