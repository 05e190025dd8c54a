//! What can go wrong, and how often.

use std::iter::repeat_n;

use rand::{rngs::StdRng, seq::SliceRandom};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    KillService,
    KillHostAgent,
    KillPostgres,
    KillRedis,
    KillProxy,
    KillDriver,
    /// A process stops for a while, with its connections open.
    Hang,
    /// No packet reaches a host, a store, or any replica of a service.
    Cut,
    FillPool,
    FillStore,
    /// A host's agent hangs until its lease has lapsed, while its sandboxes run on.
    LoseHost,
    /// A host comes back with an empty disk.
    DestroyHost,
}

const DECK: [(Mishap, usize); 12] = [
    (Mishap::KillService, 8),
    (Mishap::KillHostAgent, 4),
    (Mishap::KillPostgres, 2),
    (Mishap::KillRedis, 1),
    (Mishap::KillProxy, 2),
    (Mishap::KillDriver, 3),
    (Mishap::Hang, 2),
    (Mishap::Cut, 3),
    (Mishap::FillPool, 2),
    (Mishap::FillStore, 1),
    (Mishap::LoseHost, 1),
    (Mishap::DestroyHost, 1),
];

/// Has at most `each` of a kind.
pub fn deck(random: &mut StdRng, each: usize) -> Vec<Mishap> {
    let kinds = DECK.iter().map(|&(mishap, count)| repeat_n(mishap, count.min(each)));
    let mut deck = Vec::from_iter(kinds.flatten());
    deck.shuffle(random);
    deck
}
