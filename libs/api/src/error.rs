//! Every error on the wire is a gRPC status with a `google.rpc.ErrorInfo`, whose reason is one of
//! these. A reason keeps its spelling and its code for good.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    time::Duration,
};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::name::Kind;

const DOMAIN: &str = "berth";
const RETRY_AFTER: &str = "retry_after_ms";

macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident = $text:literal, $code:ident;)*) => {
        /// Why a call failed, for a program to read.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[$doc])* $variant,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            pub fn code(self) -> Code {
                match self {
                    $(Self::$variant => Code::$code,)*
                }
            }
        }
    };
}

reasons! {
    /// The token is missing, malformed, unknown, expired or revoked.
    BadToken = "BAD_TOKEN", Unauthenticated;
    /// The token is good, but not for this call.
    NotAllowed = "NOT_ALLOWED", PermissionDenied;
    /// No such method is served here.
    UnknownMethod = "UNKNOWN_METHOD", Unimplemented;
    /// The metadata's `field` has a wrong value.
    InvalidArgument = "INVALID_ARGUMENT", InvalidArgument;
    /// The request id was used for another request.
    RequestIdReused = "REQUEST_ID_REUSED", InvalidArgument;
    /// The metadata's `resource` does not exist, or is another tenant's.
    NotFound = "NOT_FOUND", NotFound;
    /// The name is taken.
    AlreadyExists = "ALREADY_EXISTS", AlreadyExists;
    /// The resource changed since the `etag` was read.
    Conflict = "CONFLICT", Aborted;
    /// The resource is being made, restored or deleted.
    NotReady = "NOT_READY", FailedPrecondition;
    /// The tenant still owns something.
    TenantNotEmpty = "TENANT_NOT_EMPTY", FailedPrecondition;
    /// Another sandbox has the volume.
    VolumeInUse = "VOLUME_IN_USE", FailedPrecondition;
    /// The volume's home is the metadata's `region`, whose gateway is at its `address`.
    WrongRegion = "WRONG_REGION", FailedPrecondition;
    /// The metadata's `region` did not answer.
    RegionUnreachable = "REGION_UNREACHABLE", FailedPrecondition;
    /// The host lacks files that the database says it has.
    FilesMissing = "FILES_MISSING", DataLoss;
    /// The metadata's `host` is lost, and what it held cannot be had elsewhere.
    HostLost = "HOST_LOST", FailedPrecondition;
    /// The call needs something in the object store that is not there and cannot be put there.
    NotDurable = "NOT_DURABLE", FailedPrecondition;
    /// The object store is down, full, too slow or refuses its credentials.
    StoreFailed = "STORE_FAILED", FailedPrecondition;
    /// Something in the object store is missing or fails its check.
    DataDamaged = "DATA_DAMAGED", DataLoss;
    /// The sandbox is not running.
    SandboxNotRunning = "SANDBOX_NOT_RUNNING", FailedPrecondition;
    /// The sandbox was paused during the call, or is paused and the call does not wake it.
    SandboxPaused = "SANDBOX_PAUSED", FailedPrecondition;
    /// The sandbox's memory could not be saved, and it runs on.
    SaveFailed = "SAVE_FAILED", FailedPrecondition;
    /// Saved memory cannot be brought back. The same call with `files_only` does without it.
    MemoryUnusable = "MEMORY_UNUSABLE", FailedPrecondition;
    /// The events after the cursor are no longer all kept.
    CursorExpired = "CURSOR_EXPIRED", OutOfRange;
    /// The sandbox passed its memory limit during the call.
    OutOfMemory = "OUT_OF_MEMORY", ResourceExhausted;
    /// The runtime or the guest agent could not start the sandbox.
    StartFailed = "START_FAILED", FailedPrecondition;
    /// No host can take the work.
    NoCapacity = "NO_CAPACITY", ResourceExhausted;
    /// A volume, root, scratch directory, tenant or pool is full.
    NoSpace = "NO_SPACE", ResourceExhausted;
    /// A stated limit was passed.
    LimitExceeded = "LIMIT_EXCEEDED", ResourceExhausted;
    /// An upload ended without `finish`.
    UploadCut = "UPLOAD_CUT", Aborted;
    /// An archive is cut, corrupt or of no known format.
    BadArchive = "BAD_ARCHIVE", InvalidArgument;
    /// An archive's entry points outside its root.
    UnsafeArchive = "UNSAFE_ARCHIVE", InvalidArgument;
    /// The registry refused the credentials or wants some, has an address that may not be reached,
    /// or points to one without HTTPS.
    RegistryDenied = "REGISTRY_DENIED", FailedPrecondition;
    /// The registry cannot be reached, or answered wrongly.
    RegistryFailed = "REGISTRY_FAILED", FailedPrecondition;
    /// The program does not exist.
    ProgramNotFound = "PROGRAM_NOT_FOUND", NotFound;
    /// The program exists and cannot be run.
    ProgramNotExecutable = "PROGRAM_NOT_EXECUTABLE", FailedPrecondition;
    /// The command's directory cannot be entered.
    BadDirectory = "BAD_DIRECTORY", FailedPrecondition;
    /// The sandbox has no such user or group.
    UnknownUser = "UNKNOWN_USER", FailedPrecondition;
    /// The sandbox has no such process.
    ProcessNotFound = "PROCESS_NOT_FOUND", NotFound;
    /// The process has ended, or lacks the input or terminal that the call needs.
    ProcessNotReady = "PROCESS_NOT_READY", FailedPrecondition;
    /// The output before the metadata's `output_start` is no longer kept.
    OutputExpired = "OUTPUT_EXPIRED", OutOfRange;
    /// The path does not exist.
    FileNotFound = "FILE_NOT_FOUND", NotFound;
    /// The path exists.
    FileExists = "FILE_EXISTS", AlreadyExists;
    /// The filesystem refused, with the metadata's `errno`.
    FileError = "FILE_ERROR", FailedPrecondition;
    /// A sandbox still has the policy.
    PolicyInUse = "POLICY_IN_USE", FailedPrecondition;
    /// The mesh's operator has not set this up.
    NotConfigured = "NOT_CONFIGURED", FailedPrecondition;
    /// The tenant has all that the metadata's `quota` allows.
    QuotaExceeded = "QUOTA_EXCEEDED", ResourceExhausted;
    /// The call was not made. Make it again after the metadata's `retry_after_ms`.
    RateLimited = "RATE_LIMITED", ResourceExhausted;
    /// Nothing listens on that port in the sandbox.
    PortClosed = "PORT_CLOSED", FailedPrecondition;
    /// The store has no such bucket.
    BucketNotFound = "BUCKET_NOT_FOUND", FailedPrecondition;
    /// The store refused the mount's credentials, or wants some.
    BucketDenied = "BUCKET_DENIED", FailedPrecondition;
    /// The store cannot be reached, or answered wrongly.
    BucketUnavailable = "BUCKET_UNAVAILABLE", FailedPrecondition;
    /// The mount's endpoint has an address that tenants may not reach.
    EndpointRefused = "ENDPOINT_REFUSED", FailedPrecondition;
    /// The bucket can be read, and a driver could not mount it.
    MountFailed = "MOUNT_FAILED", FailedPrecondition;
    /// A sandbox still has the mount.
    MountInUse = "MOUNT_IN_USE", FailedPrecondition;
    /// The stop or deletion is done, but a file that was written to a mount is not in its bucket.
    WriteNotStored = "WRITE_NOT_STORED", DataLoss;
    /// The volume has a session that is open. Take it over, or end it.
    SessionOpen = "SESSION_OPEN", FailedPrecondition;
    /// The call needs a session that has not begun, is not acknowledged, or is over.
    NoSession = "NO_SESSION", FailedPrecondition;
    /// The digest is not that of the handoff as it is now.
    HandoffChanged = "HANDOFF_CHANGED", FailedPrecondition;
    /// git failed in the sandbox, and no step was taken.
    GitFailed = "GIT_FAILED", FailedPrecondition;
    /// The two workspaces have no common ancestor that can still be read.
    NoAncestor = "NO_ANCESTOR", FailedPrecondition;
    /// The metadata's `conflicts` paths cannot be merged, and nothing was changed.
    MergeConflict = "MERGE_CONFLICT", FailedPrecondition;
    /// Something is not pinned, or differs from the manifest.
    NotReproducible = "NOT_REPRODUCIBLE", FailedPrecondition;
    /// The effect is not in a state that allows this.
    WrongEffectState = "WRONG_EFFECT_STATE", FailedPrecondition;
    /// The fork, restore or merge would leave a workflow no safe way to finish.
    UnsafeEdit = "UNSAFE_EDIT", FailedPrecondition;
    /// A part of Berth did not answer. Retry with the same request id.
    Unavailable = "UNAVAILABLE", Unavailable;
    /// The deadline passed. The work may still finish: retry with the same request id.
    DeadlineExceeded = "DEADLINE_EXCEEDED", DeadlineExceeded;
    /// A fault in Berth.
    Internal = "INTERNAL", Internal;
}

