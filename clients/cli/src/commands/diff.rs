//! `diff`: a patch, or a line for each change.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::unix::ffi::OsStringExt,
};

use anyhow::Result;
use berth_client::{DiffRequest, DiffResponse};
use bytes::Bytes;
use clap::Args;
use futures::StreamExt;

use crate::{
    context::Context,
    output::{changes::status, json, text::escape},
    stdio::{self, STDOUT},
};

#[derive(Args)]
pub struct Diff {
    /// The old side: a sandbox, volume or snapshot
    #[arg(value_name = "A")]
    from: String,
    /// The new side
    #[arg(value_name = "B")]
    to: String,
    /// Only these files and directories, relative to /workspace
    #[arg(value_name = "PATH")]
    paths: Vec<OsString>,
    /// Prints A, M or D and a path for each change, and no patch
    #[arg(long)]
    name_status: bool,
    /// Leaves out a file or directory, such as .git; may be repeated
    #[arg(long, value_name = "PATH")]
    exclude: Vec<OsString>,
}

impl Diff {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Self { from, to, paths, name_status, exclude } = self;
        let [paths, excluded_paths] = [paths, exclude]
            .map(|paths| paths.into_iter().map(|it| it.into_vec().into()).collect());
        let request = DiffRequest { from, to, patch: !name_status, paths, excluded_paths };
        let for_people = io::stdout().is_terminal();
        let show = |response: DiffResponse| -> Result<Bytes> {
            Ok(match &response.change {
                _ if context.out.json => {
                    (json::line("snapshot.v1.DiffResponse", &response)? + "\n").into()
                }
                Some(change) if name_status => status(change).into(),
                _ if for_people => tame(&response.patch).into(),
                _ => response.patch,
            })
        };
        let responses = context.client()?.diff_with(request).await?;
        stdio::write(responses.map(|response| Ok((STDOUT, show(response?)?)))).await
    }
}

/// Keeps a file's content from steering the terminal, and so from hiding a line of the patch.
fn tame(patch: &[u8]) -> String {
    let line =
        |line: &[u8]| Vec::from_iter(line.split(|&byte| byte == b'\t').map(escape)).join("\t");
    Vec::from_iter(patch.split(|&byte| byte == b'\n').map(line)).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_only_tabs_and_line_ends_as_they_are() {
        assert_eq!(tame(b"+\ta\r\n-\x1b[2K\xff\n"), "+\ta\\r\n-\\u{1b}[2K\\xff\n");
    }
}
