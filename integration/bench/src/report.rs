//! The results, as a table or as JSON.

use std::{fmt, fs, thread};

use anyhow::{Context, Result};
use berth_dev::Programs;
use berth_firecracker::Options;
use berth_runtime::Kind;
use comfy_table::{Table, presets};
use serde::Serialize;

use crate::{memory, sample::Samples, statistics::Summary};

#[derive(Serialize)]
pub struct Report {
    pub(crate) machine: Machine,
    pub(crate) rows: Vec<Row>,
    /// Which benchmarks could not run, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) skipped: Vec<String>,
    /// What ended the run after these rows.
    #[serde(skip)]
    pub cut_short: Option<anyhow::Error>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    cpu: String,
    cores: usize,
    memory_mib: f64,
    kernel: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    runsc: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    firecracker: Option<String>,
    /// It is itself a guest.
    virtual_machine: bool,
    profile: &'static str,
}

impl Machine {
    pub fn describe(runtime: Kind) -> Result<Self> {
        let (runsc, firecracker) = match runtime {
            Kind::Firecracker => (None, Some(Options::from_environment().engine()?.version)),
            _ => (Some(berth_gvisor::engine(&Programs::runsc())?.version), None),
        };
        let cpus = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        Ok(Self {
            cpu: model.map_or(std::env::consts::ARCH, |(_, model)| model).into(),
            cores: thread::available_parallelism()?.get(),
            memory_mib: memory::read("/proc/meminfo", "MemTotal")?,
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            runsc,
            firecracker,
            virtual_machine: cpus.split_whitespace().any(|flag| flag == "hypervisor"),
            profile: if cfg!(debug_assertions) { "debug" } else { "release" },
        })
    }

    pub fn warnings(&self) -> impl Iterator<Item = &'static str> {
        let debug = "THIS IS A DEBUG BUILD, AND ITS TIMES MEAN NOTHING: use `make bench`";
        let nested =
            "THIS IS A VIRTUAL MACHINE, SO ITS TIMES SAY NOTHING OF FIRECRACKER ON BARE METAL";
        let is_nested = self.firecracker.is_some() && self.virtual_machine;
        (self.profile == "debug").then_some(debug).into_iter().chain(is_nested.then_some(nested))
    }
}

/// Judges Berth's median, unless it says otherwise.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    /// Berth's time or size over the baseline's.
    RatioAtMost(f64),
    /// Berth's p99 over the baseline's.
    P99RatioAtMost(f64),
    /// The baseline's time over Berth's.
    SpeedAtLeast(f64),
    /// In the row's unit.
    Under(f64),
}

#[derive(Clone, Copy, Serialize)]
pub enum Unit {
    #[serde(rename = "ms")]
    Milliseconds,
    #[serde(rename = "MiB")]
    Mebibytes,
    #[serde(rename = "round trips")]
    RoundTrips,
}

#[derive(Serialize)]
pub struct Row {
    benchmark: &'static str,
    work: String,
    unit: Unit,
    berth: Summary,
    baseline: Option<Summary>,
    ratio: Option<f64>,
    target: Option<Target>,
    met: Option<bool>,
}

impl Row {
    pub fn new(work: &str, unit: Unit, samples: &Samples, target: Option<Target>) -> Result<Self> {
        let berth = Summary::of(&samples.berth).context("no sample was taken")?;
        let baseline = Summary::of(&samples.baseline);
        let ratio = baseline.map(|baseline| match target {
            Some(Target::SpeedAtLeast(_)) => baseline.median / berth.median,
            Some(Target::P99RatioAtMost(_)) => berth.p99 / baseline.p99,
            _ => berth.median / baseline.median,
        });
        let met = target.and_then(|target| match target {
            Target::RatioAtMost(most) | Target::P99RatioAtMost(most) => Some(ratio? <= most),
            Target::SpeedAtLeast(least) => Some(ratio? >= least),
            Target::Under(limit) => Some(berth.median < limit),
        });
        Ok(Self { benchmark: "", work: work.into(), unit, berth, baseline, ratio, target, met })
    }

