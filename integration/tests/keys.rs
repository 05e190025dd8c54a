//! Keys with limits, and rates.

use std::time::{Duration, Instant, SystemTime};

use berth_api::{
    Fault, Reason, policy::v1::CreatePreviewRequest, process::v1::ExecRequest,
    scheduler::v1::sandbox::State,
};
use berth_client::{Client, Key, Preview, Quota, command};
use berth_service::access::{Access, Method};
use futures::TryStreamExt;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::{Request, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;

use crate::{
    harness::{Tenant, all, eventually, in_time, refused, seconds},
    previews::{Visitor, serve},
};

/// Written out, so that a new method is open to a limited key only if somebody says so here.
#[rustfmt::skip]
const READ_ONLY: &[&str] = &[
    "GetTenant", "GetKey", "ListKeys", "GetPolicy", "ListPolicies", "CheckPolicy", "GetSecret",
    "ListSecrets", "ListAuditEvents", "WatchAuditEvents", "GetPreview", "ListPreviews",
    "GetSandbox", "ListSandboxes", "WaitSandbox", "WatchSandboxes", "GetVolume", "ListVolumes",
    "WaitVolume", "ExportVolume", "GetSnapshot", "ListSnapshots", "WaitSnapshot", "ExportSnapshot",
    "GetImage", "ListImages", "WaitImage", "GetProcess", "ListProcesses", "ReadFile", "StatFile",
    "ListDirectory", "WatchFiles", "ReadTree", "ReadSnapshotFile", "ListSnapshotDirectory",
    "GetMount", "ListMounts", "ListPins", "VerifyMount", "DiffMount", "Diff", "Lint",
    "ListEvents", "WatchEvents", "VerifyEvents", "GetSession", "GetManifest", "ListManifests",
    "GetEffect", "ListEffects", "GetWorkflow", "GetUsage", "ReadMeters", "ListRegions",
];

#[rustfmt::skip]
const ONE_SANDBOX: &[&str] = &[
    "GetSandbox", "WaitSandbox", "ListAuditEvents", "WatchAuditEvents", "ConnectPort",
];

/// A request with one string, in whichever field its method has the sandbox.
#[derive(Message)]
struct Naming {
    #[prost(string, tag = "1")]
    usually: String,
    #[prost(string, tag = "2")]
    in_a_watch_of_audit: String,
    #[prost(string, tag = "4")]
    in_a_list_of_audit: String,
}

async fn token(tenant: &Tenant, id: &str, key: Key) -> String {
    tenant.create_key_with("", id, key).await.unwrap().token
}

async fn client(tenant: &Tenant, id: &str, key: Key) -> Client {
    tenant.with_token(token(tenant, id, key).await).unwrap()
}

fn bound() -> Key {
    Key { sandbox: "box".into(), ..Default::default() }
}

fn lasting(seconds: u64) -> Key {
    let end = SystemTime::now() + Duration::from_secs(seconds);
    Key { expire_time: Some(end.into()), ..Default::default() }
}

/// Why a call about `sandbox` is turned away for its key, if it is.
async fn shut_out(gateway: &Channel, token: &str, path: &str, sandbox: &str) -> Option<Reason> {
    let mut request = Request::new(Naming::default());
    *match path.rsplit('/').next().unwrap() {
        "WatchAuditEvents" => &mut request.get_mut().in_a_watch_of_audit,
        "ListAuditEvents" => &mut request.get_mut().in_a_list_of_audit,
        _ => &mut request.get_mut().usually,
    } = sandbox.into();
    request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    let mut grpc = Grpc::new(gateway.clone());
    grpc.ready().await.unwrap();
    let call =
        grpc.server_streaming(request, path.parse().unwrap(), ProstCodec::<_, ()>::default());
    let reason = in_time(path, call).await.err().map(|status| Fault::from(status).reason);
    reason.filter(|reason| matches!(reason, Reason::BadToken | Reason::NotAllowed))
}

#[tokio::test]
async fn each_kind_of_key_is_admitted_to_its_own_methods_alone() {
    let tenant = Tenant::new().await;
    let expired = token(&tenant, "expired", lasting(6)).await;
    tenant.sandbox("box").await;
    let reader = token(&tenant, "reader", Key { read_only: true, ..Default::default() }).await;
    let single = token(&tenant, "single", bound()).await;
    let both = token(&tenant, "both", Key { read_only: true, ..bound() }).await;
    let expiring = token(&tenant, "expiring", lasting(3600)).await;
    let late = tenant.with_token(&expired).unwrap();
    eventually("it expires", async || late.get_tenant("").await.is_err()).await;

    let gateway = Channel::from_shared(tenant.mesh.endpoint()).unwrap().connect().await.unwrap();
    for method in Method::all().filter(|method| method.access != Access::Anyone) {
        let (path, name) = (&method.path, method.path.rsplit('/').next().unwrap());
        let for_tenants = matches!(method.access, Access::Tenant | Access::TenantOrAdmin);
        let reads = for_tenants && READ_ONLY.contains(&name);
        let inside = method.service().ends_with(".ProcessService")
            || method.service().ends_with(".FileService")
            || (for_tenants && ONE_SANDBOX.contains(&name));
        for (kind, token, sandbox, admitted) in [
            ("expiring", &expiring, "", for_tenants),
            ("read-only", &reader, "box", reads),
            ("bound", &single, "box", inside),
            ("bound elsewhere", &single, "other", false),
            ("bound and read-only", &both, "box", reads && inside),
        ] {
            let expected = (!admitted).then_some(Reason::NotAllowed);
            assert_eq!(shut_out(&gateway, token, path, sandbox).await, expected, "{kind}: {path}");
        }
        assert_eq!(shut_out(&gateway, &expired, path, "").await, Some(Reason::BadToken), "{path}");
    }
}

#[tokio::test]
async fn a_read_only_key_wakes_nothing_and_a_bound_one_reaches_no_later_sandbox() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    let reader = client(&tenant, "reader", Key { read_only: true, ..Default::default() }).await;
    let single = client(&tenant, "single", bound()).await;
    let write = || command(["sh", "-c", "echo mine >/workspace/a"]);
    refused(reader.run("box", write()).await, Reason::NotAllowed, "read-only");
    refused(single.stop_sandbox("box").await, Reason::NotAllowed, "only sandbox \"box\"");
    single.run(&single.get_sandbox("box").await.unwrap().name, write()).await.unwrap();
    let read = async |client: &Client| client.files("box").read_to_vec("/workspace/a").await;
    assert_eq!(read(&reader).await.unwrap(), b"mine\n");

    tenant.pause_sandbox("box").await.unwrap();
    refused(read(&reader).await, Reason::SandboxPaused, "paused");
    assert_eq!(tenant.state_of("box").await, State::Paused);
    assert_eq!(read(&single).await.unwrap(), b"mine\n");

    tenant.delete_sandbox("box", true).await.unwrap();
    tenant.sandbox("box").await;
    refused(single.run("box", write()).await, Reason::NotFound, "is gone");
    refused(single.get_sandbox("box").await, Reason::NotFound, "is gone");
    refused(single.wait_sandbox("box", &[State::Stopped], None).await, Reason::NotFound, "is gone");
}

