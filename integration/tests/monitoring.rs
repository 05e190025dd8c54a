//! The rules and dashboards in deploy/monitoring, against a real Prometheus and their manual.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use berth_api::Reason;
use berth_sys::port::Port;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Child;

use crate::{
    harness::{Mesh, Tenant, eventually, eventually_empty, names, refused},
    scopes::with_files,
};

const MANUAL: &str = include_str!("../../docs/monitoring.md");

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/monitoring").join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// The scraped and the recorded metrics that `text` names.
fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != ':');
    words.filter(|word| word.starts_with("berth_") || word.starts_with("berth:")).collect()
}

/// Every query of every dashboard, as Grafana would send it.
fn dashboard_queries() -> Vec<String> {
    let mut queries = Vec::new();
    for name in names(&path("dashboards")) {
        let dashboard: Value = serde_json::from_str(&read(&format!("dashboards/{name}"))).unwrap();
        for panel in dashboard["panels"].as_array().unwrap() {
            assert_eq!(panel["datasource"]["uid"], "${datasource}", "{panel}");
            for target in panel["targets"].as_array().unwrap() {
                queries.push(target["expr"].as_str().unwrap().replace("$__rate_interval", "1m"));
            }
        }
    }
    assert!(!queries.is_empty());
    queries
}

struct Prometheus {
    _child: Child,
    _directory: TempDir,
    port: Port,
    http: reqwest::Client,
}

impl Prometheus {
    /// Scrapes the first region, under the example's job names.
    fn watching(mesh: &Mesh) -> Self {
        let (example, mut jobs) = (read("prometheus.yml"), Vec::new());
        for (name, listener) in &mesh.dev.manifest.processes {
            let Some(address) = listener.metrics else { continue };
            let job = format!("berth-{}", name.replace("host-1", "host-agent"));
            assert!(example.contains(&format!("job_name: {job},")), "the example lacks {job}");
            let targets = [address.to_string()];
            jobs.push(json!({ "job_name": job, "static_configs": [{ "targets": targets }] }));
        }
        let settings = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [path("alerts.yml")],
            "scrape_configs": jobs,
        });
        let (directory, port) = (TempDir::new().unwrap(), Port::any().unwrap());
        fs::write(directory.path().join("prometheus.yml"), settings.to_string()).unwrap();
        let child = tokio::process::Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"])
            .arg(format!("--web.listen-address={}", port.address))
            .current_dir(directory.path())
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .expect("`make setup` installs prometheus");
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        Self { _child: child, _directory: directory, port, http }
    }

    /// The series that a query gives now: none if it is wrong, or if the server is still starting.
    async fn query(&self, query: &str) -> Vec<Value> {
        let url = format!("http://{}/api/v1/query", self.port.address);
        let Ok(response) = self.http.get(url).query(&[("query", query)]).send().await else {
            return Vec::new();
        };
        let answer: Value = response.json().await.unwrap_or_default();
        answer["data"]["result"].as_array().cloned().unwrap_or_default()
    }
}

#[test]
fn promtool_passes_the_rules_their_tests_and_the_example() {
    let checks: [&[&str]; 3] = [
        &["check", "rules", "--lint-fatal", "alerts.yml"],
        &["check", "config", "prometheus.yml"],
        &["test", "rules", "alerts.test.yml"],
    ];
    for check in checks {
        let output = Command::new("promtool").args(check).current_dir(path("")).output();
        let output = output.expect("`make setup` installs promtool");
        let said = [output.stdout, output.stderr].concat();
        assert!(output.status.success(), "{check:?}: {}", String::from_utf8_lossy(&said));
    }
}

#[test]
fn every_alert_has_a_runbook_entry_and_a_test() {
    let (rules, tests) = (read("alerts.yml"), read("alerts.test.yml"));
    let mut alerts = BTreeSet::new();
    for rule in rules.split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        let link = format!("runbook: docs/monitoring.md#{}\n", name.to_lowercase());
        for part in ["severity: ", "summary: ", link.as_str()] {
            assert!(rule.contains(part), "{name} lacks {part}");
        }
        assert!(tests.contains(&format!("alertname=\"{name}\"")), "no test fires {name}");
        alerts.insert(name);
    }
    assert!(!alerts.is_empty());
    assert_eq!(
        alerts,
        BTreeSet::from_iter(MANUAL.lines().filter_map(|it| it.strip_prefix("### ")))
    );

    let faults = rules.split("result=~\"").nth(1).unwrap().split('"').next().unwrap();
    for fault in faults.split('|') {
        assert!(Reason::parse(fault).is_some(), "{fault} is no reason");
        assert!(MANUAL.contains(&format!("`{fault}`")), "the manual lacks {fault}");
    }
}

#[tokio::test]
async fn the_dashboards_rules_and_manual_match_what_prometheus_scrapes() {
    let mesh = Mesh::private(|dev| _ = dev.args(["--regions", "2"]));
    let prometheus = Prometheus::watching(&mesh);
    let tenant = Tenant::on(&mesh).await;
    let _shell = with_files(&tenant, "read_only: [judged]").await;
    assert_ne!(tenant.try_sh("box", "mkdir judged").await.unwrap().exit.code, 0);
    refused(tenant.get_volume("none").await, Reason::NotFound, "none");

    let mut queries = dashboard_queries();
    queries.extend(metrics_in(&read("alerts.yml")).into_iter().map(String::from));
    for query in &queries {
        let what = format!("{query} gives a series");
        eventually(&what, async || !prometheus.query(query).await.is_empty()).await;
    }

    let rows = MANUAL.lines().filter(|line| line.starts_with("| `berth_"));
    let documented = BTreeSet::from_iter(rows.flat_map(metrics_in).map(String::from));
    eventually_empty("these are either scraped or in the manual, and not both", async || {
        let series = prometheus.query(r#"count by (__name__) ({__name__=~"berth_.*"})"#).await;
        let scraped = BTreeSet::from_iter(series.iter().map(|it| {
            let name = it["metric"]["__name__"].as_str().unwrap();
            let histogram =
                ["_bucket", "_count", "_sum"].iter().find_map(|end| name.strip_suffix(*end));
            histogram.unwrap_or(name).to_owned()
        }));
        Vec::from_iter(scraped.symmetric_difference(&documented).cloned())
    })
    .await;
}
