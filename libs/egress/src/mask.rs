//! Hides the secrets that a server echoes. Each byte of one becomes a star, so that lengths and
//! framing stay true.

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD},
};
use bytes::Bytes;
use http::HeaderValue;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

pub const STAR: u8 = b'*';
/// A shorter value is found in too much that is no secret.
const SHORTEST: usize = 4;
/// A longer form is looked for in pieces, which bounds what a stream holds back.
const PIECE_BYTES: usize = 1024;
/// So long a beginning of a secret, or half of one, is no coincidence.
const TELLING_BYTES: usize = 8;
const ESCAPED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The ways in which servers write a value back: as it is, in a URL, in JSON, and in base64.
pub fn forms(value: &[u8]) -> Vec<Bytes> {
    let value = value.trim_ascii();
    if value.len() < SHORTEST {
        return Vec::new();
    }
    let escape = |special: &[u8]| {
        let escaped = |&byte| special.contains(&byte).then_some(b'\\').into_iter().chain([byte]);
        Vec::from_iter(value.iter().flat_map(escaped))
    };
    let in_url = percent_encode(value, ESCAPED_IN_URLS).to_string();
    let mut forms = vec![value.to_vec(), in_url.into(), escape(b"\"\\"), escape(b"\"\\/")];
    // Inside a longer text it may begin at any of three offsets. The edges depend on that text.
    for offset in 0..3 {
        let shifted = [&[0; 2][..offset], value].concat();
        for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
            let text = engine.encode(&shifted);
            let own = &text[(offset * 4).div_ceil(3)..shifted.len() * 4 / 3];
            forms.extend((own.len() >= TELLING_BYTES).then(|| own.into()));
        }
    }
    forms.sort();
    forms.dedup();
    forms.into_iter().map(Bytes::from).collect()
}

pub fn basic_form(header: &HeaderValue) -> Option<Bytes> {
    header.as_bytes().strip_prefix(b"Basic ").map(Bytes::copy_from_slice)
}

fn ends_line(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

pub struct Patterns {
    /// None has a line break in it.
    pieces: Vec<Bytes>,
    longest: usize,
    finder: AhoCorasick,
}

impl Patterns {
    pub fn new(forms: &[Bytes]) -> Self {
        let mut pieces = Vec::new();
        let lines =
            forms.iter().flat_map(|form| form.split(ends_line).map(|it| form.slice_ref(it)));
        for form in lines.filter(|line| line.len() >= SHORTEST) {
            let last = form.len().saturating_sub(PIECE_BYTES);
            let starts = (0..last).step_by(PIECE_BYTES).chain([last]);
            pieces.extend(starts.map(|at| form.slice(at..form.len().min(at + PIECE_BYTES))));
        }
        pieces.sort();
        pieces.dedup();
        // A DFA is faster, but takes hundreds of bytes for each byte of a pattern.
        let small = pieces.iter().map(Bytes::len).sum::<usize>() <= 2 * PIECE_BYTES;
        let kind = if small { AhoCorasickKind::DFA } else { AhoCorasickKind::ContiguousNFA };
        let finder = AhoCorasick::builder().kind(Some(kind)).build(&pieces);
        let finder = finder.expect("a grant is far smaller than the finder's limits");
        Self { longest: pieces.iter().map(Bytes::len).max().unwrap_or(1), pieces, finder }
    }

    pub fn is_in(&self, text: &[u8]) -> bool {
        self.finder.is_match(text)
    }

    /// For what is whole, such as a header.
    pub fn mask(&self, text: Bytes) -> Bytes {
        if !self.is_in(&text) {
            return text;
        }
        let mut masked = text.to_vec();
        self.finder.find_overlapping_iter(&text).for_each(|found| masked[found.range()].fill(STAR));
        masked.into()
    }

    /// The length of the end of `text` in which a pattern could begin, whatever its bytes are.
    pub fn open_end(&self, text: &[u8]) -> usize {
        text.iter().rev().take(self.longest - 1).take_while(|byte| !ends_line(byte)).count()
    }

    /// The length of the longest end of `text` that begins a pattern, and whether that is telling.
    pub fn unfinished(&self, text: &[u8]) -> (usize, bool) {
        let ends = self.pieces.iter().filter_map(|piece| {
            let mut starts = text.len().saturating_sub(piece.len() - 1)..text.len();
            let start =
                starts.find(|&at| text[at] == piece[0] && piece.starts_with(&text[at..]))?;
            let length = text.len() - start;
            Some((length, length >= TELLING_BYTES.min(piece.len().div_ceil(2).max(SHORTEST))))
        });
        ends.max().unwrap_or_default()
    }
}
