//! How many connections a replica opens to Postgres.

use std::process::Stdio;

use berth_client::Volume;
use futures::future::join_all;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
};

use super::{Capped, queues::stops_at};
use crate::harness::{Mesh, NO_TIMER, in_time, labels, sql};

/// A transaction that keeps its locks until it is dropped.
pub struct Held {
    _psql: Child,
}

impl Held {
    pub async fn by(mesh: &Mesh, statement: &str) -> Self {
        let mut psql = Command::new("psql");
        psql.args([&mesh.dev.manifest.database_url(), "-XAtq", "--set=ON_ERROR_STOP=1"]);
        psql.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut psql = psql.spawn().unwrap();
        let script = format!("BEGIN; {statement}; SELECT 'held';\n");
        psql.stdin.as_mut().unwrap().write_all(script.as_bytes()).await.unwrap();
        let mut lines = BufReader::new(psql.stdout.as_mut().unwrap()).lines();
        while in_time(statement, lines.next_line()).await.unwrap().expect(statement) != "held" {}
        Self { _psql: psql }
    }
}

/// SQL for the key of the advisory lock that a service takes on a row's `uid`.
pub fn lock_key(schema: &str) -> String {
    let hash = format!("encode(sha256('{schema}'::bytea || uuid_send(uid)), 'hex')");
    format!("(('x' || left({hash}, 16))::bit(64)::bigint & {})", i64::MAX)
}

#[tokio::test]
#[ignore = "slow: it waits for what must not happen"]
async fn a_replica_has_48_connections_for_locks_16_for_queries_and_one_more() {
    let mesh = Mesh::with(&[NO_TIMER]);
    let tenant = Capped::on(&mesh).await;
    tenant.create_volume("files", Volume::default()).await.unwrap();
    let alike = "tenant_uid, labels, state, size_bytes, host, holding";
    let twins = format!(
        "SET search_path = volume;
         INSERT INTO volumes (uid, id, {alike})
         SELECT gen_random_uuid(), 'twin-' || n, {alike}
         FROM volumes, generate_series(1, 49) AS n"
    );
    sql(&mesh, &twins).await;

    let connections_stop_at = async |most: usize, which: &str| {
        let count = format!(
            "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'berth-volume' AND {which}"
        );
        stops_at(most, which, async || sql(&mesh, &count).await.parse().unwrap()).await;
    };
    // In two steps, since a transaction that had read the table would keep it from being locked.
    let keys = format!("SELECT array_agg({}) FROM volume.volumes", lock_key("volume"));
    let keys = sql(&mesh, &keys).await;
    let all = format!("SELECT pg_advisory_xact_lock(unnest('{keys}'::bigint[]))");
    let _locks = Held::by(&mesh, &all).await;
    let updates = join_all((1..=49).map(|number| {
        let (name, labels) = (format!("twin-{number}"), labels(&[("is", "changed")]));
        tenant.update_volume(Volume { name, labels, ..Default::default() }, &["labels"])
    }));
    let then_reads = async {
        connections_stop_at(48, "wait_event = 'advisory'").await;
        let _table = Held::by(&mesh, "LOCK volume.volumes").await;
        let reads = join_all((0..17).map(|_| tenant.get_volume("files")));
        let counts = async {
            connections_stop_at(16, "wait_event = 'relation'").await;
            connections_stop_at(65, "true").await;
        };
        tokio::select! { ended = reads => panic!("{ended:?}"), () = counts => {} }
    };
    tokio::select! { ended = updates => panic!("{ended:?}"), () = then_reads => {} }
}
