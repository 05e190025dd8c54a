//! The changes of a diff or a merge, a line for each.

use berth_api::snapshot::v1::change::Kind;
use berth_client::{Change, MergeResponse};

use super::text::word;

pub fn status(change: &Change) -> String {
    let letter = match change.kind() {
        Kind::Added => 'A',
        Kind::Deleted => 'D',
        Kind::Modified | Kind::Unspecified => 'M',
    };
    format!("{letter}\t{}\n", berth_patch::quote(&change.path))
}

/// Its changes, and then its conflicts.
pub fn merged(merged: &MergeResponse) -> String {
    let conflicts = merged.conflicts.iter().map(|it| {
        format!("C\t{}\t{}\n", berth_patch::quote(&it.path), word(it.kind().as_str_name()))
    });
    merged.changes.iter().map(status).chain(conflicts).collect()
}

/// What else there is to say of a merge.
pub fn remarks(merged: &MergeResponse) -> impl Iterator<Item = String> {
    let refs = merged.git_refs.iter().map(|name| {
        format!("both sides had changed the repository: the source's HEAD is now {name}")
    });
    let counts = format!("changes: {}; conflicts: {}", merged.change_count, merged.conflict_count);
    refs.chain([match merged.before.as_str() {
        "" => counts,
        before => format!("{counts}; snapshot {before} has the target as it was"),
    }])
}