impl Reason {
    /// The inverse of [`Self::as_str`].
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.as_str() == text)
    }

    /// Whether the work may have been done, or may succeed unchanged on another try.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Unavailable | Self::DeadlineExceeded)
    }

    /// A fault with this reason, and a message that says what to do about it.
    pub fn because(self, message: impl Display) -> Fault {
        Fault { reason: self, message: message.to_string(), metadata: BTreeMap::new() }
    }
}

/// A failed call: what a program reads, and what a person reads.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub reason: Reason,
    pub message: String,
    pub metadata: BTreeMap<String, String>,
}

impl Fault {
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        self.metadata.insert(key.to_owned(), value.to_string());
        self
    }

    /// Says when another try may succeed, here and in a `google.rpc.RetryInfo`.
    #[must_use]
    pub fn retry_after(self, delay: Duration) -> Self {
        self.with(RETRY_AFTER, delay.as_micros().div_ceil(1000))
    }

    pub fn retry_delay(&self) -> Option<Duration> {
        self.metadata.get(RETRY_AFTER)?.parse().ok().map(Duration::from_millis)
    }

    pub fn invalid(field: &str, problem: impl Display) -> Self {
        Reason::InvalidArgument.because(format!("{field}: {problem}")).with("field", field)
    }

    /// The one answer for what is missing and for what belongs to another tenant.
    pub fn not_found(kind: Kind, id: impl Display) -> Self {
        Reason::NotFound.because(format!("{kind} \"{id}\" does not exist")).about(kind, id)
    }

    pub fn already_exists(kind: Kind, id: impl Display) -> Self {
        Reason::AlreadyExists.because(format!("{kind} \"{id}\" already exists")).about(kind, id)
    }

    pub fn not_ready(kind: Kind, id: impl Display, state: impl Display) -> Self {
        Reason::NotReady.because(format!("{kind} \"{id}\" is {state}")).about(kind, id)
    }

    /// Names the resource in the metadata.
    #[must_use]
    pub fn about(self, kind: Kind, id: impl Display) -> Self {
        self.with("resource", format!("{}/{id}", kind.collection()))
    }
}

