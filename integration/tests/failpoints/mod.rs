//! Any step of any operation may fail, or be its process's last.
//!
//! Each operation runs once to show its steps. It then runs again with one of them failing or
//! killing, under a client that retries. No acknowledged write may be lost, and nothing may leak.

mod control;
mod operations;
mod runs;
mod world;

use std::{collections::BTreeSet, thread};

use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use tokio::runtime::Runtime;

use self::{
    control::{Order, Trial},
    operations::Operation,
    world::World,
};

/// Runs each operation undisturbed. Each step is to fail and to kill in the first operation that
/// has it. The scheduler's are to fail in the others too, since it has a plan for each.
async fn learn(world: &mut World) -> Vec<(Operation, Trial)> {
    let (mut trials, mut known) = (Vec::new(), BTreeSet::new());
    for operation in Operation::ALL {
        let steps = world.run(operation, None).await.steps;
        assert!(!steps.is_empty(), "{operation:?} has no steps; only a debug build has failpoints");
        for step in steps {
            let is_new = known.insert(step.clone());
            let mut add = |order| trials.push((operation, Trial { step: step.clone(), order }));
            if is_new || (step.starts_with("scheduler.") && !operation.is_slow()) {
                add(Order::Fail);
            }
            if is_new {
                add(Order::Kill);
            }
        }
    }
    trials
}

async fn survives(mut world: World, trials: &[(Operation, Trial)]) {
    let mut missed = Vec::new();
    for (operation, trial) in trials {
        eprintln!("{operation:?}: {trial:?}");
        if !world.run(*operation, Some(trial)).await.obeyed {
            missed.push((operation, trial));
        }
    }
    // Some steps come only the first time, or from background work that happened to run.
    let excused = (trials.len() / 5).max(4);
    assert!(missed.len() <= excused, "these steps were never reached: {missed:#?}");
    world.await_no_leaks().await;
}

#[tokio::test]
async fn a_few_steps_that_fail_or_kill_lose_no_write_and_leak_nothing() {
    let mut world = World::new().await;
    let mut trials = learn(&mut world).await;
    trials.shuffle(&mut StdRng::seed_from_u64(1));
    survives(world, &trials[..8]).await;
}

#[test]
#[ignore = "slow"]
fn every_step_that_fails_or_kills_loses_no_write_and_leaks_nothing() {
    // Much of a trial is waiting for a restart, or for the lease of whatever was killed.
    const MESHES: usize = 3;
    let trials = Runtime::new().unwrap().block_on(async { learn(&mut World::new().await).await });
    thread::scope(|scope| {
        for first in 0..MESHES {
            let share = Vec::from_iter(trials.iter().skip(first).step_by(MESHES).cloned());
            let work = async move || survives(World::new().await, &share).await;
            scope.spawn(move || Runtime::new().unwrap().block_on(work()));
        }
    });
}
