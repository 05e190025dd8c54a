//! The filesystem that holds a workspace to its scope.
//!
//! A *filter* is one process of the program `berth-scope`, which shows one tree through FUSE and
//! decides each operation. It depends on nobody: it lasts for as long as its mount is in use, and its
//! mount is in no mount table but the one that the caller puts it in. If it dies, the mount is dead.
//!
//! Nothing else may change the tree meanwhile, and the tree's filesystem must not reuse the number of
//! a deleted inode. btrfs does not.

mod denials;
mod filter;
mod fuse;
mod guard;
mod nodes;
mod serve;
mod tree;
mod view;
mod wire;

pub use self::{
    filter::{Error, Filter},
    serve::serve,
    wire::Stale,
};

/// An extended attribute that a file has while the scope protects it. It is in no list.
pub const PROTECTED: &str = "berth.protected";

type Outcome<T> = rustix::io::Result<T>;

const POISON: &str = "a panic ends the filter";