impl From<Fault> for Status {
    fn from(fault: Fault) -> Self {
        let delay = fault.retry_delay();
        let metadata: HashMap<_, _> = fault.metadata.into_iter().collect();
        let mut details = ErrorDetails::with_error_info(fault.reason.as_str(), DOMAIN, metadata);
        if delay.is_some() {
            details.set_retry_info(delay);
        }
        Status::with_error_details(fault.reason.code(), fault.message, details)
    }
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        let info = status.get_details_error_info().filter(|info| info.domain == DOMAIN);
        let known = info.and_then(|info| {
            Some((Reason::parse(&info.reason)?, info.metadata.into_iter().collect()))
        });
        if let Some((reason, metadata)) = known {
            return Self { reason, message: status.message().to_owned(), metadata };
        }
        // With no reason, the status comes from the transport. tonic reports a connection that
        // broke under several codes, but always with the cause as the status's source.
        let cause =
            std::iter::successors(std::error::Error::source(&status), |e| e.source()).last();
        let reason = match status.code() {
            Code::DeadlineExceeded => Reason::DeadlineExceeded,
            Code::Unimplemented => Reason::UnknownMethod,
            Code::OutOfRange => Reason::LimitExceeded,
            Code::Unavailable | Code::Cancelled | Code::Unknown => Reason::Unavailable,
            _ if cause.is_some() => Reason::Unavailable,
            _ => Reason::Internal,
        };
        match cause {
            Some(cause) => reason.because(format!("the connection failed: {cause}")),
            None => reason.because(status.message()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reason_survives_the_wire() {
        for reason in Reason::ALL {
            let fault = reason.because("naïve\nmessage").with("key", "value");
            let status = Status::from(fault.clone());
            assert_eq!(status.code(), reason.code());
            assert_eq!(Fault::from(status), fault);
        }
    }

    #[test]
    fn every_reason_is_in_the_manual() {
        for reason in Reason::ALL {
            let row = format!("| `{}` | {:?} |", reason.as_str(), reason.code());
            assert!(include_str!("../../../docs/errors.md").contains(&row), "{row}");
        }
    }

    #[test]
    fn a_broken_connection_is_transient() {
        let broken = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
        assert!(Fault::from(Status::from_error(Box::new(broken))).reason.is_transient());
        assert!(!Fault::from(Status::internal("bad frame")).reason.is_transient());
    }
}
