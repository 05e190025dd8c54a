//! The part of a stream of bytes that fits in one answer. Memory is flat, whatever its length.

use std::{collections::VecDeque, pin::pin};

use berth_client::Result;
use futures::{Stream, TryStreamExt};

/// About 10,000 tokens, which clients pass on uncut.
pub const ANSWER_BYTES: usize = 32 << 10;

/// The beginning and the end, as for a command, which says last what went wrong.
#[derive(Default)]
pub struct Ends {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: u64,
}

impl Ends {
    const EACH: usize = ANSWER_BYTES / 2;

    pub fn push(&mut self, data: &[u8]) {
        let (first, rest) = data.split_at(data.len().min(Self::EACH - self.head.len()));
        self.head.extend(first);
        self.tail.extend(rest);
        self.left_out += self.tail.drain(..self.tail.len().saturating_sub(Self::EACH)).len() as u64;
    }

    /// `remedy` says how to get the middle, given its offset.
    pub fn text(mut self, remedy: impl FnOnce(usize) -> String) -> String {
        if self.left_out > 0 {
            let whole = whole_characters(&self.head);
            // The rest of a character whose first byte was left out.
            let stray = self.tail.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
            let left_out = self.left_out + (self.head.len() - whole + stray) as u64;
            self.tail.drain(..stray);
            self.head.truncate(whole);
            self.head.extend(format!("\n[Cut: {left_out} bytes. {}]\n", remedy(whole)).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into()
    }
}

/// One stretch, from which the next can go on.
#[derive(Debug, Default, PartialEq)]
pub struct Page {
    pub data: Vec<u8>,
    /// How many bytes were passed over before it.
    pub skipped: u64,
    /// The stream goes on.
    pub more: bool,
}

/// Where a page begins and ends, if not at the start and when it is full.
#[derive(Clone, Copy, Default)]
pub struct Window {
    pub skip_bytes: u64,
    pub skip_lines: usize,
    pub lines: Option<usize>,
    /// It is not text, and may end anywhere.
    pub binary: bool,
}

impl Page {
    /// Reads no further than it must. Text ends with a line, or failing that with a character.
    pub async fn read(
        chunks: impl Stream<Item = Result<impl AsRef<[u8]>>>,
        mut window: Window,
    ) -> Result<Self> {
        let (mut chunks, mut page) = (pin!(chunks), Self::default());
        while let Some(chunk) = chunks.try_next().await? {
            let rest = window.skip(chunk.as_ref());
            page.skipped += (chunk.as_ref().len() - rest.len()) as u64;
            page.data.extend(rest);
            if let Some(end) = window.end(&page.data) {
                page.data.truncate(end);
                page.more = true;
                break;
            }
        }
        Ok(page)
    }

    /// The offset after it.
    pub fn end(&self) -> u64 {
        self.skipped + self.data.len() as u64
    }
}

impl Window {
    fn skip<'a>(&mut self, chunk: &'a [u8]) -> &'a [u8] {
        let bytes = self.skip_bytes.min(chunk.len() as u64);
        self.skip_bytes -= bytes;
        let mut rest = &chunk[bytes as usize..];
        while self.skip_lines > 0 {
            let Some(end) = line_ends(rest).next() else { return &[] };
            (rest, self.skip_lines) = (&rest[end..], self.skip_lines - 1);
        }
        rest
    }

    /// Where to cut `data`, if it has more than a page.
    fn end(&self, data: &[u8]) -> Option<usize> {
        let fits = &data[..data.len().min(ANSWER_BYTES)];
        let asked = self.lines.and_then(|lines| line_ends(fits).nth(lines.checked_sub(1)?));
        let end = match asked {
            Some(end) => end,
            None if self.binary || fits.len() == data.len() => fits.len(),
            None => line_ends(fits).last().unwrap_or_else(|| whole_characters(fits)),
        };
        (end < data.len()).then_some(end)
    }
}

fn line_ends(data: &[u8]) -> impl Iterator<Item = usize> {
    data.iter().zip(1..).filter_map(|(&byte, end)| (byte == b'\n').then_some(end))
}

/// Its length, less any character that is cut short at its end.
fn whole_characters(data: &[u8]) -> usize {
    data.len() - data.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len())
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, stream};

    use super::*;

    fn page(text: &str, chunk: usize, window: Window) -> Page {
        let chunks = stream::iter(text.as_bytes().chunks(chunk).map(Ok));
        Page::read(chunks, window).now_or_never().unwrap().unwrap()
    }

    #[test]
    fn pages_are_whole_text_and_add_up_to_it() {
        let text = "a line\n".repeat(9000) + &"日".repeat(30_000) + "\nthe end";
        for chunk in [1000, ANSWER_BYTES, usize::MAX] {
            let (mut read, mut more) = (String::new(), true);
            while more {
                let window = Window { skip_bytes: read.len() as u64, ..Window::default() };
                let page = page(&text, chunk, window);
                assert!((1..=ANSWER_BYTES).contains(&page.data.len()));
                read += str::from_utf8(&page.data).unwrap();
                assert_eq!(page.end(), read.len() as u64);
                more = page.more;
            }
            assert!(read == text);
        }
    }

    #[test]
    fn lines_are_counted_across_chunks() {
        let lines = |skip_lines, lines| {
            let window = Window { skip_lines, lines: Some(lines), ..Window::default() };
            page("one\ntwo\nthree\n", 3, window)
        };
        assert_eq!(lines(1, 1), Page { data: b"two\n".into(), skipped: 4, more: true });
        assert_eq!(lines(2, 1), Page { data: b"three\n".into(), skipped: 8, more: false });
        assert_eq!(lines(9, 1), Page { data: vec![], skipped: 14, more: false });
    }

    #[test]
    fn only_what_does_not_fit_is_cut_and_all_of_that_is_counted() {
        let text = |length| {
            let mut ends = Ends::default();
            "x".repeat(length).as_bytes().chunks(999).for_each(|chunk| ends.push(chunk));
            ends.text(|offset| format!("From {offset}."))
        };
        assert!(text(ANSWER_BYTES) == "x".repeat(ANSWER_BYTES));
        assert_eq!(text(ANSWER_BYTES + 7).trim_matches('x'), "\n[Cut: 7 bytes. From 16384.]\n");
    }

    #[test]
    fn a_cut_splits_no_character_on_either_side() {
        let mut ends = Ends::default();
        ends.push("日".repeat(20_000).as_bytes());
        let text = ends.text(|offset| format!("From {offset}."));
        assert_eq!(text.trim_matches('日'), "\n[Cut: 27234 bytes. From 16383.]\n");
    }
}
