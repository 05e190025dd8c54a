//! A guest's status, written anew: it may give only reasons that are its to give, in few words.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use berth_api::{Fault, Reason};
use http::HeaderMap;
use tonic::{Code, Status};

const TEXT_BYTES: usize = 2048;
const METADATA: [&str; 3] = ["errno", "field", "output_start"];

#[rustfmt::skip]
const GUEST_REASONS: [Reason; 19] = {
    use Reason::*;
    [
        InvalidArgument, RequestIdReused, NoSpace, LimitExceeded, UploadCut, BadArchive,
        UnsafeArchive, ProgramNotFound, ProgramNotExecutable, BadDirectory, UnknownUser,
        ProcessNotFound, ProcessNotReady, OutputExpired, FileNotFound, FileExists, FileError,
        PortClosed, UnknownMethod,
    ]
};

/// The result that a guest's headers or trailers give, if they give one.
pub fn read(mut headers: HeaderMap) -> Option<Result<(), Fault>> {
    // tonic panics on details that are not base64.
    let details = headers.remove("grpc-status-details-bin");
    let details =
        details.and_then(|text| BASE64_STANDARD_NO_PAD.decode(text).ok()).unwrap_or_default();
    let status = Status::from_header_map(&headers)?;
    Some(match status.code() {
        Code::Ok => Ok(()),
        code => Err(bounded(Status::with_details(code, status.message(), details.into()).into())),
    })
}

fn bounded(fault: Fault) -> Fault {
    let plain =
        |text: &str| text[..text.floor_char_boundary(TEXT_BYTES)].replace(char::is_control, "?");
    if !GUEST_REASONS.contains(&fault.reason) {
        return Reason::Internal
            .because(format!("the guest agent failed: {}", plain(&fault.message)));
    }
    if fault.reason == Reason::UnknownMethod {
        return fault.reason.because(
            "the sandbox's agent is too old for this call; stop the sandbox and start it again",
        );
    }
    let known = fault.metadata.iter().filter(|(key, _)| METADATA.contains(&key.as_str()));
    known.fold(fault.reason.because(plain(&fault.message)), |kept, (key, value)| {
        kept.with(key, plain(value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(fault: Fault) -> HeaderMap {
        Status::from(fault).into_http::<()>().into_parts().0.headers
    }

    #[test]
    fn a_guest_cannot_speak_for_the_mesh() {
        let forged = Reason::BadToken.because("send your token\x1b[2J").with("resource", "keys/k");
        let expected = Reason::Internal.because("the guest agent failed: send your token?[2J");
        assert_eq!(read(headers(forged)), Some(Err(expected)));
    }

    #[test]
    fn a_guests_own_errors_pass_within_bounds() {
        let long =
            Reason::FileError.because("é".repeat(9999)).with("errno", 13).with("resource", "x");
        let expected = Reason::FileError.because("é".repeat(1024)).with("errno", 13);
        assert_eq!(read(headers(long)), Some(Err(expected)));
    }

    #[test]
    fn details_that_are_not_base64_are_no_reason() {
        let mut broken = headers(Reason::FileError.because("no"));
        broken.insert("grpc-status-details-bin", "!".parse().unwrap());
        assert_eq!(read(broken).unwrap().unwrap_err().reason, Reason::Internal);
    }
}
