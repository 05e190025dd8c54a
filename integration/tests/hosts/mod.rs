//! Many hosts: where things are placed, how they move, and what is left when a part is lost.

mod drain;
mod loss;
mod outages;
mod placement;
mod replicas;
mod returns;
mod rivals;

use berth_api::scheduler::v1::Sandbox;

use crate::harness::labels;

/// The areas of a pool that hold only copies of what is durable.
const CACHE: [&str; 2] = ["images", "saved-"];

/// The settings of a sandbox that may be on no other host.
fn pinned_to(host: &str) -> Sandbox {
    Sandbox { host_labels: labels(&[("name", host)]), ..Default::default() }
}

fn on_volume(volume: &str) -> Sandbox {
    Sandbox { volume: volume.into(), ..Default::default() }
}