    pub fn time(work: &str, samples: &Samples, target: Option<Target>) -> Result<Self> {
        Self::new(work, Unit::Milliseconds, samples, target)
    }

    /// One reading, which has no baseline.
    pub fn size(work: &str, mib: f64, target: Option<Target>) -> Result<Self> {
        Self::new(work, Unit::Mebibytes, &Samples { berth: vec![mib], baseline: vec![] }, target)
    }

    pub fn of(self, benchmark: &'static str) -> Self {
        Self { benchmark, ..self }
    }

    fn cells(&self) -> [Option<String>; 7] {
        let (unit, places) = match self.unit {
            Unit::Milliseconds => ("ms", 1),
            Unit::Mebibytes => ("MiB", 1),
            Unit::RoundTrips => ("round trips", 2),
        };
        let side = |Summary { median, p99, samples }| match samples {
            1 => format!("{median:.places$} {unit}"),
            _ => format!("{median:.1} / {p99:.1} {unit} ({samples})"),
        };
        let target = |target| match target {
            Target::RatioAtMost(most) => format!("at most {most}×"),
            Target::P99RatioAtMost(most) => format!("p99 at most {most}×"),
            Target::SpeedAtLeast(least) => format!("at least {least}× as fast"),
            Target::Under(limit) => format!("under {limit} {unit}"),
        };
        [
            Some(self.benchmark.into()),
            Some(self.work.clone()),
            Some(side(self.berth)),
            self.baseline.map(side),
            self.ratio.map(|ratio| format!("{ratio:.2}×")),
            self.target.map(target),
            self.met.map(|met| if met { "met" } else { "MISSED" }.into()),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Machine { cpu, cores, memory_mib, kernel, runsc, firecracker, profile, .. } =
            &self.machine;
        let runtime = if runsc.is_some() { "runsc" } else { "firecracker" };
        let version = runsc.as_deref().or(firecracker.as_deref()).unwrap_or_default();
        writeln!(f, "{cores} × {cpu}, {:.0} GiB", memory_mib / 1024.0)?;
        writeln!(f, "Linux {kernel}, {runtime} {version}, {profile} build")?;
        writeln!(f, "Each side shows its median / p99 (samples).\n")?;
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.add_row(["NAME", "WORK", "BERTH", "BASELINE", "RATIO", "TARGET", "RESULT"]);
        for row in &self.rows {
            table.add_row(row.cells().map(|cell| cell.unwrap_or_else(|| "-".into())));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        f.write_str(&table.trim_fmt())?;
        self.skipped.iter().try_for_each(|note| write!(f, "\n\n{note}"))?;
        self.machine.warnings().try_for_each(|warning| write!(f, "\n\n{warning}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_is_judged_in_its_own_direction() {
        let samples = Samples { berth: vec![2.0], baseline: vec![8.0] };
        for (target, ratio, met) in [
            (Target::RatioAtMost(0.25), 0.25, true),
            (Target::RatioAtMost(0.2), 0.25, false),
            (Target::SpeedAtLeast(4.0), 4.0, true),
            (Target::SpeedAtLeast(5.0), 4.0, false),
            (Target::Under(3.0), 0.25, true),
            (Target::Under(2.0), 0.25, false),
        ] {
            let row = Row::time("work", &samples, Some(target)).unwrap();
            assert_eq!((row.ratio, row.met), (Some(ratio), Some(met)));
        }
    }

    #[test]
    fn a_slow_tail_misses_a_target_for_p99() {
        let samples = Samples { berth: vec![1.0, 1.0, 9.0], baseline: vec![1.0, 1.0, 3.0] };
        let row = Row::time("work", &samples, Some(Target::P99RatioAtMost(2.0))).unwrap();
        assert_eq!((row.ratio, row.met), (Some(3.0), Some(false)));
    }
}
