//! The least that an operator's settings may be.

use std::net::Ipv4Addr;

use berth_api::limits::GIB;
use tempfile::TempDir;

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
    let directory = TempDir::with_prefix_in("berth-test-", "/var/tmp").unwrap();
    let guest_agent = programs().guest_agent();
    let settings = [
        ("BERTH_GUEST_AGENT", guest_agent.to_str().unwrap()),
        ("BERTH_HOST_NAME", "small"),
        ("BERTH_DATA_DIR", directory.path().to_str().unwrap()),
        ("BERTH_POOL_SIZE", &(2 * GIB - 1).to_string()),
    ];
    let said = last_words(&mesh, "host-agent", &settings).await;
    assert!(said.contains("needs 2 GiB"), "{said}");
}
