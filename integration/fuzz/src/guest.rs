//! What a host makes of a guest agent's messages and status. The host agent is no library, so its two
//! files are compiled here again.

#[path = "../../../services/host-agent/src/relay/messages.rs"]
mod messages;
#[path = "../../../services/host-agent/src/relay/status.rs"]
mod status;

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use berth_api::Reason;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use tonic::Status;

use self::messages::{Messages, frame};

pub fn check(data: &[u8]) -> bool {
    let (whole, in_pieces) = (relay(data, data.len()), relay(data, data.len() % 7));
    // What comes before a fault in the same piece does not go on.
    assert!(whole == in_pieces || whole.is_none() && in_pieces.is_none());
    assert!(whole.as_ref().is_none_or(|(passed, _)| data.starts_with(passed)));

    let mut headers = HeaderMap::new();
    headers.insert("grpc-status", 9.into());
    headers.insert("grpc-status-details-bin", BASE64_STANDARD_NO_PAD.encode(data).parse().unwrap());
    HeaderValue::from_bytes(data).map(|text| headers.insert("grpc-message", text)).ok();
    let fault = status::read(headers).expect("it has a status").expect_err("it is not OK");
    assert!(!fault.reason.is_transient() || fault.reason == Reason::Internal, "{fault:?}");
    assert!(
        fault.metadata.values().chain([&fault.message]).all(|it| !it.contains(char::is_control))
    );
    whole.is_some_and(|(_, at_boundary)| at_boundary) || fault.reason != Reason::Internal
}

pub fn seeds() -> Vec<Vec<u8>> {
    let status = Status::from(Reason::FileError.because("it failed").with("errno", 13));
    vec![[frame(b""), frame(&[1; 99]), frame(b"stop")].concat(), status.details().into()]
}

/// What goes on, and whether that is whole messages.
fn relay(data: &[u8], piece_bytes: usize) -> Option<(Vec<u8>, bool)> {
    let (mut messages, mut passed) = (Messages::default(), Vec::new());
    for piece in data.chunks(piece_bytes.max(1)) {
        let (data, stopped) =
            messages.feed(Bytes::copy_from_slice(piece), |it| it == b"stop").ok()?;
        passed.extend(data);
        if stopped {
            assert!(messages.at_boundary());
            break;
        }
    }
    Some((passed, messages.at_boundary()))
}
