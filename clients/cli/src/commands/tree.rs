use std::collections::HashSet;

use anyhow::Result;
use berth_api::{
    Fault,
    name::{Kind, Name},
};
use berth_client::{Client, Labels};
use clap::Args;
use futures::TryStreamExt;
use serde_json::json;

use crate::{
    context::Context,
    lineage::{self, Records},
    output::{
        Resource,
        json::{self, Json},
        print, print_lines,
    },
};

const KINDS: &[Kind] = &[Kind::Sandbox, Kind::Volume, Kind::Snapshot];

#[derive(Args)]
pub struct Tree {
    /// Shows only the family of this sandbox, volume or snapshot, and marks it
    name: Option<String>,
}

impl Tree {
    pub async fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let marked = match &self.name {
            Some(name) => Some((name, uid_of(&client, name).await?)),
            None => None,
        };
        let (volumes, sandboxes, snapshots) = tokio::try_join!(
            client.list_volumes(Labels::new()).try_collect(),
            client.list_sandboxes(Labels::new()).try_collect(),
            client.list_lineage().try_collect(),
        )?;
        let records = Records { volumes, sandboxes, snapshots };
        let rows = records.rows();
        let rows = match &marked {
            Some((name, uid)) => lineage::family(&rows, uid)
                .ok_or_else(|| Fault::not_ready(Kind::Volume, name, "being made or deleted"))?,
            None => &rows,
        };
        if !context.out.json {
            return print_lines(lineage::draw(rows, marked.as_ref().map(|(_, uid)| uid.as_str())));
        }
        let shown: HashSet<_> = rows.iter().map(|row| row.uid).collect();
        print(json::document(&json!({
            "volumes": messages(&records.volumes, |volume| shown.contains(&*volume.uid))?,
            "sandboxes": messages(&records.sandboxes, |sandbox| shown.contains(&*sandbox.volume_uid))?,
            "snapshots": messages(&records.snapshots, |snapshot| shown.contains(&*snapshot.volume_uid))?,
        }))?)
    }
}

/// The uid of the row that stands for `name`.
async fn uid_of(client: &Client, name: &str) -> Result<String> {
    let name = client.resolve(name, KINDS).await?;
    Ok(match Name::parse("name", &name, KINDS)?.kind {
        Kind::Sandbox => client.get_sandbox(&name).await?.volume_uid,
        Kind::Volume => client.get_volume(&name).await?.uid,
        _ => client.get_snapshot(&name).await?.uid,
    })
}

fn messages<R: Resource>(all: &[R], shown: impl Fn(&&R) -> bool) -> Result<Vec<Json>> {
    all.iter().filter(shown).map(|one| Json::decode(R::MESSAGE, &one.encode_to_vec())).collect()
}
