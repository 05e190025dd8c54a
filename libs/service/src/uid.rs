//! Typed uids. They are UUIDv7, so their order is the order of creation.

use std::fmt;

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

/// Writes a field in which the empty string means none.
pub fn or_empty(uid: Option<impl Into<String>>) -> String {
    uid.map(Into::into).unwrap_or_default()
}
