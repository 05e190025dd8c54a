//! TLS at the gateway, and mutual TLS inside the mesh.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, SystemTime},
};

use berth_api::{
    Fault, Reason,
    mesh::v1::{
        self as api, policy_mesh_service_client::PolicyMeshServiceClient,
        scheduler_mesh_service_client::SchedulerMeshServiceClient,
        snapshot_mesh_service_client::SnapshotMeshServiceClient,
    },
};
use berth_client::{Client, Sandbox};
use berth_dev::{Authority, Issued, Member, Peer};
use berth_service::Dialer;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    access::INNER_PORTS,
    harness::{Mesh, Shell, Tenant, eventually, in_time, programs, refused},
    previews::{Visitor, serve_hello},
};

const MESH: &str = "spiffe://berth.localhost";
const HOUR: Duration = Duration::from_secs(60 * 60);

fn tls_of(mesh: &Mesh, name: &str) -> PathBuf {
    mesh.dev.manifest.tls.as_ref().unwrap().join(name)
}

fn expired(authority: &Authority, member: &Member) -> Issued {
    let now = SystemTime::now();
    authority.issue_between(member, now - HOUR..now - HOUR / 2).unwrap()
}

/// The body of any HTTP answer that curl gets.
async fn fetch(url: &str, options: &[&str], directory: &Path) -> Option<String> {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--max-time", "30"]).args(options).arg(url);
    let output = curl.current_dir(directory).output().await.unwrap();
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

async fn answers(url: &str, options: &[&str], directory: &Path) -> bool {
    fetch(url, options, directory).await.is_some()
}

/// A call that every service may make, and that changes nothing.
async fn locate(scheduler: &Peer) -> Result<(), Fault> {
    let request = api::LocateHostRequest { host: "host-1".into() };
    Ok(SchedulerMeshServiceClient::new(scheduler.clone()).locate_host(request).await.map(drop)?)
}

#[tokio::test]
async fn an_inner_port_answers_only_a_current_certificate_of_its_own_mesh() {
    let (mesh, scratch) = (Mesh::shared(), TempDir::new().unwrap());
    let at = |name| scratch.path().join(name);
    let own = Authority::open(&tls_of(&mesh, "authority")).unwrap();
    let foreign = Authority::create(&at("foreign-authority"), MESH).unwrap();
    Authority::create(&at("sibling-authority"), "spiffe://berth.localhost/staging").unwrap();
    for file in ["ca.pem", "ca-key.pem"] {
        fs::copy(tls_of(&mesh, "authority").join(file), at("sibling-authority").join(file))
            .unwrap();
    }
    let sibling = Authority::open(&at("sibling-authority")).unwrap();
    for (name, authority) in [("own", &own), ("foreign", &foreign), ("sibling", &sibling)] {
        authority.issue(&Member::Gateway, HOUR).unwrap().write(&at(name)).unwrap();
    }
    expired(&own, &Member::Gateway).write(&at("expired")).unwrap();

    let showing = ["--insecure", "--http2", "--cert", "cert.pem", "--key", "key.pem"];
    let token = format!("authorization: Bearer {}", mesh.dev.manifest.mesh_token);
    let plainly = ["--http2-prior-knowledge", "--header", &token];
    for process in INNER_PORTS {
        let plain = format!("{}/grpc.health.v1.Health/Check", mesh.dev.manifest.url(process));
        let secure = plain.replace("http:", "https:");
        for name in ["own", "foreign", "sibling", "expired"] {
            assert_eq!(answers(&secure, &showing, &at(name)).await, name == "own", "{name}");
        }
        assert!(!answers(&secure, &showing[..2], scratch.path()).await, "with no certificate");
        assert!(!answers(&plain, &plainly, scratch.path()).await, "with the mesh token");
    }
}

#[tokio::test]
async fn an_open_connection_ends_with_its_certificate() {
    let (mesh, now) = (Mesh::shared(), SystemTime::now());
    let authority = Authority::open(&tls_of(&mesh, "authority")).unwrap();
    let brief = authority.issue_between(&Member::Volume, now - HOUR..now + Duration::from_secs(15));
    let url = mesh.dev.manifest.url("scheduler").parse().unwrap();
    let scheduler = Dialer::Tls(brief.unwrap().tls().unwrap()).dial(Member::Scheduler, &[url]);
    locate(&scheduler).await.unwrap();
    eventually("it is refused", async || {
        locate(&scheduler).await.is_err_and(|fault| fault.message.contains("no longer accepted"))
    })
    .await;
}

#[tokio::test]
async fn a_caller_talks_only_to_the_process_that_it_meant() {
    let mesh = Mesh::shared();
    let dialer = mesh.dev.manifest.dialer(&Member::Volume).unwrap();
    let dial = |member, name| dialer.dial(member, &[mesh.dev.manifest.url(name).parse().unwrap()]);
    locate(&dial(Member::Scheduler, "scheduler")).await.unwrap();
    for (meant, there, cause) in [
        (Member::Scheduler, "host-1", "it is host/host-1, not scheduler"),
        (Member::Host("host-2".into()), "host-1", "it is host/host-1, not host/host-2"),
        (Member::Policy, "scheduler", "it is scheduler, not policy"),
    ] {
        refused(locate(&dial(meant, there)).await, Reason::Unavailable, cause);
    }
}

#[tokio::test]
async fn a_host_cannot_act_as_another_or_learn_its_secrets() {
    let tenant = Tenant::new().await;
    tenant.set_secret("token", "only for host-1").await.unwrap();
    let policy = r#"
name: caller
egress:
  - host: api.example.test
    inject: { header: Authorization, value: "{secret:token}" }
"#;
    let policy_uid = tenant.apply_policy(policy).await.unwrap().uid;
    let bound = Sandbox { policy: "caller".into(), ..Default::default() };
    let sandbox_uid = tenant.try_sandbox("box", bound).await.unwrap().uid;
    let dial = |name, host: &str| tenant.mesh.dev.dial(name, &Member::Host(host.into())).unwrap();
    let grant = async |holder: &str, host: &str| {
        let request = api::WatchGrantRequest {
            knows_effects: true,
            host: host.into(),
            tenant_uid: tenant.uid.clone(),
            sandbox_uid: sandbox_uid.clone(),
            policy_uid: policy_uid.clone(),
        };
        let grants =
            PolicyMeshServiceClient::new(dial("policy", holder)).watch_grant(request).await;
        Ok::<_, Fault>(grants?.into_inner().message().await?.unwrap().secrets)
    };
    assert_eq!(grant("host-1", "host-1").await.unwrap()["token"], b"only for host-1"[..]);
    refused(grant("other", "other").await, Reason::NotAllowed, "");

    let posing = "cannot act as host \"host-1\"";
    refused(grant("other", "host-1").await, Reason::NotAllowed, posing);
    let mut scheduler = SchedulerMeshServiceClient::new(dial("scheduler", "other"));
    let mut snapshots = SnapshotMeshServiceClient::new(dial("snapshot", "other"));
    let mut policies = PolicyMeshServiceClient::new(dial("policy", "other"));
    macro_rules! pose {
        ($client:ident.$call:ident, $request:ident $(, $field:ident)?) => {
            let request = api::$request {
                host: "host-1".into(),
                $($field: tenant.uid.clone(),)?
                ..Default::default()
            };
            refused($client.$call(request).await.map_err(Fault::from), Reason::NotAllowed, posing);
        };
    }
    pose!(scheduler.register_host, RegisterHostRequest);
    pose!(scheduler.report_host, ReportHostRequest);
    pose!(scheduler.renew_lease, RenewLeaseRequest);
    pose!(scheduler.join_tenant, JoinTenantRequest);
    pose!(snapshots.take_point, TakePointRequest);
    pose!(snapshots.locate_files, LocateFilesRequest, tenant_uid);
    pose!(policies.record_audit, RecordAuditRequest);

    let (tenant_uid, uid) = (tenant.uid.clone(), tenant.get_image("busybox").await.unwrap().uid);
    let files = api::LocateFilesRequest { tenant_uid, uid, host: "other".into() };
    refused(snapshots.locate_files(files).await.map_err(Fault::from), Reason::NotAllowed, "");
}

#[tokio::test]
async fn a_process_does_not_start_with_certificates_that_would_not_work() {
    let scratch = TempDir::new().unwrap();
    let authority = Authority::create(&scratch.path().join("authority"), MESH).unwrap();
    let foreign = Authority::create(&scratch.path().join("foreign"), MESH).unwrap();
    let good = authority.issue(&Member::Volume, HOUR).unwrap();
    let other = foreign.issue(&Member::Volume, HOUR).unwrap();
    for (issued, cause) in [
        (authority.issue(&Member::Host("a".into()), HOUR).unwrap(), "is that of host/a"),
        (expired(&authority, &Member::Volume), "expired"),
        (Issued { key: other.key, ..good.clone() }, "key.pem is not the key of cert.pem"),
        (Issued { authorities: other.authorities, ..good.clone() }, "not valid under ca.pem"),
        (Issued { certificate: String::new(), ..good.clone() }, "cert.pem has no certificate"),
        (Issued { key: good.key[..100].into(), ..good.clone() }, "key.pem has no whole"),
    ] {
        issued.write(scratch.path()).unwrap();
        let mut volume = Command::new(programs().service("volume"));
        volume.arg("--listen=127.0.0.1:0").env_clear().env("BERTH_TLS_DIR", scratch.path());
        let ended = in_time("it ends", volume.kill_on_drop(true).output()).await.unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(!ended.status.success() && said.contains(cause), "{cause}: {said}");
        assert!(!said.contains(good.key.lines().nth(1).unwrap()), "{said}");
    }
}

#[tokio::test]
async fn berth_certs_keeps_its_authority_and_renews_what_it_issued() {
    let scratch = TempDir::new().unwrap();
    let certs = |arguments: &str| {
        let mut command = Command::new(programs().service("certs"));
        command.arg("--authority=ca").args(arguments.split(' '));
        command.current_dir(&scratch).kill_on_drop(true);
        command
    };
    let read = |name| fs::read_to_string(scratch.path().join(name)).unwrap();
    let made = certs("--mesh=spiffe://example.org/a host/a=a").output().await.unwrap();
    assert!(made.status.success(), "{made:?}");
    for (arguments, cause) in [
        ("--mesh=spiffe://example.org/b policy=b", "is the authority of spiffe://example.org/a"),
        ("admin=b", "is not gateway, policy"),
        ("policy=b volume=b", "named twice"),
        ("policy=ca", "named twice"),
        ("--lifetime=0s policy=b", "lasts from 10 seconds"),
    ] {
        let output = certs(arguments).output().await.unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{arguments}: {said}");
    }

    let (trusted, mut last) = (read("a/ca.pem"), read("a/cert.pem"));
    let _renewing = certs("--renew --lifetime=10s host/a=a").stderr(Stdio::null()).spawn().unwrap();
    for what in ["it is issued", "it is renewed"] {
        eventually(what, async || read("a/cert.pem") != last).await;
        last = read("a/cert.pem");
    }
    assert_eq!(read("a/ca.pem"), trusted);
}

fn logged(mesh: &Mesh, process: &str, text: &str) -> usize {
    let log = fs::read_to_string(mesh.dev.directory.join(format!("logs/{process}.log")));
    log.unwrap().matches(text).count()
}

/// Gives every process new files, and waits until each has taken them.
async fn reissue(mesh: &Mesh, authority: &Authority, trusted: &str) {
    let reloads = |name: &str| logged(mesh, name, "certificates were reloaded");
    let mut before = Vec::new();
    for (name, member) in mesh.dev.manifest.members() {
        before.push((name, reloads(name)));
        let issued =
            Issued { authorities: trusted.into(), ..authority.issue(&member, HOUR).unwrap() };
        issued.write(&tls_of(mesh, name)).unwrap();
    }
    for (name, count) in before {
        eventually(&format!("{name} reloads"), async || reloads(name) > count).await;
    }
}

#[tokio::test]
async fn the_authority_is_replaced_with_no_restart_and_broken_files_change_nothing() {
    let (tenant, scratch) = (Tenant::on(&Mesh::with(&[])).await, TempDir::new().unwrap());
    let (mesh, manifest) = (&tenant.mesh, &tenant.mesh.dev.manifest);
    let pids = || Vec::from_iter(manifest.members().map(|(name, _)| mesh.dev.pid(name).unwrap()));
    let before = pids();
    tenant.sandbox("box").await;
    let shell = Shell::start(&tenant, "box", "value=kept").await;

    fs::write(tls_of(mesh, "scheduler").join("key.pem"), "half written").unwrap();
    let complaint = "the old certificates stay in force";
    eventually("it complains", async || logged(mesh, "scheduler", complaint) > 0).await;
    let with_the_old = mesh.dev.dial("scheduler", &Member::Volume).unwrap();
    locate(&with_the_old).await.unwrap();

    let old = Authority::open(&tls_of(mesh, "authority")).unwrap();
    let new = Authority::create(scratch.path(), MESH).unwrap();
    let [old_root, new_root] = [&tls_of(mesh, "authority"), scratch.path()]
        .map(|directory| fs::read_to_string(directory.join("ca.pem")).unwrap());
    let both = format!("{old_root}{new_root}");
    for (authority, trusted) in [(&old, &both), (&new, &both), (&new, &new_root)] {
        reissue(mesh, authority, trusted).await;
        assert_eq!(shell.value().await, "kept");
    }

    eventually("an open connection is refused", async || {
        locate(&with_the_old).await.is_err_and(|fault| fault.message.contains("no longer accepted"))
    })
    .await;
    let with_the_new = Dialer::Tls(new.issue(&Member::Volume, HOUR).unwrap().tls().unwrap());
    let url = manifest.url("scheduler").parse().unwrap();
    locate(&with_the_new.dial(Member::Scheduler, &[url])).await.unwrap();
    tenant.fork_sandbox("sandboxes/box", "child", 0, <_>::default()).await.unwrap();
    assert_eq!(tenant.sh("child", "hostname").await, "child");
    assert_eq!(pids(), before);
}

/// Replaces a gateway's public certificate, and keeps a copy as `name`.
fn publish(directory: &Path, name: &str) -> PathBuf {
    let names = ["localhost", "*.preview.localhost"].map(String::from);
    let made = rcgen::generate_simple_self_signed(names).unwrap();
    fs::write(directory.join("key.pem"), made.signing_key.serialize_pem()).unwrap();
    for file in ["cert.pem", name] {
        fs::write(directory.join(file), made.cert.pem()).unwrap();
    }
    directory.join(name)
}

#[tokio::test]
async fn a_gateway_with_a_certificate_speaks_only_tls_and_reloads_it() {
    let (tenant, public) = (Tenant::new().await, TempDir::new().unwrap());
    let (manifest, ports) =
        (&tenant.mesh.dev.manifest, [(); 2].map(|()| berth_sys::port::Port::any().unwrap()));
    let [address, previews] = ports.each_ref().map(|port| port.address);
    let first = publish(public.path(), "first.pem");
    let mut gateway = tenant.mesh.replica("gateway", address);
    gateway.envs([manifest.credentials("gateway")]);
    gateway.env("BERTH_REDIS_URL", manifest.redis_url()).env("BERTH_PUBLIC_TLS_DIR", public.path());
    gateway.env("BERTH_PREVIEW_LISTEN", previews.to_string());
    let _gateway = gateway.stderr(Stdio::null()).spawn().unwrap();

    let client = |url: String, trusted: &Path| {
        Client::trusting(url, &tenant.token, Some(trusted)).unwrap().with_retry_for(Duration::ZERO)
    };
    let secure = || format!("https://localhost:{}", address.port());
    let early = client(secure(), &first);
    eventually("it serves", async || early.get_tenant("").await.is_ok()).await;
    for wrong in [format!("http://{address}"), format!("https://{address}")] {
        client(wrong, &first).get_tenant("").await.unwrap_err();
    }
    for (file, works) in [("first.pem", true), ("key.pem", false)] {
        let mut berth = tenant.berth();
        berth.env("BERTH_ENDPOINT", secure()).env("BERTH_CA_FILE", public.path().join(file));
        let output = berth.args(["tenant", "get"]).output().await.unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.success(), works, "{file}: {said}");
        assert!(works || said.contains("holds no certificate"), "{said}");
    }
    tenant.sandbox("box").await;
    serve_hello(&tenant, "127.0.0.1", 80).await;
    let visitor = Visitor::of(&tenant, 80).await;
    let name = format!("{}.preview.localhost:{}", visitor.token(), previews.port());
    let options = ["--cacert", "first.pem", "--resolve", &format!("{name}:127.0.0.1")];
    for (flag, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
        let options = [&options[..], &[flag, "--write-out", "%{http_version}"]].concat();
        let page = fetch(&format!("https://{name}/"), &options, public.path()).await;
        assert_eq!(page, Some(format!("hello\n{version}")));
    }
    assert!(!answers(&format!("http://{name}/"), &options, public.path()).await);

    let second = publish(public.path(), "second.pem");
    eventually("it reloads", async || client(secure(), &second).get_tenant("").await.is_ok()).await;
    client(secure(), &first).get_tenant("").await.unwrap_err();
    assert_eq!(early.get_tenant("").await.unwrap().uid, tenant.uid);
}
