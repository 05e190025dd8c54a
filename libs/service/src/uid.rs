//! Typed uids. They are UUIDv7, so their order is the order of creation.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use berth_api::Fault;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! uids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(transparent))]
        pub struct $name(pub Uuid);

        impl $name {
            pub fn generate() -> Self {
                Self(Uuid::now_v7())
            }

            pub fn parse(text: &str) -> Result<Self, Fault> {
                parse(text).map(Self)
            }

            /// Reads a field in which the empty string means none.
            pub fn parse_optional(text: &str) -> Result<Option<Self>, Fault> {
                (!text.is_empty()).then(|| Self::parse(text)).transpose()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl From<$name> for Uuid {
            fn from(uid: $name) -> Self {
                uid.0
            }
        }

        impl From<Uuid> for $name {
            fn from(uid: Uuid) -> Self {
                Self(uid)
            }
        }

        impl From<$name> for String {
            fn from(uid: $name) -> Self {
                uid.to_string()
            }
        }
    )*};
}

uids! {
    TenantUid,
    KeyUid,
    HostUid,
    ImageUid,
    VolumeUid,
    SandboxUid,
    SnapshotUid,
    PolicyUid,
    SecretUid,
    PreviewUid,
    MountUid,
    /// One change to one or more sandboxes.
    OperationUid,
}

/// Reads a uid of any kind.
pub fn parse(text: &str) -> Result<Uuid, Fault> {
    text.parse().map_err(|error| Fault::invalid("uid", error))
}

/// Reads a list of uids.
pub fn parse_all(texts: &[String]) -> Result<Vec<Uuid>, Fault> {
    texts.iter().map(|text| parse(text)).collect()
}

/// A uid that is the same for the same `base` and `purpose`.
pub fn derive(base: impl Into<Uuid>, purpose: impl AsRef<[u8]>) -> Uuid {
    Uuid::new_v5(&base.into(), purpose.as_ref())
}

/// When a uid was generated, rounded down to the millisecond.
pub fn time_of(uid: impl Into<Uuid>) -> SystemTime {
    let (seconds, nanos) = uid.into().get_timestamp().map_or((0, 0), |time| time.to_unix());
    SystemTime::UNIX_EPOCH + Duration::new(seconds, nanos)
}

/// A name that nobody has chosen: `prefix`, and the random end of a uid.
pub fn made_up_id(prefix: &str, uid: impl Into<Uuid>) -> String {
    format!("{prefix}-{:012x}", uid.into().as_u128() & 0xffff_ffff_ffff)
}

/// Writes a field in which the empty string means none.
pub fn or_empty(uid: Option<impl Into<String>>) -> String {
    uid.map(Into::into).unwrap_or_default()
}
