//! What traces and scrapes cost.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::{Result, ensure};
use berth_client::Sandbox;
use futures::future::try_join_all;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
    trace_service_server::{TraceService, TraceServiceServer},
};
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};

use crate::{
    report::{Row, Target},
    rig::Rig,
    sample::{Samples, sized, timed},
};

const AT_ONCE: u32 = 4;

/// Counts spans.
#[derive(Clone, Default)]
struct Collector(Arc<AtomicUsize>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request.get_ref().resource_spans.iter().flat_map(|it| &it.scope_spans);
        self.0.fetch_add(scopes.map(|scope| scope.spans.len()).sum(), Ordering::Relaxed);
        Ok(Response::new(<_>::default()))
    }
}

/// The baseline is a mesh that exports no traces and is not scraped.
pub async fn exec_rate(rig: &Rig) -> Result<Vec<Row>> {
    let (collector, incoming) =
        (Collector::default(), TcpIncoming::bind(([127, 0, 0, 1], 0).into())?);
    let endpoint = format!("http://{}", incoming.local_addr()?);
    let service = TraceServiceServer::new(collector.clone());
    let serving = tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    // Spans leave soon, so that their cost falls in their own side's turn.
    let settings = [("BERTH_OTLP_ENDPOINT", &*endpoint), ("OTEL_BSP_SCHEDULE_DELAY", "100")];
    let watched =
        Rig::start_with(rig.directory.path(), rig.setup, |dev| _ = dev.envs(settings)).await?;

    let (rounds, each, http) =
        (sized(30, 1), sized(60, 10), reqwest::Client::builder().no_proxy().build()?);
    let run = async |on: &Rig, sandbox: &Sandbox, scraped: bool| {
        let execs = (0..AT_ONCE).map(async |_| {
            for _ in 0..each {
                on.exec(sandbox, &["true"]).await?;
            }
            anyhow::Ok(())
        });
        let ports =
            on.mesh.manifest.processes.values().filter_map(|it| it.metrics.filter(|_| scraped));
        let scrapes = ports.map(async |port| {
            let page =
                http.get(format!("http://{port}/metrics")).send().await?.error_for_status()?;
            anyhow::Ok(page.bytes().await?)
        });
        let (time, _) =
            timed(async { tokio::try_join!(try_join_all(execs), try_join_all(scrapes)) }).await?;
        Ok(time / (each * AT_ONCE))
    };
    let (traced, plain, mut samples) =
        (watched.sandbox().await?, rig.sandbox().await?, Samples::default());
    samples
        .take(
            rounds,
            async || run(&watched, &traced, true).await,
            async || run(rig, &plain, false).await,
        )
        .await?;
    let spans = collector.0.load(Ordering::Relaxed);
    ensure!(spans >= rounds * (each * AT_ONCE) as usize, "only {spans} spans arrived");
    serving.abort();
    watched.stop()?;
    let work = "Exec true with traces and scrapes, beside neither";
    Ok(vec![Row::time(work, &samples, Some(Target::SpeedAtLeast(0.95)))?])
}
