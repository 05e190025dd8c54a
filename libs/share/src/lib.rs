//! The file server of a microVM: one process of the program `berth-share`, which answers the FUSE
//! requests of the guest's kernel from two *shares*, /workspace and /run/berth.
//!
//! Every request is taken to be hostile. The server can name only the mounts that it is handed, and
//! decides nothing about scopes or quotas: those mounts do, as they do for gVisor's gofer. It holds no
//! data of its own, so its death loses no write that it has answered.

mod confine;
mod connection;
mod control;
mod fuse;
mod nodes;
mod serve;
mod share;

pub use self::{
    control::{Error, Report, Server, Side},
    serve::serve,
};

type Outcome<T> = rustix::io::Result<T>;

const POISON: &str = "a panic ends the server";
