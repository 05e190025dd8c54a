//! What a service does with a setting that is wrong.

use std::process::Command;

use crate::harness::programs;

#[test]
fn a_wrong_setting_stops_a_service_at_its_start_and_is_named() {
    // With its own, that is one region too many.
    let peers = Vec::from_iter((1..=16).map(|n| format!("r{n}=http://127.0.0.1:1"))).join(",");
    for (service, name, value) in [
        ("volume", "BERTH_PEERS", "us"),
        ("volume", "BERTH_REGION", "two words"),
        ("snapshot", "BERTH_PEERS", "us=ftp://127.0.0.1"),
        ("snapshot", "BERTH_PEERS", peers.as_str()),
        ("policy", "BERTH_HOST_AUTHORITY", "/nonexistent"),
        ("scheduler", "BERTH_HOST_LEASE", "1ms"),
        ("scheduler", "BERTH_DATABASE_URL", "nowhere"),
        ("gateway", "BERTH_LISTEN", "7700"),
        ("gateway", "BERTH_LOG", "a=b=c"),
        ("gateway", "BERTH_REDIS_URL", "nowhere"),
        ("host-agent", "BERTH_USAGE_INTERVAL", "0s"),
    ] {
        let mut command = Command::new(programs().service(service));
        command.env_clear().envs([("BERTH_LISTEN", "127.0.0.1:0"), ("BERTH_HOST_NAME", "host")]);
        command.envs(
            ["BERTH_MESH_TOKEN", "BERTH_REGION_TOKEN"].map(|name| (name, "sixteen-characters")),
        );
        let output = command.env(name, value).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(name), "{name}: {said}");
    }
}
