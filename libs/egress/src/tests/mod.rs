//! What reads a guest's bytes, with no sockets. `tests/proxy` has the program as a whole.

mod bounds;
mod lookups;
mod masking;
mod openings;
mod requests;

use proptest::{
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed},
};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}

fn cuts() -> impl Strategy<Value = Vec<Index>> {
    vec(any::<Index>(), 0..8)
}

/// None of the pieces is empty.
fn split<'a>(data: &'a [u8], cuts: &[Index]) -> Vec<&'a [u8]> {
    let mut edges = Vec::from_iter(cuts.iter().map(|cut| cut.index(data.len() + 1)));
    edges.extend([0, data.len()]);
    edges.sort();
    edges.dedup();
    edges.windows(2).map(|edge| &data[edge[0]..edge[1]]).collect()
}

/// `sound` with a few bytes put in, taken out or changed.
fn damaged(sound: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), proptest::sample::select(&b"\r\n\t :,;0\0"[..])];
    vec((any::<Index>(), 0..2_usize, proptest::option::of(byte)), 0..4).prop_map(move |edits| {
        let mut data = sound.clone();
        for (at, taken, put) in edits {
            let at = at.index(data.len());
            data.splice(at..at + taken, put);
        }
        data
    })
}
