//! The whole mesh on one machine: `berth dev` and `berth doctor`.
//!
//! ```text
//! env               `export` lines for clients; it exists while the mesh is ready
//! mesh.json         where each process listens, and the secrets; see `Manifest`
//! run/NAME.pid      each process's id
//! run/NAME.down     while it exists, that process is kept down
//! logs/NAME.log     each process's output
//! tls/NAME/         each process's certificate, from the authority in tls/authority/
//! postgres/         the database
//! objects/          the object store, unless BERTH_OBJECT_STORE names another
//! hosts/host-N/     all of one host's state
//! regions/region-N/ all of this again, for each region after the first
//! ```

mod background;
mod certificates;
mod doctor;
mod environment;
mod handle;
mod host;
mod link;
mod manifest;
mod mesh;
mod outage;
mod postgres;
mod programs;
mod ready;
mod regions;
mod supervise;

pub use berth_authority::{Applicant, Authority, Issued, keep_renewed};
pub use berth_service::{Member, Peer};

pub use self::{
    background::Background,
    doctor::{Finding, examine},
    handle::DevMesh,
    link::Link,
    manifest::{Listener, Manifest},
    mesh::{Shape, run},
    outage::{bring_up, destroy_host, take_down},
    programs::Programs,
};
