//! With the proxy, the policy service or the host agent down, nothing opens up.

use std::fs;

use rustix::process::{Signal, kill_process};

use super::{
    API, BEARER, OPEN, TOKEN,
    sealed::{OUTSIDE, sealed_alone},
    site::Site,
};
use crate::harness::{Shell, eventually};

/// Tries a name that is allowed, and a name and an address that are not.
async fn try_to_get_out(site: &Site) {
    let route = format!("--resolve other.test:443:{OUTSIDE}");
    let urls = format!("https://other.test/out https://open.test/out http://{OUTSIDE}/out");
    let script = format!("timeout 2 curl -sZ {route} {urls}; true");
    site.sh("box", &script).await;
    assert_eq!(site.mock.seen("/out"), []);
}

async fn await_working(site: &Site, path: &str) {
    let script = format!("curl -s -m 50 https://api.test{path}");
    let works = async || site.try_sh("box", &script).await.is_ok_and(|it| it.stdout == b"ok\n"[..]);
    eventually("it works again", works).await;
    assert_eq!(site.mock.credentials(path).last().unwrap(), BEARER);
}

#[test]
fn nothing_opens_up_in_an_outage_and_all_works_after_it() {
    sealed_alone(&[], async |site| {
        site.set_secret("token", TOKEN).await.unwrap();
        site.start_with("box", &[API, OPEN]).await;
        let incarnation = site.incarnation("box").await;

        let first = site.mesh.proxy_of("host-1").expect("the proxy runs");
        let status =
            fs::read_to_string(format!("/proc/{}/status", first.as_raw_nonzero())).unwrap();
        assert!(status.contains("CapEff:\t0000000000000000") && !status.contains("Uid:\t0"));
        kill_process(first, Signal::STOP).unwrap();
        try_to_get_out(site).await;
        kill_process(first, Signal::KILL).unwrap();
        await_working(site, "/after-the-proxy").await;
        assert_ne!(site.mesh.proxy_of("host-1"), Some(first));

        // The gateway needs the policy service too, so the sandbox is left to try by itself.
        let script = format!(
            "while :; do curl -sZ -m 1 https://api.test/meanwhile http://{OUTSIDE}/out \
             https://other.test/out >/dev/null; echo >>rounds; sleep 0.1; done"
        );
        Shell::start(site, "box", &format!("({script}) 2>/dev/null &")).await;
        let calls = || site.mock.seen("/meanwhile").len();
        let volume = site.get_volume("box").await.unwrap().uid;
        let rounds = site.pool().join("volumes").join(volume).join("rounds");
        let await_rounds = async || {
            let count = || fs::read(&rounds).unwrap_or_default().len();
            let before = count();
            eventually("it has tried again", async || count() >= before + 2).await;
        };

        // The last grant stays in force.
        site.mesh.take_down("policy");
        let before = calls();
        eventually("calls go on", async || calls() > before + 1).await;

        // A new agent has none, and nobody to ask.
        site.mesh.take_down("host-1");
        await_rounds().await;
        let before = calls();
        await_rounds().await;
        site.mesh.bring_up("host-1");
        eventually("there is a proxy", async || site.mesh.proxy_of("host-1").is_some()).await;
        await_rounds().await;
        assert_eq!(calls(), before);

        site.mesh.bring_up("policy");
        await_working(site, "/after-the-rest").await;
        assert_eq!(site.mock.seen("/out"), []);
        assert_eq!(site.incarnation("box").await, incarnation);
    });
}
