//! Line by line. As for git, edits that overlap or touch are a conflict unless they agree.

use berth_api::snapshot::v1::conflict::Kind;
use imara_diff::{Algorithm, Diff, Hunk, InternedInput, NoSliderHeuristic, sources::byte_lines};

pub fn merge_text(base: &[u8], ours: &[u8], theirs: &[u8]) -> Result<Vec<u8>, Kind> {
    if ![base, ours, theirs].into_iter().all(berth_patch::is_text) {
        return Err(Kind::Binary);
    }
    let lines = Vec::from_iter(byte_lines(base));
    let mut sides = [ours, theirs].map(|text| Side::new(base, text));
    let (mut merged, mut done) = (Vec::new(), 0);
    while let Some(start) = sides.iter().filter_map(Side::next_start).min() {
        merged.extend(lines[done..start].concat());
        let begun = sides.each_ref().map(|side| side.place(start));
        done = start;
        while let Some(end) = sides.iter_mut().find_map(|side| side.take_edit_by(done)) {
            done = done.max(end);
        }
        let [ours, theirs] = [0, 1].map(|at| &sides[at].lines[begun[at]..sides[at].place(done)]);
        let region = crate::merge_value(Some(&lines[start..done]), ours, theirs);
        merged.extend(region.ok_or(Kind::Text)?.concat());
    }
    merged.extend(lines[done..].concat());
    Ok(merged)
}

struct Side<'a> {
    lines: Vec<&'a [u8]>,
    /// Those that are yet to be taken, last first.
    edits: Vec<Hunk>,
    /// How many lines those that have been taken add.
    shift: isize,
}

impl<'a> Side<'a> {
    fn new(base: &'a [u8], text: &'a [u8]) -> Self {
        let input = InternedInput::new(base, text);
        let mut diff = Diff::compute(Algorithm::Myers, &input);
        // git's merges do without the heuristic for indents that its patches have.
        diff.postprocess_with_heuristic(&input, NoSliderHeuristic);
        let mut edits = Vec::from_iter(diff.hunks());
        edits.reverse();
        Self { lines: byte_lines(text).collect(), edits, shift: 0 }
    }

    fn next_start(&self) -> Option<usize> {
        Some(self.edits.last()?.before.start as usize)
    }

    /// Takes the next edit if it begins by this line of the base, and says where it ends there.
    fn take_edit_by(&mut self, line: usize) -> Option<usize> {
        let edit = self.edits.pop_if(|edit| edit.before.start as usize <= line)?;
        self.shift = edit.after.end as isize - edit.before.end as isize;
        Some(edit.before.end as usize)
    }

    /// Where a line of the base is, between the edits that are taken and the rest.
    fn place(&self, line: usize) -> usize {
        line.saturating_add_signed(self.shift)
    }
}
