//! Gives every call a span, counts and times it, and logs its failure. It sees a call up to its
//! first response, so a stream that fails later counts as OK.

use std::{sync::Arc, time::Instant};

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use berth_api::{Fault, Reason};
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tonic::{Code, Status};
use tracing::{Instrument, field::Empty};

use crate::{access::Method, telemetry};

type Label = (&'static str, &'static str);

pub(crate) struct Metrics {
    registry: Registry,
    calls: Family<[Label; 2], Counter>,
    seconds: Family<[Label; 1], Histogram, fn() -> Histogram>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.0005, 2.0, 16));
        let (calls, seconds) = (Family::default(), Family::new_with_constructor(histogram));
        let mut registry = Registry::with_prefix("berth");
        registry.register("calls", "Calls, by method and by OK or error reason", calls.clone());
        registry.register("call_seconds", "Time to a call's first response", seconds.clone());
        Self { registry, calls, seconds }
    }

    pub(crate) fn render(&self, own: &Registry) -> String {
        let mut page = String::new();
        text::encode_registry(&mut page, &self.registry)
            .and_then(|()| text::encode(&mut page, own))
            .expect("writing to a string cannot fail");
        page
    }
}

pub(crate) async fn observe(
    State(metrics): State<Arc<Metrics>>,
    request: Request,
    next: Next,
) -> Response {
    // Labels come from the table, so that callers cannot invent new ones.
    let method = Method::find(request.uri().path()).map_or("unknown", |method| &method.path[1..]);
    let span = tracing::info_span!(
        "call",
        otel.name = method,
        otel.kind = "server",
        otel.status_code = Empty,
        tenant = Empty,
        trace_id = Empty,
    );
    telemetry::continue_trace(&span, request.headers());

    let start = Instant::now();
    let response = next.run(request).instrument(span.clone()).await;
    let failure = Status::from_header_map(response.headers()).filter(|s| s.code() != Code::Ok);
    let fault = failure.map(Fault::from);
    let result = fault.as_ref().map_or("OK", |fault| fault.reason.as_str());
    metrics.calls.get_or_create(&[("method", method), ("result", result)]).inc();
    metrics.seconds.get_or_create(&[("method", method)]).observe(start.elapsed().as_secs_f64());

    let Some(fault) = fault else { return response };
    span.record("otel.status_code", "error");
    span.in_scope(|| match fault.reason {
        Reason::Internal | Reason::FilesMissing => tracing::error!(reason = result, "{fault}"),
        reason if reason.is_transient() => tracing::warn!(reason = result, "{fault}"),
        _ => tracing::debug!(reason = result, "{fault}"),
    });
    // Written anew, so that tonic's own refusals have a reason too.
    super::refuse(fault)
}
