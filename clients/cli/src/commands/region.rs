use std::time::Duration;

use anyhow::{Result, ensure};
use berth_api::{policy::v1::ListRegionsResponse, volume::v1::PromoteVolumeResponse};
use berth_client::{Promotion, Region};
use clap::Subcommand;
use prost_types::Timestamp;

use crate::{
    context::Context,
    output::{table, text::time},
    parse,
};

#[derive(Subcommand)]
pub enum Command {
    /// Lists the regions, as this one sees them
    List,
    /// Shows what each other region has yet to be sent
    Status,
    /// Makes this region a volume's home
    Promote {
        volume: String,
        /// Does not ask its home, and goes on from what was last replicated here
        #[arg(long)]
        force: bool,
    },
    /// Brings a database that was restored from a backup up to the bucket and the other regions
    Recover {
        /// When the backup began, such as 2027-01-31T09:00:00Z
        #[arg(long, value_name = "TIME", value_parser = parse::moment)]
        backup_time: Timestamp,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::List => show(context, false).await,
            Self::Status => show(context, true).await,
            Self::Promote { volume, force } => {
                let done = context.client()?.promote_volume(&volume, force).await?;
                context.out.reply("volume.v1.PromoteVolumeResponse", &done, account(&volume, &done))
            }
            Self::Recover { backup_time } => recover(context, backup_time).await,
        }
    }
}

async fn show(context: &Context, backlogs: bool) -> Result<()> {
    let regions = context.admin()?.list_regions(backlogs).await?;
    let lines = if backlogs { status(&regions) } else { list(&regions) };
    context.out.reply("policy.v1.ListRegionsResponse", &ListRegionsResponse { regions }, lines)
}

async fn recover(context: &Context, backup: Timestamp) -> Result<()> {
    let done = context.admin()?.recover_region(backup.try_into()?).await?;
    let findings = done.findings.iter().map(|it| {
        let kind = it.kind().as_str_name().trim_start_matches("KIND_").to_lowercase();
        [it.tenant.clone(), kind, it.resource.clone(), it.detail.clone()]
    });
    let mut lines = rows(["TENANT", "FINDING", "RESOURCE", "DETAIL"], findings);
    lines.extend((done.omitted > 0).then(|| format!("and {} more", done.omitted)));
    context.out.reply("policy.v1.RecoverRegionResponse", &done, lines)?;
    ensure!(!done.incomplete, "something failed; mend it, and run this again");
    Ok(())
}

fn rows<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let filled = |cell: String| if cell.is_empty() { "-".into() } else { cell };
    table([header.map(String::from)].into_iter().chain(rows).map(|row| row.map(filled).into()))
}

fn state(region: &Region) -> String {
    match (region.address.is_empty(), region.reachable) {
        (true, _) => "this one",
        (false, true) => "reachable",
        (false, false) => "unreachable",
    }
    .into()
}

fn list(regions: &[Region]) -> Vec<String> {
    let all = regions
        .iter()
        .map(|it| [it.id.clone(), state(it), it.address.clone(), time(it.heard_time)]);
    rows(["NAME", "STATE", "ADDRESS", "LAST HEARD"], all)
}

fn status(regions: &[Region]) -> Vec<String> {
    let all = regions.iter().flat_map(|region| {
        region.backlogs.iter().map(move |it| {
            let lag = Duration::try_from(it.lag.unwrap_or_default()).unwrap_or_default();
            let (pending, lag) = (it.pending.to_string(), format!("{:.1}s", lag.as_secs_f64()));
            [region.id.clone(), state(region), it.part.clone(), pending, lag, it.error.clone()]
        })
    });
    rows(["REGION", "STATE", "PART", "PENDING", "LAG", "ERROR"], all)
}

fn account(volume: &str, done: &PromoteVolumeResponse) -> Vec<String> {
    let Some(Promotion { from_region: from, forced, point, events, ledger_time }) = &done.promotion
    else {
        return vec![format!("the home of volume {volume} is this region")];
    };
    let mut lines = vec![format!("promoted volume {volume} from {from}")];
    if *forced {
        let (point, since) = (point.clone().unwrap_or_default(), time(*ledger_time));
        let since = if since.is_empty() { "ever".into() } else { format!("after {since}") };
        lines.extend([
            format!("files:   the durable point of {} ({})", time(point.time), point.uid),
            format!("log:     its first {events} events"),
            format!("ledger:  may lack effects that {from} sent {since}"),
            format!("{from} keeps any later writes as a branch when it is back"),
        ]);
    }
    lines
}
