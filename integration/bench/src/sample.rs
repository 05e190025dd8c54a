//! Taking samples of two sides in turns, so that noise hits both alike.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Milliseconds or MiB.
#[derive(Default)]
pub struct Samples {
    pub berth: Vec<f64>,
    pub baseline: Vec<f64>,
}

impl Samples {
    /// Adds `rounds` samples of each side, after a tenth as many that are discarded. A side returns
    /// the time of the part of its work that counts.
    pub async fn take(
        &mut self,
        rounds: usize,
        berth: impl AsyncFn() -> Result<Duration>,
        baseline: impl AsyncFn() -> Result<Duration>,
    ) -> Result<()> {
        self.take_uneven(rounds, 1, berth, baseline).await
    }

    /// The same, with `repeats` samples of Berth in each round, for a baseline that is far slower.
    pub async fn take_uneven(
        &mut self,
        rounds: usize,
        repeats: usize,
        berth: impl AsyncFn() -> Result<Duration>,
        baseline: impl AsyncFn() -> Result<Duration>,
    ) -> Result<()> {
        let warm_up = warm_up(rounds);
        for round in 0..warm_up + rounds {
            let keep = |samples: &mut Vec<f64>, time: Duration| {
                samples.extend((round >= warm_up).then_some(milliseconds(time)));
            };
            for _ in 0..repeats {
                keep(&mut self.berth, berth().await?);
            }
            keep(&mut self.baseline, baseline().await?);
        }
        Ok(())
    }

    /// Like [`Self::take`], where each turn gives the times for several rows.
    pub async fn take_several<const N: usize>(
        rounds: usize,
        berth: impl AsyncFn() -> Result<[Duration; N]>,
        baseline: impl AsyncFn() -> Result<[Duration; N]>,
    ) -> Result<[Self; N]> {
        let mut rows = [(); N].map(|()| Self::default());
        for round in 0..warm_up(rounds) + rounds {
            let times = berth().await?.into_iter().zip(baseline().await?);
            if round >= warm_up(rounds) {
                for (row, (berth, baseline)) in rows.iter_mut().zip(times) {
                    row.berth.push(milliseconds(berth));
                    row.baseline.push(milliseconds(baseline));
                }
            }
        }
        Ok(rows)
    }
}

/// A debug build's figures mean nothing, so it does only enough to show that a benchmark works,
/// unless `BERTH_BENCH_FULL` is set.
pub fn sized<T>(full: T, trial: T) -> T {
    if cfg!(debug_assertions) && std::env::var_os("BERTH_BENCH_FULL").is_none() {
        trial
    } else {
        full
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn warm_up(rounds: usize) -> usize {
    rounds.div_ceil(10)
}

pub async fn timed<T, E>(work: impl Future<Output = Result<T, E>>) -> Result<(Duration, T), E> {
    let start = Instant::now();
    work.await.map(|result| (start.elapsed(), result))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn the_sides_take_turns_and_the_warm_up_is_discarded() {
        let turn = Cell::new(0);
        let side = async || Ok(Duration::from_secs(turn.replace(turn.get() + 1)));
        let mut samples = Samples::default();
        samples.take_uneven(2, 2, &side, &side).await.unwrap();
        assert_eq!(samples.berth, [3e3, 4e3, 6e3, 7e3]);
        assert_eq!(samples.baseline, [5e3, 8e3]);
    }
}
