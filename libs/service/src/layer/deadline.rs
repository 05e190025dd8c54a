//! Answers every call by its deadline, or by its method's longest time if that comes first.

use std::time::Duration;

use axum::{extract::Request, middleware::Next, response::Response};
use berth_api::Reason;
use tokio::time::{Instant, timeout_at};

use crate::access::Method;

#[derive(Clone, Copy)]
struct Arrival(Instant);

/// Notes when a call arrived. tonic starts a timer of its own on the same header right after this,
/// and would answer CANCELLED with no reason: counting from here, ours ends first.
pub(crate) fn stamp<B>(mut request: http::Request<B>) -> http::Request<B> {
    request.extensions_mut().insert(Arrival(Instant::now()));
    request
}

pub(crate) async fn deadline(request: Request, next: Next) -> Response {
    let arrival = request.extensions().get().map_or_else(Instant::now, |&Arrival(time)| time);
    let asked = request.headers().get("grpc-timeout").and_then(|value| parse(value.to_str().ok()?));
    let allowed = Method::longest(request.uri().path()).min(asked.unwrap_or(Duration::MAX));
    timeout_at(arrival + allowed, next.run(request)).await.unwrap_or_else(|_| {
        super::refuse(Reason::DeadlineExceeded.because(
            "the deadline passed; the work may still finish, so retry with the same request id",
        ))
    })
}

/// gRPC's form: up to eight digits and a unit.
fn parse(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use axum::{Router, body::Body, middleware::from_fn};
    use tokio::time::timeout;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn a_call_has_five_minutes_and_a_transfer_a_day_whatever_it_asks_for() {
        let silent: Router =
            Router::new().fallback(std::future::pending::<()>).layer(from_fn(deadline));
        for (path, longest) in
            [("/a/GetVolume", Duration::from_mins(5)), ("/a/ImportImage", Duration::from_hours(24))]
        {
            let call = |age: Duration| {
                let request = http::Request::post(path).header("grpc-timeout", "25H");
                let request = request.extension(Arrival(Instant::now() - age));
                silent.clone().oneshot(request.body(Body::empty()).unwrap())
            };
            let within = call(longest - Duration::from_secs(30));
            assert!(timeout(Duration::from_millis(20), within).await.is_err(), "{path}");
            let past = timeout(Duration::from_secs(30), call(longest)).await.unwrap().unwrap();
            let status = tonic::Status::from_header_map(past.headers()).unwrap();
            assert_eq!(status.code(), tonic::Code::DeadlineExceeded);
        }
    }

    #[test]
    fn reads_grpc_timeouts() {
        assert_eq!(parse("2M"), Some(Duration::from_secs(120)));
        assert_eq!(parse("99999999u"), Some(Duration::from_micros(99_999_999)));
        for wrong in ["", "S", "5", "5x", "-5S", "5é"] {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }
}
