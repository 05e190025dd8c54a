//! What a tool answers. Our remarks on a file or on output are blocks of their own, so that an agent
//! can copy from the rest exactly.

use berth_api::Fault;
use rmcp::{
    ErrorData,
    handler::server::tool::IntoCallToolResult,
    model::{CallToolResponse, CallToolResult, ContentBlock},
};
use serde_json::json;

use super::excerpt::{Ends, Page};

pub type Reply = Result<CallToolResult, Refusal>;

/// A failure that the model sees, and can act on.
pub struct Refusal {
    pub fault: Fault,
    /// What a command had written by then.
    pub output: String,
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self { fault, output: String::new() }
    }
}

impl IntoCallToolResult for Refusal {
    fn into_call_tool_result(self) -> Result<CallToolResponse, ErrorData> {
        let Self { fault: Fault { reason, message, metadata }, output } = self;
        let reason = reason.as_str();
        let mut result = CallToolResult::error(blocks([output, format!("{message} ({reason})")]));
        result.structured_content =
            Some(json!({"reason": reason, "message": message, "metadata": metadata}));
        Ok(result.into())
    }
}

/// Parts that are bounded already.
pub fn parts(parts: impl IntoIterator<Item = String>) -> Reply {
    Ok(CallToolResult::success(blocks(parts)))
}

pub fn line(line: String) -> Reply {
    parts([line])
}

/// `remedy` says how to get what does not fit.
pub fn lines(lines: impl IntoIterator<Item = String>, remedy: &str) -> Reply {
    let mut ends = Ends::default();
    lines.into_iter().for_each(|line| ends.push((line + "\n").as_bytes()));
    line(ends.text(|_| remedy.into()))
}

/// A page of what a tool with an `offset` lists. `empty` is for when there is nothing.
pub fn page(page: &Page, empty: &str) -> Reply {
    parts([String::from_utf8_lossy(&page.data).into(), remark(page, empty)])
}

/// What there is to say about where a page ends.
pub fn remark(page: &Page, empty: &str) -> String {
    match page.end() {
        end if page.more => format!("[Cut. For the rest, call again with offset {end}.]"),
        0 => format!("[{empty}]"),
        end if page.data.is_empty() => format!("[Nothing: it ends by offset {end}.]"),
        _ => String::new(),
    }
}

/// Some models refuse an empty block.
fn blocks(parts: impl IntoIterator<Item = String>) -> Vec<ContentBlock> {
    parts.into_iter().filter(|part| !part.is_empty()).map(ContentBlock::text).collect()
}
