//! A sandbox's own network: what lies beside it is out of reach, and every kind of run has one.

use std::fs;

use berth_api::{
    Reason,
    policy::v1::audit_event::Verdict,
    scheduler::v1::{Sandbox, sandbox::State},
};
use berth_client::{Command, command};
use serde_json::{Value, json};

use crate::{
    egress::{
        sealed::{OUTSIDE, sealed_alone},
        site::Site,
        witness::Echo,
    },
    harness::{Leaks, Mesh, NO_TIMER, Shell, Tenant, all, eventually, in_microvms, refused},
};

const GUEST: &str = "198.18.0.2";
const GATEWAY: &str = "198.18.0.1";
/// Each sandbox's own server, which says its name.
const SERVE: &str = "httpd -p 8080 -h /run/berth";
const INJECT: &str = r#"host: api.test, inject: { header: X-Key, value: "plain {secret:key}" }"#;

async fn contract(tenant: &Tenant, sandbox: &str) -> Value {
    serde_json::from_str(&tenant.sh(sandbox, "cat /run/berth/contract.json").await).unwrap()
}

/// Asserts that it gets out, with and without inspection, and that its server has gone on.
async fn is_connected(site: &Site, sandbox: &str) {
    let own = ["127.0.0.1", "[::1]", GUEST].map(|at| format!("http://{at}:8080/name")).join(" ");
    let answers = site.curl(sandbox, &format!("https://open.test/ https://api.test/ {own}")).await;
    assert_eq!(answers, ["ok", "ok", sandbox, sandbox, sandbox].join("\n"));
}

/// What answers a request that no policy allows. Only a proxy would.
async fn denial(tenant: &Tenant, sandbox: &str) -> String {
    let request = format!(r"printf 'GET / HTTP/1.0\r\nHost: {OUTSIDE}\r\n\r\n'");
    tenant.sh(sandbox, &format!("{request} | timeout 50 nc {OUTSIDE} 80 2>&1 || true")).await
}

#[test]
fn every_run_gets_out_and_none_reaches_a_neighbour_or_the_mesh() {
    let settings = [
        ("BERTH_EGRESS_ALLOW_PRIVATE", "192.0.2.0/24,127.0.0.0/8,198.18.0.0/15"),
        ("BERTH_WARM_SANDBOXES", "1"),
        NO_TIMER,
    ];
    sealed_alone(&settings, async |site| {
        site.set_secret("key", "unseen").await.unwrap();
        site.equip(|_| ()).await;
        a_warm_start_has_a_network_and_knows_its_rules(site).await;
        saved_memory_finds_a_network(site).await;
        nothing_beside_it_is_reached(site).await;

        // The doors are opened again, and a change is still followed.
        site.mesh.crash("host-1").await;
        site.mesh.await_serving().await;
        let version = site.allow("box", &["host: open.test", INJECT]).await.version;
        let shown = async || contract(site, "box").await["policy"]["version"] == version;
        eventually("the new version is in force", shown).await;
        is_connected(site, "box").await;

        let interfaces = fs::read_to_string("/proc/thread-self/net/dev").unwrap();
        assert!(!interfaces.contains("eth"), "the host has got an interface: {interfaces}");
    });
}

async fn a_warm_start_has_a_network_and_knows_its_rules(site: &Site) {
    eventually("there is a spare", async || !site.mesh.spares("booted").is_empty()).await;
    let spare = site.mesh.spares("booted").remove(0);
    site.start_with("box", &["host: open.test, ports: [443]", INJECT]).await;
    assert_eq!(site.instance_of("box").await, spare);
    site.sh("box", SERVE).await;
    is_connected(site, "box").await;

    let contract = contract(site, "box").await;
    let rules =
        json!([{ "host": "open.test", "ports": [443] }, { "host": "api.test", "inject": "X-Key" }]);
    assert_eq!(contract["egress"], rules);
    assert_eq!(contract["policy"], json!({ "name": "box", "version": 1 }));

    let script = ["curl", "-sS", "https://api.test/"];
    let as_agent = Command { user: "agent".into(), ..command(script) };
    let outcome = site.run("box", as_agent).await.unwrap();
    assert_eq!(outcome.stdout, b"ok\n"[..], "{outcome:?}");
}

