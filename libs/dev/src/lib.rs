//! The whole mesh on one machine: `berth dev` and `berth doctor`.
//!
//! ```text
//! env               `export` lines for clients; it exists while the mesh is ready
//! mesh.json         where each process listens, and the secrets; see `Manifest`
//! run/NAME.pid      each process's id
//! logs/NAME.log     each process's output
//! postgres/         the database
//! hosts/host-N/     all of one host's state
//! ```

mod doctor;
mod handle;
mod manifest;
mod mesh;
mod postgres;
mod programs;
mod ready;
mod supervise;

pub use self::{
    doctor::{Finding, examine},
    handle::DevMesh,
    manifest::{Listener, Manifest},
    mesh::run,
    programs::Programs,
};
