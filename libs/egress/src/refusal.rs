//! Why something did not go out, as the sandbox and the audit log are told.

use std::fmt::Display;

use berth_rules::Denial;
use http::StatusCode;

/// Tells our answers from a server's.
pub const HEADER: &str = "x-berth-egress";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
    /// We would not. Otherwise we could not.
    pub denied: bool,
}

impl Refusal {
    pub fn denied(message: impl Display) -> Self {
        Self { status: StatusCode::FORBIDDEN, message: message.to_string(), denied: true }
    }

    pub fn malformed(message: impl Display) -> Self {
        Self { status: StatusCode::BAD_REQUEST, ..Self::denied(message) }
    }

    pub fn busy(message: impl Display) -> Self {
        Self { status: StatusCode::TOO_MANY_REQUESTS, ..Self::denied(message) }
    }

    /// The server, or its answer, is not safe to use.
    pub fn unsafe_upstream(message: impl Display) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, ..Self::denied(message) }
    }

    pub fn failed(message: impl Display) -> Self {
        Self { denied: false, ..Self::unsafe_upstream(message) }
    }

    /// The value of [`HEADER`].
    pub fn word(&self) -> &'static str {
        if self.denied { "denied" } else { "failed" }
    }

    pub fn body(&self) -> String {
        format!("berth: egress {}: {}\n", self.word(), self.message)
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self::denied(denial)
    }
}
