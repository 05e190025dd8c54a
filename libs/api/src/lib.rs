//! The contracts in `proto/` as Rust, with the errors, names and limits that go with them.

mod carried;
mod driver;
mod error;
mod event;
mod finding;
pub mod limits;
pub mod name;
pub mod path;
mod runtime;
mod source;

pub use error::{Fault, Reason};

/// Every contract with its comments, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

macro_rules! packages {
    ($($area:ident),*) => {$(
        #[doc = concat!("The package `berth.", stringify!($area), ".v1`.")]
        pub mod $area {
            #[allow(clippy::large_enum_variant, reason = "generated")]
            pub mod v1 {
                include!(concat!(env!("OUT_DIR"), "/berth.", stringify!($area), ".v1.rs"));
            }
        }
    )*};
}

packages!(common, file, guest, mesh, mount, policy, port, process, scheduler, snapshot, volume);

/// Keeps the messages that carry a credential out of logs.
macro_rules! redacted {
    ($($message:path),*) => {$(
        impl std::fmt::Debug for $message {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($message)).finish_non_exhaustive()
            }
        }
    )*};
}

redacted!(
    mesh::v1::Grant,
    mesh::v1::MountGrant,
    mesh::v1::ShareFilesKeyRequest,
    mesh::v1::ShareFilesKeyResponse,
    mesh::v1::SharedEffect,
    mesh::v1::SharedSecret,
    mesh::v1::SharedTenant,
    mesh::v1::StoreAccess,
    mesh::v1::UnlockMountResponse,
    policy::v1::CreateJoinTokenResponse,
    policy::v1::CreateKeyResponse,
    policy::v1::CreatePreviewResponse,
    policy::v1::CreateTenantResponse,
    policy::v1::SetSecretRequest,
    snapshot::v1::RegistrySource
);
