//! Why no host fits, for a person and for a program.

use std::{collections::BTreeMap, time::Duration};

use berth_api::{Fault, Reason, common::v1::Runtime, limits::quote};

use super::{Candidate, Need, missing_feature};

const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Adds the hint that a refusal carries when waiting could help, also in the form that older
/// clients read.
pub fn try_later(fault: Fault) -> Fault {
    fault.retry_after(RETRY_AFTER).with("retry_after_seconds", RETRY_AFTER.as_secs())
}

/// A host counts under the first that applies. Those that time may mend come last, so a host that
/// counts under one of them would otherwise fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    OutOfReach,
    Labels,
    NoRuntime,
    Outdated,
    Policies,
    Drivers,
    Runtime,
    Features,
    Cores,
    Memory,
    Cordoned,
    Lost,
    Full,
    Space,
}

impl Cause {
    /// Its key in the metadata, and its words, in which capitals stand for the runtime and its program.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::OutOfReach => ("out_of_reach", "with no object store to get the data through"),
            Self::Labels => ("labels", "without the labels asked for"),
            Self::NoRuntime => ("no_runtime", "without RUNTIME"),
            Self::Outdated => ("outdated", "whose RUNTIME is below the minimum version"),
            Self::Policies => ("policies", "unable to enforce policies"),
            Self::Drivers => ("drivers", "without a driver that a data mount needs"),
            Self::Runtime => ("runtime", "with another PROGRAM than the saved memory needs"),
            Self::Features => ("cpu_features", "without CPU features that the saved memory needs"),
            Self::Cores => ("cores", "with too few cores"),
            Self::Memory => ("memory", "with too little memory"),
            Self::Cordoned => ("cordoned", "cordoned"),
            Self::Lost => ("lost", "lost"),
            Self::Full => ("full", "running as many sandboxes as allowed"),
            Self::Space => ("space", "with too little space in the pool"),
        }
    }
}

#[derive(Debug)]
pub struct Shortage {
    pub(super) counts: BTreeMap<Cause, u32>,
    /// What the saved memory needs, if that is what rules out every host that it may go to.
    unusable: Option<String>,
    runtime: Runtime,
}

impl Shortage {
    pub(super) fn of<'a>(
        fleet: &[Candidate],
        considered: impl Iterator<Item = &'a Candidate>,
        need: &Need,
    ) -> Self {
        let (mut counts, mut feature) = (BTreeMap::new(), None);
        for host in considered {
            let Some(cause) = host.lacks(need, fleet) else { continue };
            *counts.entry(cause).or_default() += 1;
            if cause == Cause::Features {
                feature = need.saved.as_ref().and_then(|it| missing_feature(&host.traits, it));
            }
        }
        let unusable = match (counts.keys().next_back(), &need.saved, feature) {
            (Some(Cause::Runtime), Some(saved), _) => Some(format!(
                "{} {}, which no host has",
                saved.runtime().program(),
                quote(&saved.runtime_version)
            )),
            (Some(Cause::Features), _, Some(feature)) => {
                Some(format!("CPU features such as {}, and no host has all", quote(feature)))
            }
            _ => None,
        };
        Self { counts, unusable, runtime: need.runtime.unwrap_or_default().or_gvisor() }
    }
}

impl From<Shortage> for Fault {
    fn from(shortage: Shortage) -> Self {
        if let Some(needed) = shortage.unusable {
            return Reason::MemoryUnusable.because(format!(
                "the saved memory cannot be brought back: it needs {needed}. Its files are whole: \
                 to start afresh on them, ask for files only (--files-only)"
            ));
        }
        let Shortage { counts, runtime, .. } = shortage;
        let words = |cause: &Cause| {
            cause
                .names()
                .1
                .replace("RUNTIME", &runtime.to_string())
                .replace("PROGRAM", runtime.program())
        };
        let each = counts.iter().map(|(cause, count)| format!("{count} {}", words(cause)));
        let mut message = match counts.is_empty() {
            true => "no host can take it: none has joined the mesh, or no other".to_owned(),
            false => format!("no host can take it: {}", each.collect::<Vec<_>>().join(", ")),
        };
        let may_pass = counts.keys().next_back().is_none_or(|last| *last >= Cause::Lost);
        if may_pass {
            message += "; try later";
        }
        let mut fault = Reason::NoCapacity.because(message);
        for (cause, count) in counts {
            fault = fault.with(&format!("hosts_{}", cause.names().0), count);
        }
        if may_pass { try_later(fault) } else { fault }
    }
}
