//! All that we print. Text for people is escaped here, so a name or label from elsewhere never
//! steers the terminal.

pub mod changes;
pub mod mount;
mod policy;
mod progress;
mod resources;
pub mod runs;
pub mod text;

use std::io::{self, Write};

use anyhow::Result;
use berth_api::{Fault, Reason, name::id_of, scheduler::v1::Carried};
use berth_client::Items;
pub use berth_show::json;
use clap::Args;
use comfy_table::{Table, presets};
use futures::{Stream, StreamExt, TryStreamExt};
use prost::Message;
use serde_json::json;

pub use self::{progress::Progress, resources::Resource};
use crate::stdio::{self, STDERR, STDOUT};

#[derive(Args, Clone, Copy)]
pub struct Printer {
    /// Prints the API's messages as protobuf JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Printer {
    /// Prints `message`, whose type is `berth.{name}`, or for people, `lines`.
    pub fn reply(
        self,
        name: &str,
        message: &impl Message,
        lines: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<()> {
        if self.json {
            print(json::pretty(name, &message.encode_to_vec())?)
        } else {
            print_lines(lines)
        }
    }

    /// Reports a change, as in "created volume data".
    pub fn changed<R: Resource>(self, what: &str, resource: &R) -> Result<()> {
        self.reply(R::MESSAGE, resource, [format!("{what} {}", resource.fields()[0].1)])
    }

    /// Reports a change for which the API returns nothing.
    pub fn done(self, what: &str, name: &str) -> Result<()> {
        if self.json { self.empty() } else { print_lines([format!("{what} {}", id_of(name))]) }
    }

    /// For a command that, like its Unix namesake, says nothing to people when it succeeds.
    pub fn quiet(self, name: &str, message: &impl Message) -> Result<()> {
        self.reply(name, message, None::<&str>)
    }

    /// The same, where the API returns nothing.
    pub fn empty(self) -> Result<()> {
        if self.json { print("{}".into()) } else { Ok(()) }
    }

    /// Tells people what a snapshot, fork or restore did with each part. JSON has it already.
    pub fn carried(self, carried: Option<Carried>) {
        if let Some(carried) = carried.filter(|_| !self.json) {
            note(&text::carried(&carried));
        }
    }

    pub fn show<R: Resource>(self, resource: &R) -> Result<()> {
        let fields = resource.fields().into_iter().filter(|(_, value)| !value.is_empty());
        self.reply(
            R::MESSAGE,
            resource,
            table(fields.map(|(name, value)| vec![format!("{name}:"), value])),
        )
    }

    pub async fn list<R: Resource>(self, resources: Items<R>) -> Result<()> {
        self.list_as(R::LIST, resources).await
    }

    /// For a call whose response, `berth.{response}`, is not the usual one of its resource.
    pub async fn list_as<R: Resource>(self, response: &str, resources: Items<R>) -> Result<()> {
        if self.json {
            return self.page(response, resources).await;
        }
        let resources: Vec<_> = resources.try_collect().await?;
        let header = R::COLUMNS.iter().map(|column| column.to_uppercase()).collect();
        let rows = resources.iter().map(|resource| {
            let fields = resource.fields();
            let cell =
                |column| fields.iter().find(|(name, value)| name == column && !value.is_empty());
            R::COLUMNS
                .iter()
                .map(|column| cell(column).map_or("-", |(_, value)| value).into())
                .collect()
        });
        print_lines(table([header].into_iter().chain(rows)))
    }

    /// Prints all of `items` in JSON, as the one page of the response `berth.{response}`.
    pub async fn page(self, response: &str, items: Items<impl Message>) -> Result<()> {
        let items: Vec<_> = items.try_collect().await?;
        print(json::pretty(response, &json::page(&items))?)
    }

    /// Prints a line for each of `messages`, whose type is `berth.{name}`, as it arrives.
    pub async fn stream<M: Message>(
        self,
        name: &str,
        messages: impl Stream<Item = Result<M, Fault>>,
        describe: impl Fn(&M) -> String,
    ) -> Result<()> {
        let lines = messages.map(|message| {
            let line = match self.json {
                true => json::line(name, &message?)?,
                false => text::escape(describe(&message?)),
            };
            Ok((STDOUT, (line + "\n").into()))
        });
        stdio::write(lines).await
    }

    pub fn error(self, error: &anyhow::Error) {
        let message = format!("{error:#}");
        let fault = error.downcast_ref::<Fault>();
        let local = error.downcast_ref::<io::Error>().map(|error| match error.kind() {
            io::ErrorKind::NotFound => Reason::FileNotFound,
            _ => Reason::FileError,
        });
        let reason = fault.map(|fault| fault.reason).or(local);
        let line = if self.json {
            let reason = reason.unwrap_or(Reason::Internal).as_str();
            let metadata = fault.map(|fault| fault.metadata.clone()).unwrap_or_default();
            let error =
                json!({"error": {"reason": reason, "message": message, "metadata": metadata}});
            json::tame(&error.to_string())
        } else if let Some(reason) = reason {
            format!("berth: {} ({})", text::escape(&message), reason.as_str())
        } else {
            // Our own words, which may take several lines.
            format!("berth: {message}")
        };
        let _ = { STDERR }.write_all((line + "\n").as_bytes());
    }
}

/// Prints text that is safe already.
pub fn print(text: String) -> Result<()> {
    Ok({ STDOUT }.write_all((text + "\n").as_bytes())?)
}

pub fn print_lines(lines: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
    let mut out = io::BufWriter::new(STDOUT);
    lines.into_iter().try_for_each(|line| writeln!(out, "{}", text::escape(line.as_ref())))?;
    Ok(out.flush()?)
}

/// A remark on standard error.
pub fn note(remark: &str) {
    let _ = { STDERR }.write_all(format!("berth: {}\n", text::escape(remark)).as_bytes());
}

pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        // Before measuring, since an escape is wider than its character.
        table.add_row(row.iter().map(text::escape));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.lines().map(|line| line.trim_end().into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostile_cell_keeps_to_its_row_and_column() {
        let rows =
            [["NAME", "KIND"], ["a\n\x1b[2J", "file"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(table(rows), ["NAME          KIND", r"a\n\u{1b}[2J  file"]);
    }
}
