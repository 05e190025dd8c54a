use std::{
    collections::HashMap,
    io::{self, IsTerminal},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use berth_api::{
    limits::METERS,
    scheduler::v1::{Meter, ReadMetersResponse},
};
use clap::Args;

use super::tenants::{Scope, Tenants};
use crate::{
    context::Context,
    output::{note, print, print_lines, table, text::size},
};

const INTERVAL: Duration = Duration::from_secs(1);
const CLEAR: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    scope: Scope,
    /// Shows one second and ends, as it does when its output is no terminal
    #[arg(long)]
    once: bool,
}

impl Top {
    pub async fn run(self, context: &Context) -> Result<()> {
        let client = context.admin()?;
        let (tenant, tenants) = (self.scope.uid(&client).await?, Tenants::list(&client).await);
        let mut before = client.read_meters(&tenant).await?;
        if context.out.json {
            if let Some(remark) = cut(&before) {
                note(&remark);
            }
            return context.out.quiet("scheduler.v1.ReadMetersResponse", &before);
        }
        let is_live = !self.once && io::stdout().is_terminal();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let now = client.read_meters(&tenant).await?;
            let mut lines = lines(&before, &now, &tenants);
            if is_live {
                let height = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |it| it.ws_row);
                lines.truncate(usize::from(height).checked_sub(3).unwrap_or(usize::MAX));
                print(CLEAR.into())?;
            }
            print_lines(lines)?;
            if let Some(remark) = cut(&now) {
                note(&remark);
            }
            if !now.silent_hosts.is_empty() {
                note(&format!("no answer from {}", now.silent_hosts.join(", ")));
            }
            if !is_live {
                return Ok(());
            }
            before = now;
        }
    }
}

/// A full answer does not say whether anything was left out.
fn cut(read: &ReadMetersResponse) -> Option<String> {
    (read.meters.len() >= METERS)
        .then(|| format!("only the {METERS} sandboxes with the most memory were read"))
}

/// Cores in use, and bytes sent each second.
fn rates(before: &Meter, now: &Meter) -> Option<(f64, f64)> {
    let time = |meter: &Meter| SystemTime::try_from(meter.time?).ok();
    let seconds =
        time(now)?.duration_since(time(before)?).ok().filter(|it| !it.is_zero())?.as_secs_f64();
    let sent = now.egress_bytes.saturating_sub(before.egress_bytes) as f64;
    Some(((now.cpu_seconds - before.cpu_seconds).max(0.0) / seconds, sent / seconds))
}

/// The busiest first.
fn lines(before: &ReadMetersResponse, now: &ReadMetersResponse, tenants: &Tenants) -> Vec<String> {
    let before: HashMap<_, _> = before.meters.iter().map(|meter| (&meter.run_uid, meter)).collect();
    let rated = |now: &Meter| before.get(&now.run_uid).and_then(|before| rates(before, now));
    let mut all = Vec::from_iter(now.meters.iter().map(|it| (rated(it).unwrap_or_default(), it)));
    all.sort_by(|(a, _), (b, _)| b.0.total_cmp(&a.0));
    let rows = all.into_iter().map(|((cores, sent), meter)| {
        vec![
            tenants.name(&meter.tenant_uid).into(),
            meter.sandbox_id.clone(),
            meter.host.clone(),
            format!("{:.0}%", cores * 100.0),
            size(meter.memory_bytes),
            format!("{}/s", size(sent as u64)),
        ]
    });
    let header = ["TENANT", "SANDBOX", "HOST", "CPU", "MEMORY", "EGRESS"].map(String::from);
    table([header.into()].into_iter().chain(rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_full_answer_is_called_cut() {
        let of = |count: usize| ReadMetersResponse {
            meters: vec![Meter::default(); count],
            ..Default::default()
        };
        assert_eq!(cut(&of(METERS - 1)), None);
        assert!(cut(&of(METERS)).unwrap().contains("10000"));
    }
}
