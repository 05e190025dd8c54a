//! The unified format. The library's own printer takes only UTF-8.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput, Token};

const CONTEXT: u32 = 3;

pub fn write(out: &mut Vec<u8>, old: &[u8], new: &[u8]) {
    let input = InternedInput::new(old, new);
    // Unlike the minimal variant, this gives up on the shortest patch before its time is quadratic.
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let lines = |out: &mut Vec<u8>, sign: u8, side: &[Token], range: Range<u32>| {
        for &token in &side[range.start as usize..range.end as usize] {
            let line = input.interner[token];
            out.push(sign);
            out.extend(line);
            if !line.ends_with(b"\n") {
                out.extend(b"\n\\ No newline at end of file\n");
            }
        }
    };

    let edits: Vec<_> = diff.hunks().collect();
    for hunk in edits.chunk_by(|one, next| next.before.start - one.before.end <= 2 * CONTEXT) {
        let (first, last) = (&hunk[0], &hunk[hunk.len() - 1]);
        let above = CONTEXT.min(first.before.start);
        let below = CONTEXT.min(input.before.len() as u32 - last.before.end);
        let before = first.before.start - above..last.before.end + below;
        let after = first.after.start - above..last.after.end + below;
        out.extend(format!("@@ -{} +{} @@\n", span(&before), span(&after)).bytes());
        let mut written = before.start;
        for edit in hunk {
            lines(out, b' ', &input.before, written..edit.before.start);
            lines(out, b'-', &input.before, edit.before.clone());
            lines(out, b'+', &input.after, edit.after.clone());
            written = edit.before.end;
        }
        lines(out, b' ', &input.before, written..before.end);
    }
}

/// Lines count from 1, and an empty span names the line before it.
fn span(lines: &Range<u32>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => lines.end.to_string(),
        count => format!("{},{count}", lines.start + 1),
    }
}
