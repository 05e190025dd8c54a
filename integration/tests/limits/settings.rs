//! The least and the most that an operator's settings may be.

use std::net::Ipv4Addr;

use berth_api::limits::GIB;
use berth_sys::port::Port;
use tempfile::TempDir;

use super::store::UNREAD_KEY;
use crate::harness::{Mesh, NO_TIMER, Setting, in_time, programs};

const TOKENS: [&str; 3] = ["BERTH_MESH_TOKEN", "BERTH_ADMIN_TOKEN", "BERTH_REGION_TOKEN"];

/// What a program says as it refuses to start.
async fn last_words(mesh: &Mesh, program: &str, settings: &[Setting<'_>]) -> String {
    let mut replica = mesh.replica(program, (Ipv4Addr::LOCALHOST, 0).into());
    replica.env_clear().envs(TOKENS.map(|name| (name, "x".repeat(16))));
    replica.env("BERTH_DATABASE_URL", mesh.dev.manifest.database_url());
    let ended = in_time("it ends", replica.envs(settings.iter().copied()).output()).await.unwrap();
    assert!(!ended.status.success());
    String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap()
}

#[tokio::test]
#[ignore = "slow: it starts a mesh of its own"]
async fn a_token_has_sixteen_characters_and_a_pool_2_gib() {
    let mesh = Mesh::with(&[NO_TIMER]);
    let peers = format!("other={}", mesh.endpoint());
    let peers = ("BERTH_PEERS", peers.as_str());
    // It asks for Redis only once it has taken all three.
    let said = last_words(&mesh, "policy", &[peers]).await;
    assert!(said.contains("BERTH_REDIS_URL"), "{said}");
    for name in TOKENS {
        let said = last_words(&mesh, "policy", &[peers, (name, &"x".repeat(15))]).await;
        assert!(said.contains(&format!("{name} must have at least 16")), "{said}");
    }

    // `quotas` runs on pools of just that size.
    let said = with_too_small_a_pool(&mesh, &[]).await;
    assert!(said.contains("needs 2 GiB"), "{said}");
}

#[tokio::test]
#[ignore = "slow: it starts a mesh of its own"]
async fn usage_is_reported_every_second_to_every_hour_and_a_store_is_named_in_512_bytes() {
    let (mesh, nobody) = (Mesh::with(&[NO_TIMER]), Port::any().unwrap());
    let endpoint = format!("http://{}", nobody.address);
    let store = |bytes: usize| {
        let names = (1..=bytes).map(|at| if at % 60 == 0 { '/' } else { 'x' });
        format!("s3://{}", String::from_iter(names))
    };
    for (name, edge, past, cause) in [
        ("BERTH_USAGE_INTERVAL", "1s", "999ms", "from 1s to 1h"),
        ("BERTH_USAGE_INTERVAL", "1h", "1h 1s", "from 1s to 1h"),
        ("BERTH_OBJECT_STORE", &store(512), &store(513), "a bucket and an optional prefix"),
    ] {
        // One that passes gets as far as the pool.
        for (value, cause) in [(edge, "needs 2 GiB"), (past, cause)] {
            let own = [(name, value), ("BERTH_OBJECT_STORE_ENDPOINT", &endpoint)];
            let said = with_too_small_a_pool(&mesh, &[&own[..], &UNREAD_KEY].concat()).await;
            assert!(said.contains(cause), "{name}={value}: {said}");
        }
    }
}

/// The last words of a host agent whose pool is one byte short.
async fn with_too_small_a_pool(mesh: &Mesh, more: &[Setting<'_>]) -> String {
    let directory = TempDir::with_prefix_in("berth-test-", "/var/tmp").unwrap();
    let guest_agent = programs().guest_agent();
    let settings = [
        ("BERTH_GUEST_AGENT", guest_agent.to_str().unwrap()),
        ("BERTH_HOST_NAME", "small"),
        ("BERTH_DATA_DIR", directory.path().to_str().unwrap()),
        ("BERTH_POOL_SIZE", &(2 * GIB - 1).to_string()),
    ];
    last_words(mesh, "host-agent", &[&settings, more].concat()).await
}
