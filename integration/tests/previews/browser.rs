//! A preview in headless Chromium, in a network with no way out.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::process::Command;

use super::{APPLICATION, Visitor, start_application};
use crate::{egress::sealed::sealed, harness::eventually};

/// It reports a cookie that came with a redirect, two messages of a WebSocket, and whether it could
/// read the preview at OTHER.
const PAGE: &str = r#"<script type="module">
const head = await (await fetch("/login")).text();
const socket = new WebSocket(`ws://${location.host}/socket`);
const message = () => new Promise(done => socket.onmessage = event => done(event.data));
const greeting = await message();
socket.send("x");
const echo = await message();
const other = await fetch("OTHERhead").then(() => "read", () => "apart");
const token = head.includes(location.hostname.split(".")[0]) ? "leaked" : "kept";
await fetch(`/report?${[head.match(/Cookie: (.*)/)[1], greeting, echo, other, token]}`);
</script>"#;

#[rustfmt::skip]
const OPTIONS: [&str; 11] = [
    "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run",
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--disable-breakpad", "--no-proxy-server", "--remote-debugging-port=0",
];

/// Ends the browser along with its helpers.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        kill_process_group(self.0, Signal::KILL).ok();
    }
}

#[test]
#[ignore = "slow: it starts a browser"]
fn chromium_runs_a_previews_page_in_an_origin_of_its_own() {
    sealed(async |site| {
        start_application(site).await;
        let (visitor, other) =
            (Visitor::of(site, APPLICATION).await, Visitor::of(site, APPLICATION).await);
        let page = PAGE.replace("OTHER", other.url.as_str());
        site.sh("box", &format!("cat >/workspace/page.html <<'END'\n{page}\nEND")).await;

        let home = TempDir::new().unwrap();
        let mut chromium = Command::new("chromium");
        chromium.args(OPTIONS).arg(visitor.url.join("/page").unwrap().as_str());
        chromium.arg(format!("--user-data-dir={}", home.path().display()));
        chromium.env("HOME", home.path()).env("TMPDIR", home.path()).process_group(0);
        let browser = chromium.stderr(Stdio::null()).spawn().expect("chromium is installed");
        let _group = Group(Pid::from_raw(browser.id().unwrap() as i32).unwrap());

        let report = async || site.sh("box", "cat /tmp/report 2>/dev/null || true").await;
        eventually("the page reports", async || !report().await.is_empty()).await;
        assert_eq!(report().await, "a=1,hello,x,apart,kept");
    });
}
