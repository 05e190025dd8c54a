use anyhow::Result;
use berth_api::{
    limits::GIB,
    scheduler::v1::{GetUsageRequest, GetUsageResponse, Usage as Sum, get_usage_request},
};
use clap::{Args, ValueEnum};
use prost_types::Timestamp;

use super::tenants::{Scope, Tenants};
use crate::{
    context::Context,
    output::{
        table,
        text::{size, time},
    },
    parse,
    stdio::STDOUT,
};

#[derive(Args)]
pub struct Usage {
    #[command(flatten)]
    scope: Scope,
    /// From this day or time, in UTC, such as 2027-01-31 [default: the start of this month]
    #[arg(long, value_name = "TIME", value_parser = parse::moment)]
    from: Option<Timestamp>,
    /// Until this day or time begins [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse::moment)]
    until: Option<Timestamp>,
    /// Gives a row for each of these
    #[arg(long, ignore_case = true)]
    period: Option<Period>,
    /// Gives a row for each value of the sandboxes' label with this key
    #[arg(long, value_name = "KEY")]
    label: Option<String>,
    /// Prints CSV, in seconds and bytes
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Period {
    Hour,
    Day,
    Month,
}

impl Usage {
    pub async fn run(self, context: &Context) -> Result<()> {
        let client = context.admin()?;
        let period = self.period.map(|period| match period {
            Period::Hour => get_usage_request::Period::Hour,
            Period::Day => get_usage_request::Period::Day,
            Period::Month => get_usage_request::Period::Month,
        });
        let request = GetUsageRequest {
            tenant_uid: self.scope.uid(&client).await?,
            start_time: self.from,
            end_time: self.until,
            period: period.unwrap_or_default().into(),
            label: self.label.unwrap_or_default(),
        };
        let (usage, tenants) = (client.get_usage(request).await?, Tenants::list(&client).await);
        if self.csv {
            return write_csv(&usage, &tenants);
        }
        let header = [
            "TENANT",
            "FROM",
            "LABEL",
            "CPU SECONDS",
            "MEMORY GIB-SECONDS",
            "STORED GIB-HOURS",
            "EGRESS",
        ];
        let rows = usage.iter().map(|sum| {
            vec![
                tenants.name(&sum.tenant_uid).into(),
                time(sum.start_time),
                if sum.label_value.is_empty() { "-".into() } else { sum.label_value.clone() },
                format!("{:.1}", sum.cpu_seconds),
                format!("{:.1}", sum.memory_byte_seconds / GIB as f64),
                format!("{:.3}", sum.stored_byte_seconds / GIB as f64 / 3600.0),
                size(sum.egress_bytes),
            ]
        });
        let lines = table([header.map(String::from).into()].into_iter().chain(rows));
        context.out.reply("scheduler.v1.GetUsageResponse", &GetUsageResponse { usage }, lines)
    }
}

fn write_csv(usage: &[Sum], tenants: &Tenants) -> Result<()> {
    let mut out = csv::Writer::from_writer(Vec::new());
    let header = "tenant,tenant_uid,from,label,cpu_seconds,memory_byte_seconds,stored_byte_seconds,egress_bytes";
    out.write_record(header.split(','))?;
    for sum in usage {
        out.write_record([
            tenants.name(&sum.tenant_uid),
            &sum.tenant_uid,
            &time(sum.start_time),
            &as_text(&sum.label_value),
            &format!("{:.3}", sum.cpu_seconds),
            &format!("{:.0}", sum.memory_byte_seconds),
            &format!("{:.0}", sum.stored_byte_seconds),
            &sum.egress_bytes.to_string(),
        ])?;
    }
    Ok(std::io::Write::write_all(&mut { STDOUT }, &out.into_inner()?)?)
}

/// Keeps a spreadsheet from taking a tenant's label for a formula.
fn as_text(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '\'']);
    format!("{}{}", if is_formula { "'" } else { "" }, crate::output::text::escape(cell))
}
