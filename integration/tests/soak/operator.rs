//! The work that an operator schedules, which meets the mishaps too.

use std::{cell::Cell, time::Duration};

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

use super::{HOSTS, PATIENCE, tally::Tally};
use crate::harness::Mesh;

#[derive(Clone, Copy, Debug)]
enum Chore {
    Collect,
    Drain,
    Scrub,
}

pub async fn run(mesh: &Mesh, tally: &Tally, mut random: StdRng, over: &Cell<bool>) {
    let admin = mesh.admin().with_retry_for(PATIENCE);
    while !over.get() {
        tokio::time::sleep(Duration::from_millis(random.random_range(1000..5000))).await;
        let chore = *[Chore::Collect, Chore::Drain, Chore::Scrub].choose(&mut random).unwrap();
        let host = *HOSTS.choose(&mut random).unwrap();
        match chore {
            Chore::Collect => tally.call(chore, "", &admin.collect_garbage(false, "").await),
            Chore::Drain => {
                tally.tell(format_args!("draining {host}"));
                tally.call(chore, host, &admin.drain_host(host).await);
                admin.uncordon_host(host).await.unwrap();
            }
            Chore::Scrub => {
                let scrubbed = admin.scrub("").await;
                tally.call(chore, "", &scrubbed);
                assert_eq!(scrubbed.unwrap_or_default().damage, []);
            }
        }
    }
}
