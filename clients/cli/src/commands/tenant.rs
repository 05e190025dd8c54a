use anyhow::Result;
use berth_client::{Runtime, Tenant};
use clap::Subcommand;

use super::{
    labels::{Filter, LabelEdits, NewLabels, some_change},
    quota::QuotaEdits,
    residency::ResidencyEdits,
};
use crate::{context::Context, parse};

#[derive(Subcommand)]
pub enum Command {
    /// Makes a tenant, and prints only its token
    #[command(group = some_change().required(false))]
    Create {
        name: String,
        /// Bounds all that it stores [default: 100GiB]
        #[arg(long, value_name = "SIZE", value_parser = parse::size)]
        storage_limit: Option<u64>,
        /// The only runtime that it may use: gvisor or firecracker [default: any]
        #[arg(long, value_parser = parse::restriction)]
        runtime: Option<Runtime>,
        #[command(flatten)]
        quota: QuotaEdits,
        #[command(flatten)]
        residency: ResidencyEdits,
        #[command(flatten)]
        labels: NewLabels,
    },
    /// Shows a tenant, or with no name, your own
    Get { name: Option<String> },
    /// Lists tenants
    List(Filter),
    /// Changes a tenant's labels, limits or regions
    #[command(group = some_change())]
    Update {
        name: String,
        /// Bounds all that it stores
        #[arg(long, value_name = "SIZE", value_parser = parse::size, group = "change")]
        storage_limit: Option<u64>,
        /// The only runtime that it may use: gvisor, firecracker or any
        #[arg(long, value_parser = parse::restriction, group = "change")]
        runtime: Option<Runtime>,
        #[command(flatten)]
        quota: QuotaEdits,
        #[command(flatten)]
        residency: ResidencyEdits,
        #[command(flatten)]
        edits: LabelEdits,
    },
    /// Deletes a tenant and its keys
    Delete {
        name: String,
        /// Also deletes all that it owns, in each of its regions
        #[arg(long)]
        force: bool,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let own = matches!(self, Self::Get { name: None });
        let (client, out) = (if own { context.client()? } else { context.admin()? }, context.out);
        match self {
            Self::Create { name, storage_limit, runtime, quota, residency, labels } => {
                let storage_limit_bytes = storage_limit.unwrap_or_default();
                let tenant = Tenant {
                    storage_limit_bytes,
                    runtime: runtime.unwrap_or_default().into(),
                    quota: quota.apply(None),
                    residency: residency.apply(None),
                    labels: labels.into(),
                    ..Default::default()
                };
                let created = client.create_tenant(&name, tenant).await?;
                out.reply("policy.v1.CreateTenantResponse", &created, [&created.token])
            }
            Self::Get { name } => out.show(&client.get_tenant(&name.unwrap_or_default()).await?),
            Self::List(filter) => out.list(client.list_tenants(filter.into())).await,
            Self::Update { name, storage_limit, runtime, quota, residency, edits } => {
                let old = client.get_tenant(&name).await?;
                let tenant = Tenant {
                    name,
                    etag: context.etag(old.etag),
                    labels: edits.apply(old.labels),
                    storage_limit_bytes: storage_limit.unwrap_or_default(),
                    runtime: runtime.unwrap_or_default().into(),
                    quota: quota.apply(old.quota),
                    residency: residency.apply(old.residency),
                    ..Default::default()
                };
                let mut fields = vec!["labels"];
                fields.extend(storage_limit.map(|_| "storage_limit_bytes"));
                fields.extend(runtime.map(|_| "runtime"));
                fields.extend(tenant.quota.map(|_| "quota"));
                fields.extend(tenant.residency.as_ref().map(|_| "residency"));
                out.changed("updated tenant", &client.update_tenant(tenant, &fields).await?)
            }
            Self::Delete { name, force } => {
                client.delete_tenant(&name, force).await?;
                out.done("deleted tenant", &name)
            }
        }
    }
}
