//! Files, through the file API, so the image needs no program for them. A write replaces a file all
//! at once, and an edit that is refused changes nothing.

use std::{num::NonZeroUsize, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use berth_api::{
    Fault, Reason,
    file::v1::file_info::Kind,
    limits::{MIB, quote},
};
use berth_client::{FileInfo, Files, Result, Source};
use futures::TryStreamExt;
use rmcp::{
    handler::server::wrapper::Parameters,
    model::{CallToolResult, ContentBlock},
    schemars, tool, tool_router,
};
use serde::Deserialize;

use super::{
    Server,
    excerpt::{Page, Window},
    reply::{self, Reply},
};
use crate::parse;

/// As base64, it is within the 5 MB that models take.
const IMAGE_BYTES: u64 = 3 * MIB;
const EDITED_BYTES: u64 = 16 * MIB;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadFile {
    /// Absolute, or relative to /workspace.
    path: String,
    /// The first line to show, counted from 1.
    line: Option<NonZeroUsize>,
    /// At most this many lines.
    lines: Option<NonZeroUsize>,
    /// The first byte to show, in place of line.
    #[serde(default)]
    offset: u64,
    /// Gives the bytes in base64, as for a file that is not UTF-8.
    #[serde(default)]
    base64: bool,
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    sandbox: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteFile {
    /// Absolute, or relative to /workspace.
    path: String,
    /// All of the file.
    content: String,
    /// The content is bytes in base64.
    #[serde(default)]
    base64: bool,
    /// Permissions in octal, such as "755". Default those of the old file, or "644".
    mode: Option<String>,
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    sandbox: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct EditFile {
    /// Absolute, or relative to /workspace.
    path: String,
    /// The text to replace, exactly as the file has it, with its whitespace.
    old: String,
    /// What to put there.
    new: String,
    /// Replaces it wherever it is. Without this, it must be in one place only.
    #[serde(default)]
    replace_all: bool,
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    sandbox: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListDirectory {
    /// Absolute, or relative to /workspace. Default /workspace.
    #[serde(default)]
    path: String,
    /// Where an answer that was cut said to go on.
    #[serde(default)]
    offset: u64,
    /// A fork to use in place of the main sandbox.
    #[serde(default)]
    sandbox: String,
}

#[tool_router(router = file_tools, vis = "pub(super)")]
impl Server {
    /// Reads a file in the sandbox, up to 32 KiB at a time. A PNG, JPEG, GIF or WebP file comes as an
    /// image.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn read_file(&self, Parameters(asked): Parameters<ReadFile>) -> Reply {
        let ReadFile { path, line, lines, offset, base64, sandbox } = asked;
        let files = self.files(&sandbox).await?;
        if let Some(kind) = image_type(&path).filter(|_| !base64) {
            let image = BASE64_STANDARD.encode(read_whole(&files, &path, IMAGE_BYTES).await?);
            if image.is_empty() {
                return reply::line("The file is empty.".into());
            }
            return Ok(CallToolResult::success(vec![ContentBlock::image(image, kind)]));
        }
        // An offset is where an earlier answer ended, and that had passed over the lines already.
        let skip_lines = line.filter(|_| offset == 0).map_or(0, |line| line.get() - 1);
        let window =
            Window { skip_bytes: 0, skip_lines, lines: lines.map(usize::from), binary: base64 };
        let mut page = Page::read(files.read_range(&path, offset, 0).await?, window).await?;
        page.skipped += offset;
        let remark = reply::remark(&page, "The file is empty.");
        let content = match base64 {
            true => BASE64_STANDARD.encode(page.data),
            false => text(&path, page.data, "read it with base64")?,
        };
        reply::parts([content, remark])
    }

    /// Makes or replaces a file in the sandbox, and any missing directories.
    #[tool(annotations(destructive_hint = true, idempotent_hint = true, open_world_hint = false))]
    async fn write_file(&self, Parameters(asked): Parameters<WriteFile>) -> Reply {
        let WriteFile { path, content, base64, mode, sandbox } = asked;
        let mode = mode.as_deref().map(parse::mode).transpose();
        let mode = mode.map_err(|problem| Fault::invalid("mode", problem))?;
        let content = match base64 {
            true => BASE64_STANDARD
                .decode(content)
                .map_err(|error| Fault::invalid("content", format!("is not base64: {error}")))?,
            false => content.into(),
        };
        let _turn = self.writing.lock().await;
        let file = self.files(&sandbox).await?.write(path, Source::bytes(content), mode).await?;
        reply::line(format!(
            "Wrote {} bytes to {}.",
            file.size_bytes,
            berth_patch::quote(&file.path)
        ))
    }

    /// Replaces exact text in a file in the sandbox.
    #[tool(annotations(destructive_hint = true, open_world_hint = false))]
    async fn edit_file(&self, Parameters(asked): Parameters<EditFile>) -> Reply {
        let EditFile { path, old, new, replace_all, sandbox } = asked;
        let _turn = self.writing.lock().await;
        let files = self.files(&sandbox).await?;
        let before = read_whole(&files, &path, EDITED_BYTES).await?;
        let before = text(&path, before, "change it with write_file or exec")?;
        let (after, count) = replace(&before, &old, &new, replace_all)?;
        let file = files.write(path, Source::bytes(after), None).await?;
        let places = if count == 1 { "place" } else { "places" };
        reply::line(format!("Edited {} in {count} {places}.", berth_patch::quote(&file.path)))
    }

    /// Lists a directory in the sandbox: each entry's permissions, size and name.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn list_directory(&self, Parameters(asked): Parameters<ListDirectory>) -> Reply {
        let entries = self.files(&asked.sandbox).await?.list(asked.path).map_ok(|it| entry(&it));
        let window = Window { skip_bytes: asked.offset, ..Window::default() };
        reply::page(&Page::read(entries, window).await?, "The directory is empty.")
    }

    async fn files(&self, sandbox: &str) -> Result<Files> {
        Ok(self.client.files(&self.reach.sandbox(sandbox).await?))
    }
}

fn image_type(path: &str) -> Option<&'static str> {
    match Path::new(path).extension()?.to_ascii_lowercase().to_str()? {
        "png" => Some("image/png"),
        "jpg" | "jpeg" => Some("image/jpeg"),
        "gif" => Some("image/gif"),
        "webp" => Some("image/webp"),
        _ => None,
    }
}

async fn read_whole(files: &Files, path: &str, most: u64) -> Result<Vec<u8>> {
    let data = files.read_range(path, 0, most + 1).await?.map_ok(Vec::from).try_concat().await?;
    check_size(&quote(path), data.len(), most).map(|()| data)
}

fn check_size(what: &str, bytes: usize, most: u64) -> Result<()> {
    if bytes as u64 <= most {
        return Ok(());
    }
    let message = format!("{what} has more than the {} MiB that this tool takes", most / MIB);
    Err(Reason::LimitExceeded.because(message))
}

fn text(path: &str, data: Vec<u8>, remedy: &str) -> Result<String> {
    String::from_utf8(data)
        .map_err(|_| Fault::invalid("path", format!("{} is not UTF-8: {remedy}", quote(path))))
}

/// The new text, and in how many places it differs.
fn replace(text: &str, old: &str, new: &str, all: bool) -> Result<(String, usize)> {
    let problem = match text.find(old) {
        _ if old.is_empty() => "is empty",
        None if text.contains("\r\n") => "is not in the file, whose lines end with \\r\\n",
        None => "is not in the file",
        // Counting would miss two places that overlap.
        first if !all && first != text.rfind(old) => {
            "is in more than one place: give more of the text around it, or set replace_all"
        }
        Some(_) => {
            let count = text.matches(old).count();
            let bytes = text.len() - count * old.len() + count * new.len();
            check_size("the result", bytes, EDITED_BYTES)?;
            return Ok((text.replace(old, new), count));
        }
    };
    Err(Fault::invalid("old", problem))
}

fn entry(file: &FileInfo) -> String {
    let name = file.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let (size, mark) = match file.kind() {
        Kind::File => (file.size_bytes.to_string(), String::new()),
        Kind::Directory => ("-".into(), "/".into()),
        Kind::Symlink => ("-".into(), format!(" -> {}", berth_patch::quote(&file.link_target))),
        Kind::Other | Kind::Unspecified => ("-".into(), String::new()),
    };
    format!("{:03o} {size} {}{mark}\n", file.mode, berth_patch::quote(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_needs_one_place_or_leave_for_all() {
        assert_eq!(replace("a b a", "b", "$0", false).unwrap(), ("a $0 a".into(), 1));
        assert_eq!(replace("a b a", "a", "aa", true).unwrap(), ("aa b aa".into(), 2));
        for (text, old) in [("a b a", "a"), ("aaa", "aa"), ("a", "b"), ("", "")] {
            assert!(replace(text, old, "x", false).is_err(), "{old:?} in {text:?}");
        }
    }

    #[test]
    fn a_result_that_is_too_large_is_never_made() {
        let large = "a".repeat(1 << 20);
        assert_eq!(replace(&large, "a", &large, true).unwrap_err().reason, Reason::LimitExceeded);
    }
}