#[tokio::test]
async fn a_key_that_expires_or_is_revoked_loses_the_calls_that_it_has_open() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    serve(&tenant, "box", 7, "exec nc -ll -p 7 -e cat").await;
    let mut kept = tenant.connect_port("box", 7).await.unwrap();
    for (id, seconds) in [("revoked", 3600), ("expiring", 10)] {
        let client = client(&tenant, id, lasting(seconds)).await;
        let mut port = client.connect_port("box", 7).await.unwrap();
        let (sandbox, command) = ("box".into(), Some(command(["sleep", "inf"])));
        let request = ExecRequest { sandbox, command, ..Default::default() };
        let events = client.raw().processes().exec(request).await.unwrap().into_inner();
        let ended = async {
            let events = events.map_err(Fault::from).try_collect::<Vec<_>>();
            tokio::join!(events, client.wait_sandbox("box", &[State::Stopped], None))
        };
        let revoke = async || if id == "revoked" { tenant.delete_key(id).await } else { Ok(()) };
        let ((events, wait), revoked) = in_time(id, async { tokio::join!(ended, revoke()) }).await;
        revoked.unwrap();
        refused(events, Reason::BadToken, "during the call");
        refused(wait, Reason::BadToken, "token");
        let cut = in_time("the port is cut", port.read_u8()).await.unwrap_err();
        assert!(cut.to_string().contains("during the call"), "{cut}");
    }
    assert_eq!(kept.write_u8(9).await.and(kept.read_u8().await).unwrap(), 9);
}

#[tokio::test]
async fn a_preview_never_outlasts_the_key_that_made_it() {
    let tenant = Tenant::new().await;
    tenant.sandbox("box").await;
    let brief = client(&tenant, "brief", lasting(600)).await;
    let end = tenant.get_key("brief").await.unwrap().expire_time.unwrap();
    let preview =
        |ttl| Preview { sandbox: "box".into(), port: 80, ttl: seconds(ttl), ..Default::default() };
    let end_of = async |ttl: i64| {
        brief.create_preview("", preview(ttl)).await.unwrap().preview.unwrap().expire_time.unwrap()
    };
    assert_eq!(end_of(3600).await, end);
    assert!(end_of(60).await.seconds < end.seconds);

    // A repeat would give it an address of the longer one.
    let request = CreatePreviewRequest {
        preview: Some(preview(3600)),
        request_id: "repeated".into(),
        ..Default::default()
    };
    tenant.raw().previews().create_preview(request.clone()).await.unwrap();
    let repeated = brief.raw().previews().create_preview(request).await;
    refused(repeated.map_err(Fault::from), Reason::NotAllowed, "");
}

#[tokio::test]
async fn a_tenant_past_its_rate_is_told_when_to_come_back_and_holds_up_no_other() {
    let (tenant, other) = (Tenant::new().await, Tenant::new().await);
    tenant.sandbox("box").await;
    let visitor = Visitor::of(&tenant, 7).await;
    let limit = async |requests_per_second| {
        let quota = Some(Quota { requests_per_second, ..Default::default() });
        let settings =
            berth_client::Tenant { name: tenant.id.clone(), quota, ..Default::default() };
        tenant.mesh.admin().update_tenant(settings, &["quota"]).await.unwrap();
    };
    limit(1).await;
    let hasty = tenant.with_retry_for(Duration::ZERO);
    let first_refusal = async || loop {
        if let Err(fault) = hasty.get_tenant("").await {
            break fault;
        }
    };
    let start = Instant::now();
    let fault = in_time("a refusal", first_refusal()).await;
    assert_eq!(fault.reason, Reason::RateLimited, "{fault}");
    assert!(fault.retry_delay().unwrap() <= Duration::from_secs(1));

    for _ in 0..3 {
        other.with_retry_for(Duration::ZERO).get_tenant("").await.unwrap();
        all(tenant.list_sandboxes(<_>::default())).await;
    }
    assert!(start.elapsed() > Duration::from_secs(1), "the client did not have to wait");
    eventually("previews count too", async || {
        let response = visitor.get("/").await;
        response.status() == 429 && response.headers()["retry-after"] == "1"
    })
    .await;
    in_time("a refusal", first_refusal()).await;
    refused(hasty.delete_key("none").await, Reason::NotFound, "none");
    limit(0).await;
}
