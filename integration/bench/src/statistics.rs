//! What a set of samples is reduced to.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub median: f64,
    /// By nearest rank, so with fewer than 100 samples it is the largest.
    pub p99: f64,
    pub samples: usize,
}

impl Summary {
    pub fn of(samples: &[f64]) -> Option<Self> {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let (count, last) = (sorted.len(), sorted.len().checked_sub(1)?);
        Some(Self {
            median: sorted[last / 2].midpoint(sorted[count / 2]),
            p99: sorted[(count * 99).div_ceil(100) - 1],
            samples: count,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Summary;

    #[test]
    fn the_median_is_the_middle_sample_or_between_the_middle_two() {
        let median = |samples| Summary::of(samples).map(|summary| summary.median);
        assert_eq!(median(&[]), None);
        assert_eq!(median(&[7.0]), Some(7.0));
        assert_eq!(median(&[900.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median(&[4.0, 1.0, 900.0, 2.0]), Some(3.0));
    }

    #[test]
    fn p99_leaves_out_one_sample_in_each_full_hundred() {
        for (count, p99) in [(1, 1.0), (99, 99.0), (100, 99.0), (101, 100.0), (200, 198.0)] {
            let samples: Vec<_> = (1..=count).rev().map(f64::from).collect();
            assert_eq!(Summary::of(&samples).unwrap().p99, p99, "of {count}");
        }
    }
}
