//! The steps of "Two regions" in docs/compose.md, with the real command.

use std::{fs, process::Command};

use tempfile::NamedTempFile;

use super::project::{Project, output};
use crate::harness::{busybox, eventually_none, programs};

const STOP_EU: &str =
    "stop gateway policy scheduler volume snapshot data-mount host-1 host-2 postgres redis s3";
const UP: [&str; 3] = ["up", "--detach", "--no-build"];

struct Region {
    endpoint: String,
    admin_token: String,
    token: String,
}

impl Region {
    /// Waits for its hosts. A gateway has a new port after each start.
    async fn reach(project: &Project, gateway: &str, hosts: &[&str], token: &str) -> Self {
        let endpoint = output(project.compose().args(["port", gateway, "7700"]));
        assert!(endpoint.starts_with("127.0.0.1:"), "{gateway} is open at {endpoint}");
        let admin_token = project.admin_token.clone();
        let region = Self { endpoint, admin_token, token: token.into() };
        let missing = || {
            let listed = region.command("host list").output().unwrap().stdout;
            let rows = rows(&String::from_utf8_lossy(&listed));
            let is_ready = |host: &str| rows.iter().any(|row| row[0] == host && row[1] == "ready");
            hosts.iter().copied().filter(|host| !is_ready(host)).collect::<Vec<_>>()
        };
        eventually_none("hosts that are not ready", missing).await;
        region
    }

    fn command(&self, words: &str) -> Command {
        let mut berth = Command::new(programs().berth());
        berth.args(words.split(' ')).env_clear().env("BERTH_ENDPOINT", &self.endpoint);
        berth.env("BERTH_ADMIN_TOKEN", &self.admin_token).env("BERTH_TOKEN", &self.token);
        berth
    }

    #[track_caller]
    fn berth(&self, words: &str) -> String {
        output(&mut self.command(words))
    }

    #[track_caller]
    fn sh(&self, sandbox: &str, script: &str) -> String {
        output(self.command("exec").args([sandbox, "--", "sh", "-c", script]))
    }

    fn volumes(&self) -> Vec<String> {
        rows(&self.berth("volume list")).into_iter().map(|row| row[0].clone()).collect()
    }

    /// Waits until the other region has all that this one has to send.
    async fn await_sent(&self) {
        let pending = || {
            let mut parts = rows(&self.berth("region status"));
            assert_eq!(parts.len(), 3, "{parts:?}");
            parts.retain(|part| part[1] != "reachable" || part[3] != "0");
            parts
        };
        eventually_none("backlogs", pending).await;
    }
}

/// The words of each line of a table, after its header.
fn rows(table: &str) -> Vec<Vec<String>> {
    table.lines().skip(1).map(|line| line.split_whitespace().map(String::from).collect()).collect()
}

#[tokio::test]
#[ignore = "slow"]
async fn a_volume_fails_over_to_the_second_region_and_comes_back() {
    let settings = [
        ("BERTH_US_PORT", "0"),
        ("BERTH_US_PREVIEW_PORT", "0"),
        // So that no timer replicates the write that is to be left behind.
        ("BERTH_DURABLE_INTERVAL", "0"),
        // Nor may its host be lost while a busy machine starts the region again.
        ("BERTH_HOST_LEASE", "60s"),
    ];
    let project = Project::new(&[], &settings).await;
    project.add_region();
    output(project.compose().args(UP));
    let mut eu = Region::reach(&project, "gateway", &["host-1", "host-2"], "").await;
    eu.token = eu.berth("tenant create acme --regions eu,us --replicate all");
    let us = Region::reach(&project, "us-gateway", &["us-host"], &eu.token).await;

    let image = NamedTempFile::new().unwrap();
    fs::write(&image, busybox()).unwrap();
    output(eu.command("image import base --durable").arg(image.path()));
    eu.berth("sandbox create work --image base");
    eu.sh("work", "echo one >notes");
    eu.berth("sandbox stop work --durable");
    eu.await_sent().await;
    eu.berth("sandbox start work");
    eu.sh("work", "echo two >>notes; sync");

    output(project.compose().args(STOP_EU.split(' ')));
    let said = us.berth("region promote work --force");
    assert!(said.starts_with("promoted volume work from eu\nfiles:"), "{said}");
    us.berth("sandbox create work --image base --volume work");
    assert_eq!(us.sh("work", "echo three >>notes; cat notes"), "one\nthree");

    output(project.compose().args(UP));
    let eu = Region::reach(&project, "gateway", &["host-1", "host-2"], &us.token).await;
    us.await_sent().await;
    let kept = eu.volumes();
    assert!(kept.len() == 1 && kept[0].starts_with("work-branch-"), "{kept:?}");
    assert_eq!(eu.sh("work", "cat notes"), "one\ntwo");

    us.berth("sandbox delete work");
    assert_eq!(eu.berth("region promote work"), "promoted volume work from us");
    eu.berth("sandbox create back --image base --volume work");
    assert_eq!(eu.sh("back", "cat notes"), "one\nthree");
    eventually_none("volumes that are left in us", || us.volumes()).await;
}
