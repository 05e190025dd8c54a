//! Turns archives and registry references into root filesystems.
//!
//! Everything that is read here is a tenant's, and it is read as root. So all writing happens on
//! a thread that is confined to the new root, every connection passes an [`AddressGuard`], and
//! all work is bounded by [`Limits`]. After an error the root holds part of an image, and the
//! caller discards it.

mod archive;
mod blob;
mod digest;
mod error;
mod image;
mod limits;
mod manifest;
mod registry;
mod rootfs;
#[cfg(test)]
mod tests;

pub use archive::import;
pub use error::Error;
pub use image::{Config, Unpacked};
pub use limits::Limits;
pub use registry::{AddressGuard, Registry, pull};