async fn saved_memory_finds_a_network(site: &Site) {
    // A connection to the outside is open at each save.
    let _held = Shell::start(site, "box", "sleep 600 | nc open.test 443 >/dev/null 2>&1 &").await;
    site.fork_live("sandboxes/box", "twin").await.unwrap();
    is_connected(site, "twin").await;
    is_connected(site, "box").await;
    site.pause_sandbox("box").await.unwrap();
    is_connected(site, "box").await;
}

/// Even with a policy for everything, on a host that allows its loopback and the sandboxes' range.
async fn nothing_beside_it_is_reached(site: &Site) {
    let echo = Echo::start().await;
    let processes = site.mesh.dev.manifest.processes.values();
    let mesh = processes.flat_map(|at| at.metrics.into_iter().chain([at.address]));
    let mesh = Vec::from_iter(mesh.map(|address| address.port()));
    let ports = [&[8081, echo.port], &mesh[..]].concat();
    let rules = ["host: '*'", "cidr: 0.0.0.0/0"].map(|to| format!("{to}, ports: {ports:?}"));
    site.allow("all", &[&rules[0], &rules[1]]).await;
    site.rebind("twin", "all").await;
    site.sh("box", "httpd -p 8081 -h /run/berth").await;

    let talk = async |address: &str, port: u16| {
        let script =
            format!("echo 'GET /name HTTP/1.0\n' | timeout 50 nc {address} {port} || true");
        site.sh("twin", &script).await
    };
    assert!(talk(OUTSIDE, echo.port).await.starts_with("hello"));
    for (address, port) in [(GUEST, 8081), ("198.18.0.6", 8081), (GATEWAY, echo.port)] {
        let answer = talk(address, port).await;
        assert!(!answer.contains("200 OK") && !answer.contains("hello"), "{address}: {answer}");
    }
    assert_eq!(echo.heard.text(), format!("tcp {OUTSIDE}\n"));

    let urls = Vec::from_iter(mesh.iter().map(|port| format!("http://loopback.test:{port}/")));
    let answers = site.curl("twin", &urls.join(" ")).await;
    assert_eq!(answers.matches("the mesh's own").count(), mesh.len(), "{answers}");
}

#[tokio::test]
#[ignore = "slow: it restarts a mesh"]
async fn memory_that_was_saved_with_no_network_loads_with_one() {
    let mut tenant = Tenant::on(&Mesh::with(&[("BERTH_NETWORK", "false")])).await;
    tenant.apply_policy("name: none").await.unwrap();
    let bound = Sandbox { policy: "none".into(), ..Default::default() };
    refused(tenant.try_sandbox("bound", bound).await, Reason::NoCapacity, "polic");
    tenant.sandbox("box").await;
    let shell = Shell::start(&tenant, "box", &format!("value=kept; {SERVE}")).await;
    assert_eq!(tenant.sh("box", "ip address").await.contains("eth0"), in_microvms());
    assert!(!tenant.instance_of("box").await.directory.join("gate").exists());
    tenant.pause_sandbox("box").await.unwrap();

    tenant.restart_mesh();
    let leaks = Leaks::watch(&tenant.mesh);
    assert_eq!(tenant.state_of("box").await, State::Paused);
    assert_eq!(shell.through(&tenant).value().await, "kept");
    assert_eq!(tenant.sh("box", "wget -qO- http://127.0.0.1:8080/name").await, "box");
    assert!(denial(&tenant, "box").await.contains("egress denied"));
    tenant.delete_sandbox("box", true).await.unwrap();
    leaks.await_none(&tenant).await;
}

#[tokio::test]
#[ignore = "slow: it moves a sandbox"]
async fn the_next_host_has_the_policy_after_a_move() {
    let tenant = Tenant::on_first_of(&Mesh::pair(&[NO_TIMER])).await;
    tenant.apply_policy("name: shut").await.unwrap();
    let bound = Sandbox { policy: "shut".into(), ..Default::default() };
    tenant.try_sandbox("box", bound).await.unwrap();
    let shell = Shell::start(&tenant, "box", "value=kept").await;

    tenant.mesh.uncordon("host-2").await;
    tenant.mesh.admin().drain_host("host-1").await.unwrap();
    tenant.await_running_on("box", "host-2").await;
    assert_eq!(shell.value().await, "kept");
    assert!(denial(&tenant, "box").await.contains("egress denied"));
    eventually("the denial is audited", async || {
        let events = all(tenant.audit("box")).await;
        events.iter().any(|event| event.verdict() == Verdict::Denied && event.policy == "shut")
    })
    .await;
}
