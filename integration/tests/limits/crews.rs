//! How many hosts and sandboxes each of a scheduler's background jobs works on at once. The hosts and
//! sandboxes are only rows. All their work hangs, and what has begun is seen by the lock that it holds.

use std::future::pending;

use axum::Router;
use tokio::{net::TcpListener, time::sleep};

use super::{
    Capped, copy_row,
    postgres::{Held, lock_key},
    queues::QUIET,
};
use crate::harness::{Mesh, NO_TIMER, eventually_empty, sql};

/// A job, its hosts at once, and the `state`, `plan`, `update_time` and `expire_time` of its sandboxes.
const JOBS: [(&str, usize, &str); 4] = [
    // Their plans are too recent to be taken for interrupted ones.
    ("drain", 1, r#"'stopping', '"expire"', now() + '1 day', NULL"#),
    ("evacuate", 2, "'running', NULL, now(), NULL"),
    ("expire", 2, "'running', NULL, now(), now()"),
    ("finish", 3, r#"'stopping', '"expire"', 'epoch', NULL"#),
];

#[tokio::test]
#[ignore = "slow: it waits for what must not happen"]
async fn each_background_job_takes_its_few_hosts_and_four_sandboxes_on_each() {
    let mesh = Mesh::with(&[NO_TIMER, ("BERTH_DEV_TLS", "false"), ("BERTH_HOST_LEASE", "10m")]);
    let tenant = Capped::on(&mesh).await;
    tenant.sandbox("box").await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let silent_agent = Router::new().fallback(async || pending::<()>().await);
    tokio::spawn(axum::serve(listener, silent_agent).into_future());

    // Each job has one host too many, and each host one sandbox.
    for (job, hosts, columns) in JOBS {
        let changed = format!(
            "'uid', gen_random_uuid(), 'id', '{job}-' || n, 'address', 'http://{address}',
             'cordoned', true, 'leased_until', now() + '1 day'"
        );
        copy_row(&mesh, "scheduler.hosts", "id = 'host-1'", hosts + 1, &changed).await;
        let sandboxes = format!(
            "INSERT INTO scheduler.sandboxes (uid, tenant_uid, tenant_id, id, labels, host, machine,
                 volume_uid, volume_id, creation, operation, state, plan, update_time, expire_time)
             SELECT gen_random_uuid(), tenant_uid, tenant_id, hosts.id || '-' || n, '{{}}', hosts.id,
                 machine, gen_random_uuid(), volume_id, creation, gen_random_uuid(), {columns}
             FROM scheduler.sandboxes AS model, scheduler.hosts, generate_series(1, 5) AS n
             WHERE model.id = 'box' AND hosts.id LIKE '{job}-%'"
        );
        sql(&mesh, &sandboxes).await;
    }
    // An evacuation calls no agent here, so it is held up at its first change to the row.
    let rows = "SELECT FROM scheduler.sandboxes WHERE host LIKE 'evacuate-%' FOR UPDATE";
    let _rows = Held::by(&mesh, rows).await;
    let due = "UPDATE scheduler.hosts SET lost = id LIKE 'evacuate-%', draining = id LIKE 'drain-%'
               WHERE id <> 'host-1'";
    sql(&mesh, due).await;

    let key = lock_key("scheduler");
    let busy = format!(
        "SELECT split_part(host, '-', 1), count(*) FROM scheduler.sandboxes JOIN pg_locks
             ON locktype = 'advisory' AND granted AND classid::bigint << 32 | objid::bigint = {key}
         GROUP BY host ORDER BY 1"
    );
    let expected = JOBS.map(|(job, hosts, _)| vec![format!("{job}|4"); hosts]).concat().join("\n");
    let other = async || Vec::from_iter(Some(sql(&mesh, &busy).await).filter(|it| *it != expected));
    eventually_empty("all that may begin has", other).await;
    sleep(QUIET).await;
    assert_eq!(sql(&mesh, &busy).await, expected);
}
