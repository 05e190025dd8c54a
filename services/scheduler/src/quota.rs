//! Tenants' quotas of sandboxes, CPU and memory.
//!
//! What a tenant uses is read from its sandboxes' rows, so there is no count to leak or to mend. A
//! call that takes more writes its intent, and last of all locks the tenant's row and adds up: of two
//! such calls the later sees the earlier. Only a caller's own intent is checked, never a step that
//! follows from it, so nothing that puts a sandbox right can be refused.

use berth_api::{
    Fault, Reason,
    common::v1::{Machine, Quota},
};
use berth_service::uid::TenantUid;
use berth_store::{Result, Transaction};

use crate::store::quotas;

const MICROS: f64 = 1e6;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub sandboxes: u64,
    /// Whole numbers, so that three tenths fit in 0.3.
    pub micro_cpus: u64,
    pub memory_bytes: u64,
}

impl Usage {
    /// What a sandbox takes while it runs, beyond its existence.
    pub fn of(machine: &Machine) -> Self {
        let resources = machine.resources.unwrap_or_default();
        let (micro_cpus, memory_bytes) = (micros(resources.cpus), resources.memory_bytes);
        Self { sandboxes: 0, micro_cpus, memory_bytes }
    }

    pub fn of_new(machine: &Machine, count: usize) -> Self {
        Self { sandboxes: 1, ..Self::of(machine) }.times(count as u64)
    }

    pub fn times(self, count: u64) -> Self {
        self.zip(self, |each, _| each.saturating_mul(count))
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }

    pub fn beyond(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }

    fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            sandboxes: join(self.sandboxes, other.sandboxes),
            micro_cpus: join(self.micro_cpus, other.micro_cpus),
            memory_bytes: join(self.memory_bytes, other.memory_bytes),
        }
    }
}

fn micros(cpus: f64) -> u64 {
    (cpus * MICROS).round() as u64
}

/// Whether there is anything in it for the scheduler to enforce.
pub fn limits_sandboxes(quota: &Quota) -> bool {
    quota.sandboxes > 0 || quota.cpus > 0.0 || quota.memory_bytes > 0
}

/// Refuses `transaction`, which has just `added` to what the tenant uses, if that is now too much.
/// Only its commit may follow.
pub async fn admit(transaction: &mut Transaction, tenant: TenantUid, added: Usage) -> Result<()> {
    let Some(quota) = quotas::lock(transaction, tenant).await? else { return Ok(()) };
    // Statements of their own, which see what was committed while the lock was waited for.
    let mut total = Usage::default();
    if quota.cpus > 0.0 || quota.memory_bytes > 0 {
        total = quotas::charged(transaction, tenant).await?;
    }
    if quota.sandboxes > 0 && added.sandboxes > 0 {
        total.sandboxes = quotas::count(transaction, tenant).await?;
    }
    Ok(check(&quota, total.beyond(added), added)?)
}

/// A tenant that is over a lowered quota may still do whatever takes no more of it.
fn check(quota: &Quota, used: Usage, added: Usage) -> Result<(), Fault> {
    let cpus = if quota.cpus > 0.0 { micros(quota.cpus).max(1) } else { 0 };
    let (sandboxes, memory) = (u64::from(quota.sandboxes), quota.memory_bytes);
    for (name, unit, way_on, amounts) in [
        ("sandboxes", 1.0, "delete", [sandboxes, used.sandboxes, added.sandboxes]),
        ("cpus", MICROS, "stop or pause", [cpus, used.micro_cpus, added.micro_cpus]),
        ("memory_bytes", 1.0, "stop or pause", [memory, used.memory_bytes, added.memory_bytes]),
    ] {
        let [limit, used, needed] = amounts;
        if limit == 0 || needed == 0 || used.saturating_add(needed) <= limit {
            continue;
        }
        let way_on = match needed > limit {
            true => "ask for less".to_owned(),
            false => format!("{way_on} a sandbox"),
        };
        let [limit, used, needed] = amounts.map(|amount| amount as f64 / unit);
        let fault = Reason::QuotaExceeded.because(format!(
            "the tenant's quota of {name} is {limit}, with {used} in use, and this needs {needed} \
             more; {way_on}, or have the quota raised"
        ));
        return Err(fault
            .with("quota", name)
            .with("limit", limit)
            .with("used", used)
            .with("needed", needed));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use berth_api::{common::v1::Resources, limits::GIB};

    use super::*;

    fn new(cpus: f64, count: usize) -> Usage {
        let resources = Some(Resources { cpus, memory_bytes: GIB, ..Resources::default() });
        Usage::of_new(&Machine { resources, ..Machine::default() }, count)
    }

    #[test]
    fn fractions_of_a_cpu_add_up_exactly() {
        let quota = Quota { cpus: 0.3, ..Quota::default() };
        assert_eq!(check(&quota, new(0.1, 2), new(0.1, 1)), Ok(()));
        assert_eq!(
            check(&quota, new(0.1, 3), new(0.1, 1)).unwrap_err().message,
            "the tenant's quota of cpus is 0.3, with 0.3 in use, and this needs 0.1 more; \
             stop or pause a sandbox, or have the quota raised"
        );
        let tiny = Quota { cpus: 1e-9, ..quota };
        assert!(check(&tiny, new(0.1, 0), new(0.1, 1)).unwrap_err().message.contains("for less"));
    }

    #[test]
    fn only_what_a_call_adds_to_can_refuse_it() {
        let quota = Quota { sandboxes: 1, memory_bytes: 4 * GIB, ..Quota::default() };
        let start = Usage { sandboxes: 0, ..new(1.0, 1) };
        assert_eq!(check(&quota, new(1.0, 3), start), Ok(()));
        let short = |used, added| check(&quota, used, added).unwrap_err().metadata["quota"].clone();
        assert_eq!(short(new(1.0, 3), new(1.0, 1)), "sandboxes");
        assert_eq!(short(new(1.0, 4), start), "memory_bytes");
    }
}
