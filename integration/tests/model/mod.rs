//! Random sequences of calls, checked against a simple model.
//!
//! A failure prints its seed and its steps. `BERTH_TEST_SEED` runs that sequence again.

mod perform;
mod step;
mod world;

use rand::{SeedableRng, rngs::StdRng};

use self::{
    perform::{compare, perform},
    step::Step,
    world::World,
};
use crate::harness::{Leaks, Mesh, Tenant};

async fn run(usual_seed: u64, steps: usize) {
    let seed = std::env::var("BERTH_TEST_SEED").map_or(usual_seed, |seed| seed.parse().unwrap());
    println!("BERTH_TEST_SEED={seed}");
    let mesh = Mesh::warm(1);
    let (leaks, tenant) = (Leaks::watch(&mesh), Tenant::on(&mesh).await);
    let (mut random, mut world) = (StdRng::seed_from_u64(seed), World::default());

    let take = async |world: &mut World, step: Step| {
        println!("{step:?}");
        let expected = world.apply(&step);
        let result = perform(&tenant, &step).await;
        assert_eq!(result.as_ref().map_err(|fault| fault.reason).copied(), expected, "{result:?}");
        compare(&tenant, world).await;
    };
    for number in 0..steps {
        let step = Step::choose(&mut random, &world, number);
        take(&mut world, step).await;
    }
    for step in Step::ending(&world) {
        take(&mut world, step).await;
    }
    leaks.await_none(&tenant).await;
}

#[tokio::test]
async fn a_random_sequence_of_calls_matches_the_model_and_leaks_nothing() {
    run(1, 80).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_long_sequence_with_a_new_seed_matches_the_model_and_leaks_nothing() {
    run(rand::random(), 600).await;
}
