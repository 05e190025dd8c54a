//! Traces, metrics, logs, health and deadlines.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use berth_api::{
    Fault, Reason,
    scheduler::v1::{CreateSandboxRequest, Sandbox, sandbox::State},
    volume::v1::Volume,
};
use bytes::Bytes;
use http_body_util::Full;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::Span,
};
use prost::Message;
use rustix::process::Signal;
use tonic::{Request, Response, Status, transport::server::TcpIncoming};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::harness::{Mesh, Tenant, eventually, refused};

const SERVICES: [&str; 6] = ["gateway", "policy", "scheduler", "volume", "snapshot", "host-1"];

fn create(id: &str) -> Request<CreateSandboxRequest> {
    let sandbox = Some(Sandbox { image: "busybox".into(), ..Default::default() });
    Request::new(CreateSandboxRequest { sandbox_id: id.into(), sandbox, ..Default::default() })
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request
            .into_inner()
            .resource_spans
            .into_iter()
            .flat_map(|resource| resource.scope_spans);
        self.0.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(<_>::default()))
    }
}

// Threads of its own let the collector take the last spans while the mesh is being stopped.
#[tokio::test(flavor = "multi_thread")]
async fn a_trace_follows_a_call_across_services() {
    let (collector, incoming) =
        (Collector::default(), TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap());
    let endpoint = format!("http://{}", incoming.local_addr().unwrap());
    let service = TraceServiceServer::new(collector.clone());
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
    let mesh = Mesh::private(|dev| {
        _ = dev.env("BERTH_OTLP_ENDPOINT", endpoint).env("OTEL_BSP_SCHEDULE_DELAY", "50")
    });
    let tenant = Tenant::on(&mesh).await;

    let mut request = create("box");
    let parent = format!("00-{}-{}-01", "ab".repeat(16), "cd".repeat(8));
    request.metadata_mut().insert("traceparent", parent.parse().unwrap());
    tenant.raw().sandboxes().create_sandbox(request).await.unwrap();

    // Each span of the trace, as its parent's method and its own.
    let edges = || -> BTreeSet<String> {
        let spans = collector.0.lock().unwrap();
        let method = |span: &Span| span.name.rsplit('/').next().unwrap().to_owned();
        let parent = |child: &Span| {
            spans.iter().find(|span| span.span_id == child.parent_span_id).map(method)
        };
        let ours = spans.iter().filter(|span| span.trace_id == [0xab; 16]);
        ours.map(|span| format!("{} > {}", parent(span).unwrap_or("caller".into()), method(span)))
            .collect()
    };
    let expected = [
        "caller > CreateSandbox",
        "CreateSandbox > CreateSandbox",
        "CreateSandbox > TakeHold",
        "CreateSandbox > AttachVolume",
        "AttachVolume > EnsureVolume",
        "CreateSandbox > EnsureRunning",
    ];
    eventually("the whole trace", async || expected.iter().all(|edge| edges().contains(*edge)))
        .await;
}

#[tokio::test]
async fn every_service_has_health_metrics_and_json_logs() {
    let tenant = Tenant::new().await;
    let dev = &tenant.mesh.dev;
    refused(tenant.get_volume("none").await, Reason::NotFound, "none");
    let scrape = async |service: &str| {
        let url = format!("http://{}/metrics", dev.manifest.processes[service].metrics.unwrap());
        reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .get(url)
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    for service in SERVICES {
        let channel = dev.dial(service, &berth_dev::Member::Gateway).unwrap();
        let health = HealthClient::new(channel).check(HealthCheckRequest::default()).await.unwrap();
        assert_eq!(health.into_inner().status(), ServingStatus::Serving);
        assert!(
            scrape(service)
                .await
                .contains("berth_call_seconds_count{method=\"grpc.health.v1.Health/Check\"}")
        );
        let log =
            std::fs::read_to_string(dev.directory.join(format!("logs/{service}.log"))).unwrap();
        let lines: Vec<serde_json::Value> =
            log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(
            lines.iter().any(|line| line["message"] == "serving" && line["level"] == "INFO"),
            "{log}"
        );
    }
    let counted = "berth_calls_total{method=\"berth.volume.v1.VolumeService/GetVolume\",result=\"NOT_FOUND\"}";
    assert!(scrape("gateway").await.contains(counted) && scrape("volume").await.contains(counted));
}

#[tokio::test]
async fn a_call_is_answered_by_its_deadline_and_a_shutdown_lets_one_finish() {
    // A scheduler that is shutting down renews no lease.
    let mesh = Mesh::with(&[("BERTH_SHUTDOWN_GRACE", "50s"), ("BERTH_HOST_LEASE", "2m")]);
    let tenant = Tenant::on(&mesh).await;
    let state = async |id| tenant.get_sandbox(id).await.map(|sandbox| sandbox.state());
    // To make a volume, its service would ask the scheduler, which by then takes no new calls.
    tenant.create_volume("made", Volume::default()).await.unwrap();
    let mut patient = create("patient");
    patient.get_mut().sandbox.as_mut().unwrap().volume = "made".into();
    tenant.mesh.signal("host-1", Signal::STOP);
    // Plain HTTP/2, since a gRPC client has a timer of its own that might answer first.
    let message = create("late").into_inner().encode_to_vec();
    let late = http::Request::post(format!(
        "{}/berth.scheduler.v1.SandboxService/CreateSandbox",
        tenant.mesh.endpoint()
    ))
    .header("authorization", format!("Bearer {}", tenant.token))
    .header("grpc-timeout", "4S")
    .body(Full::new(Bytes::from([&[0, 0, 0, 0, message.len() as u8], &*message].concat())));
    let http = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let answer = http.request(late.unwrap()).await.unwrap();
    assert_eq!(
        Fault::from(Status::from_header_map(answer.headers()).unwrap()).reason,
        Reason::DeadlineExceeded
    );

    let shut_down = async {
        eventually("the call is under way", async || state("patient").await == Ok(State::Creating))
            .await;
        tenant.mesh.signal("scheduler", Signal::TERM);
        tenant.mesh.signal("host-1", Signal::CONT);
    };
    let mut sandboxes = tenant.raw().sandboxes();
    tokio::join!(sandboxes.create_sandbox(patient), shut_down).0.unwrap();
    eventually("the late call has finished too", async || {
        state("late").await == Ok(State::Running)
    })
    .await;
}
