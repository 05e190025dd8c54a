//! Logs and traces. A trace follows a call across services in the W3C `traceparent` header.

use anyhow::Context;
use http::{HeaderMap, HeaderName};
use opentelemetry::{
    propagation::{Extractor, Injector, TextMapPropagator},
    trace::{TraceContextExt, TracerProvider},
};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{EnvFilter, Layer, filter::Targets, fmt, prelude::*};

use crate::{Options, config::LogFormat};

/// Returns the exporter of traces, if there is one, for flushing at exit.
pub(crate) fn start(service: &str, options: &Options) -> anyhow::Result<Option<SdkTracerProvider>> {
    let logs = fmt::layer().with_writer(std::io::stderr).with_ansi(false);
    let logs = match options.log_format {
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
        LogFormat::Text => logs.boxed(),
    };
    // Postgres's notices at start-up ("already exists, skipping") are routine.
    let filter = EnvFilter::try_new(format!("sqlx=error,{}", options.log)).context("BERTH_LOG")?;

    let provider = options.otlp_endpoint.as_ref().map(|endpoint| {
        let exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint.to_string());
        let resource = Resource::builder().with_service_name(format!("berth-{service}")).build();
        let provider = SdkTracerProvider::builder().with_resource(resource);
        anyhow::Ok(provider.with_batch_exporter(exporter.build()?).build())
    });
    let provider = provider.transpose()?;
    let traces = provider.as_ref().map(|provider| {
        let ours = Targets::new().with_target("berth", Level::INFO);
        tracing_opentelemetry::layer().with_tracer(provider.tracer("berth")).with_filter(ours)
    });
    tracing_subscriber::registry().with(logs.with_filter(filter)).with(traces).try_init()?;
    Ok(provider)
}

/// Makes `span` a child of the caller's, and puts the trace's id on its log lines.
pub(crate) fn continue_trace(span: &Span, headers: &HeaderMap) {
    // This fails only where traces are off.
    if span.set_parent(TraceContextPropagator::new().extract(&Headers(headers))).is_ok() {
        let trace = span.context().span().span_context().trace_id();
        span.record("trace_id", tracing::field::display(trace));
    }
}

pub(crate) fn pass_trace(headers: &mut HeaderMap) {
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut Headers(headers));
}

struct Headers<H>(H);

impl Extractor for Headers<&HeaderMap> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(HeaderName::as_str).collect()
    }
}

impl Injector for Headers<&mut HeaderMap> {
    fn set(&mut self, key: &str, value: String) {
        if let (Ok(key), Ok(value)) = (key.parse::<HeaderName>(), value.try_into()) {
            self.0.insert(key, value);
        }
    }
}
