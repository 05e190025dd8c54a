//! A service's life: start, serve, and stop on SIGINT or SIGTERM.

use std::{path::Path, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use axum::{Router, middleware, routing::get};
use berth_api::limits;
use berth_sys::heap;
use http::header::CONTENT_TYPE;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tower::util::MapRequest;

use crate::{
    Authenticate, Dialer, Instruments, Member, Mesh, MeshTls, Options, PublicTls, Tasks,
    identity::MeshToken,
    incoming::{self, Incoming, Security},
    layer::{self, Metrics},
    secret_from_env, telemetry,
};

const LAST_TRACES: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// How often freed memory is handed back. A process would otherwise keep what its worst burst took.
const TRIM_INTERVAL: Duration = Duration::from_secs(10);
/// An unoptimised build keeps a copy of each nested future on the stack. Unused pages cost nothing.
const STACK_BYTES: usize = 8 << 20;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A service's `main`: sets up what all share, and runs `service` until it returns.
pub fn run(
    name: &str,
    options: Options,
    service: impl AsyncFnOnce(Server) -> anyhow::Result<()>,
) -> ExitCode {
    heap::bound_freed_memory();
    crate::step::enable(name);
    let result = (|| {
        // A service has a connection for each host, and a host has several files for each sandbox.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        let traces = runtime.block_on(async { telemetry::start(name, &options) })?;
        let result = runtime.block_on(async { service(Server::new(name, options)?).await });
        if let Some(Err(error)) = traces.map(|traces| traces.shutdown_with_timeout(LAST_TRACES)) {
            tracing::warn!(%error, "the last traces were not sent");
        }
        runtime.shutdown_background();
        result
    })();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("berth-{name}: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Owns a service's port and its background tasks.
pub struct Server {
    pub mesh: Mesh,
    pub tasks: Tasks,
    pub instruments: Instruments,
    options: Options,
    incoming: Incoming,
    /// `None` with mutual TLS.
    mesh_token: Option<Arc<dyn Authenticate>>,
    public_tls: Option<PublicTls>,
}

impl Server {
    fn new(name: &str, options: Options) -> anyhow::Result<Self> {
        let (dialer, mesh_token) = match &options.tls_dir {
            Some(directory) => (Dialer::Tls(certificates_of(name, directory)?), None),
            None => {
                let token = secret_from_env("BERTH_MESH_TOKEN", 16)?;
                (
                    Dialer::with_token(&token)?,
                    Some(Arc::new(MeshToken(token)) as Arc<dyn Authenticate>),
                )
            }
        };
        let is_public = name == "gateway";
        let public_tls = options.public_tls_dir.as_deref().filter(|_| is_public);
        let public_tls = public_tls.map(PublicTls::open).transpose()?;
        let security = match (&public_tls, &dialer) {
            (Some(tls), _) => Security::Public(tls.clone()),
            (None, Dialer::Tls(tls)) if !is_public => Security::Mutual(tls.clone()),
            (None, _) => Security::Plain,
        };
        // Bound first, so that callers queue while the service starts and are not turned away.
        let incoming = incoming::listen(options.listen, security)
            .with_context(|| format!("cannot listen on {}", options.listen))?;
        Ok(Self {
            mesh: Mesh::new(&options, dialer),
            tasks: Tasks::default(),
            instruments: Instruments::default(),
            options,
            incoming,
            mesh_token,
            public_tls,
        })
    }

    /// The certificate of the gateway's public ports, if they have one.
    pub fn public_tls(&self) -> Option<PublicTls> {
        self.public_tls.clone()
    }

    /// Serves an inner port. `services` names those in `routes`, for reflection and health.
    pub async fn serve(self, routes: Routes, services: &[&str]) -> anyhow::Result<()> {
        let detach = middleware::from_fn_with_state(self.tasks.tracker.clone(), layer::detach);
        let identities = self.mesh_token.clone();
        self.serve_to(routes.into_axum_router().layer(detach), services, identities).await
    }

    /// Serves `router` to the callers that `identities` knows.
    pub async fn serve_with(
        self,
        router: Router,
        services: &[&str],
        identities: Arc<dyn Authenticate>,
    ) -> anyhow::Result<()> {
        self.serve_to(router, services, Some(identities)).await
    }

    async fn serve_to(
        self,
        router: Router,
        services: &[&str],
        identities: Option<Arc<dyn Authenticate>>,
    ) -> anyhow::Result<()> {
        let metrics = Arc::new(Metrics::new());
        self.serve_metrics(metrics.clone()).await?;
        self.tasks.every(TRIM_INTERVAL, "release freed memory", || {
            tokio::task::spawn_blocking(heap::release_freed_memory)
        });

        let (health, health_service) = tonic_health::server::health_reporter();
        for service in services {
            health.set_service_status(service, ServingStatus::Serving).await;
        }
        let router = Routes::from(router)
            .add_service(health_service)
            .add_service(reflection(services).build_v1()?)
            .add_service(reflection(services).build_v1alpha()?)
            .into_axum_router()
            .layer(middleware::from_fn_with_state(self.tasks.stopping.clone(), layer::dismiss))
            .layer(middleware::from_fn_with_state(identities, layer::authorize))
            .layer(middleware::from_fn(layer::deadline))
            .layer(middleware::from_fn_with_state(metrics, layer::observe));

        let serving = tonic::transport::Server::builder()
            .initial_stream_window_size(limits::STREAM_WINDOW)
            .initial_connection_window_size(limits::CONNECTION_WINDOW)
            .max_frame_size(limits::FRAME_BYTES)
            .max_concurrent_streams(limits::STREAMS)
            // One connection carries many tenants' calls: a burst of cancels must not end it.
            .http2_max_pending_accept_reset_streams(Some(limits::STREAMS as usize))
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .serve_with_incoming_shutdown(
                MapRequest::new(Routes::from(router).prepare(), layer::stamp),
                self.incoming,
                self.tasks.stopping.cancelled(),
            );
        let mut serving = std::pin::pin!(serving);
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tracing::info!(address = %self.options.listen, "serving");
        tokio::select! {
            result = &mut serving => return Ok(result?),
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }

        tracing::info!("stopping");
        for service in services.iter().chain(&[""]) {
            health.set_service_status(service, ServingStatus::NotServing).await;
        }
        self.tasks.stopping.cancel();
        self.tasks.tracker.close();
        let drained = async { tokio::join!(serving, self.tasks.tracker.wait()).0 };
        Ok(tokio::time::timeout(self.options.shutdown_grace, drained).await.unwrap_or(Ok(()))?)
    }

    async fn serve_metrics(&self, metrics: Arc<Metrics>) -> anyhow::Result<()> {
        let Some(address) = self.options.metrics_listen else { return Ok(()) };
        let listener = tokio::net::TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot serve metrics on {address}"))?;
        let instruments = self.instruments.clone();
        let page = move || async move {
            ([(CONTENT_TYPE, OPEN_METRICS)], metrics.render(&instruments.read().await))
        };
        // `/alive` is for probes, which must not wait for a store as gauges do.
        let routes = Router::new().route("/metrics", get(page)).route("/alive", get(()));
        self.tasks.spawn(async {
            if let Err(error) = axum::serve(listener, routes).await {
                tracing::error!(%error, "metrics are no longer served");
            }
        });
        Ok(())
    }
}

fn certificates_of(program: &str, directory: &Path) -> anyhow::Result<MeshTls> {
    let tls = MeshTls::open(directory)?;
    let member = tls.member();
    let fits = match &member {
        Member::Host(_) => program == "host-agent",
        service => program == service.to_string(),
    };
    ensure!(fits, "the certificate in {} is that of {member}", directory.display());
    Ok(tls)
}

fn reflection(services: &[&str]) -> tonic_reflection::server::Builder<'static> {
    let described = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(berth_api::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        // With this, grpcurl prints an error's reason.
        .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        .with_service_name(tonic_health::pb::health_server::SERVICE_NAME);
    services.iter().fold(described, |described, service| described.with_service_name(*service))
}
