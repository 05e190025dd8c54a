//! What the proxy costs: a download, requests with a secret, and the memory of idle connections.

use std::{
    fs,
    net::TcpListener,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use berth_client::{Sandbox, command};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::sleep;

use crate::{
    direct::Direct,
    memory, mitmproxy,
    mock::SECRET,
    report::{Row, Target},
    rig::{HOST, Rig},
    sample::{Samples, sized},
    sealed::{ADDRESS, NAME},
    toolbox::Toolbox,
};

const AT_ONCE: &str = "16";
const SPARE_DESCRIPTORS: u64 = 800;
const PATIENCE: Duration = Duration::from_mins(3);

/// Starts the mock, and gives the settings of a sandbox that has `program` and no policy.
async fn prepare(rig: &Rig, program: &str) -> Result<Sandbox> {
    rig.mock()?.serve(TcpListener::bind((ADDRESS, 443))?)?;
    let tools = Toolbox::new(rig)?;
    tools.program(program)?;
    fs::copy(rig.mock_roots(), tools.root.join("roots.pem"))?;
    tools.import().await
}

/// Gives `settings` a policy that lets it reach the mock, with or without the secret.
async fn allowed(rig: &Rig, settings: &Sandbox, inject: bool) -> Result<Sandbox> {
    let mut rule = format!("host: {NAME}");
    if inject {
        rig.client.set_secret("token", SECRET).await?;
        rule += r#", inject: { header: Authorization, value: "Bearer {secret:token}" }"#;
    }
    let policy = rig.policy(&format!("egress: [{{ {rule} }}]")).await?;
    Ok(Sandbox { policy, ..settings.clone() })
}

/// curl fetches over TLS that the proxy does not open.
pub async fn download(rig: &Rig) -> Result<Vec<Row>> {
    let (mib, settings) = (sized(512, 4_u64), prepare(rig, "/usr/bin/curl").await?);
    let proxied = allowed(rig, &settings, false).await?;
    let proxied = rig.client.create_sandbox(&rig.name(), proxied).await?;
    let direct = Direct::start(rig, settings).await?;
    let (url, route) = (format!("https://{NAME}/mib/{mib}"), format!("{NAME}:443:{ADDRESS}"));
    let fetch = async |sandbox, more: &[&str]| {
        let curl = ["/usr/bin/curl", "-fsS", "--cacert", "/roots.pem", "-o", "/dev/null", &url];
        let curl = [&curl, &["-w", "%{size_download} %{time_total}"][..], more].concat();
        let said = rig.exec(sandbox, &curl).await?;
        let (size, seconds) = said.split_once(' ').context("curl gave no time")?;
        ensure!(size == (mib << 20).to_string(), "{size} bytes came, not {mib} MiB");
        Ok(Duration::from_secs_f64(seconds.parse()?))
    };
    rig.rest().await?;
    let mut samples = Samples::default();
    let berth = async || fetch(&proxied, &[]).await;
    let baseline = async || fetch(&direct.sandbox, &["--resolve", &route]).await;
    samples.take(sized(5, 1), berth, baseline).await?;
    let work = format!("Download {mib} MiB, passed through");
    Ok(vec![Row::time(&work, &samples, Some(Target::SpeedAtLeast(0.7)))?])
}

/// ApacheBench asks on connections that it keeps. The mock refuses any request without the secret.
pub async fn inject(rig: &Rig) -> Result<Vec<Row>> {
    let (count, settings) = (sized(3000, 64).to_string(), prepare(rig, "/usr/bin/ab").await?);
    let proxied = allowed(rig, &settings, true).await?;
    let proxied = rig.client.create_sandbox(&rig.name(), proxied).await?;
    let direct = Direct::start(rig, settings).await?;
    let _mitmproxy = mitmproxy::start(rig, &direct).await?;
    let ask = async |sandbox, authority: &str| {
        let url = format!("https://{authority}/api");
        // mitmproxy does not know ApacheBench's own spelling, and would close every connection.
        let keep = "Connection: keep-alive";
        let ab = ["/usr/bin/ab", "-qk", "-H", keep, "-c", AT_ONCE, "-n", &count, &url];
        let said = rig.exec(sandbox, &ab).await?;
        let field =
            |name| said.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        let all = ["Complete requests:", "Keep-Alive requests:"].map(field) == [Some(&*count); 2];
        let none = field("Failed requests:") == Some("0") && field("Non-2xx responses:").is_none();
        ensure!(all && none, "not every request was answered, on a kept connection:\n{said}");
        Ok(Duration::from_secs_f64(field("Time taken for tests:").context("no time")?.parse()?))
    };
    rig.rest().await?;
    let mut samples = Samples::default();
    let berth = async || ask(&proxied, NAME).await;
    let baseline = async || ask(&direct.sandbox, &format!("{ADDRESS}:{}", mitmproxy::PORT)).await;
    samples.take(sized(5, 1), berth, baseline).await?;
    let work = format!("{count} requests with a secret added");
    Ok(vec![Row::time(&work, &samples, Some(Target::SpeedAtLeast(5.0)))?])
}

/// Each connection has its TLS up and waits in the middle of an answer, as for a stream of events.
/// The figure is the proxy's resident memory, without the kernel's for the sockets.
pub async fn idle_memory(rig: &Rig, inject: bool) -> Result<Vec<Row>> {
    let (sandboxes, each) = sized((10, 1000), (2, 10));
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    // The proxy needs two descriptors for each. The row says how many it had.
    let room = most.map_or(usize::MAX, |most| most.saturating_sub(SPARE_DESCRIPTORS) as usize / 2);
    let each = (room / sandboxes).min(each);
    let settings = allowed(rig, &prepare(rig, "/usr/bin/ab").await?, inject).await?;
    let (count, url) = (each.to_string(), format!("https://{NAME}/hold"));
    let hold = ["/usr/bin/ab", "-q", "-s", "3600", "-c", &count, "-n", &count, &url];
    for number in 1..=sandboxes {
        let sandbox = rig.client.create_sandbox(&rig.name(), settings.clone()).await?;
        rig.client.start_process(&sandbox.name, command(hold)).await?;
        await_held(rig, each * number).await?;
    }
    sleep(memory::IDLE).await;
    let resident = memory::read(&format!("/proc/{}/status", proxy(rig)?), "VmRSS")?;
    let (total, how) = (sandboxes * each, if inject { "opened" } else { "passed through" });
    ensure!(rig.mock()?.held() == total, "some of the connections were closed");
    let work = format!("Proxy with {total} idle connections, {how}");
    Ok(vec![Row::size(&work, resident, Some(Target::Under(300.0)))?])
}

async fn await_held(rig: &Rig, count: usize) -> Result<()> {
    let (mock, start) = (rig.mock()?, Instant::now());
    while mock.held() != count {
        let held = mock.held();
        ensure!(start.elapsed() < PATIENCE, "the mock has {held} connections, not {count}");
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

/// The process id of the host's proxy.
fn proxy(rig: &Rig) -> Result<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", rig.mesh.pid(HOST)?.as_raw_nonzero()))?;
    let children =
        threads.flatten().flat_map(|one| fs::read_to_string(one.path().join("children")));
    let is_proxy = |pid: &&str| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "berth-egress\n")
    };
    let children: String = children.collect();
    children.split_whitespace().find(is_proxy).map(Into::into).context("the host has no proxy")
}
