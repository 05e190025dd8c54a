//! What the first bytes of a connection are. Whatever a server could take for TLS or HTTP counts as
//! that, and must then be well formed, so that the name in it cannot slip by as plain TCP.

use rustls::server::{Accepted, Acceptor};

const HELLO_BYTES: usize = 32 << 10;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

pub enum Opening {
    Tls(Box<Accepted>),
    Http1,
    Http2,
    /// Some other protocol.
    Opaque,
    Malformed(&'static str),
}

/// Reads each byte once, however the bytes are split.
#[derive(Default)]
pub struct Sniffer {
    state: State,
    seen: usize,
    /// The end of the first line so far.
    last: [u8; HTTP2_PREFACE.len()],
}

#[derive(Default)]
enum State {
    #[default]
    Start,
    /// After a byte that may be the type of a TLS record.
    Record(u8),
    Hello(Box<Acceptor>),
    /// Servers skip empty lines before a request.
    Blank,
    Method,
    Target,
    Version,
}

impl Sniffer {
    /// Whether it can only turn out to be TLS or HTTP, if anything.
    pub fn is_committed(&self) -> bool {
        matches!(self.state, State::Hello(_) | State::Version)
    }

    /// None until it can tell.
    pub fn feed(&mut self, data: &[u8]) -> Option<Opening> {
        for (position, &byte) in data.iter().enumerate() {
            let is_token = byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
            let is_space = |byte| b" \t\x0b\x0c\r".contains(&byte);
            self.last.rotate_left(1);
            self.last[HTTP2_PREFACE.len() - 1] = byte;
            self.state = match &mut self.state {
                State::Hello(_) => return self.hello(&data[position..]),
                State::Start if (20..=24).contains(&byte) => State::Record(byte),
                &mut State::Record(kind) if byte == 3 => {
                    self.state = State::Hello(Box::default());
                    return self.hello(&[&[kind], &data[position..]].concat());
                }
                State::Start | State::Blank if is_space(byte) || byte == b'\n' => State::Blank,
                State::Start | State::Blank | State::Method if is_token => State::Method,
                State::Method if is_space(byte) && byte != b'\r' => State::Target,
                State::Target if byte != b'\n' && byte != 0 => {
                    match &self.last[HTTP2_PREFACE.len() - 6..] {
                        [space, name @ ..]
                            if is_space(*space) && name.eq_ignore_ascii_case(b"HTTP/") =>
                        {
                            State::Version
                        }
                        _ => State::Target,
                    }
                }
                State::Version if self.last == HTTP2_PREFACE => return Some(Opening::Http2),
                State::Version if HTTP2_PREFACE.len() > self.seen + 1 && b"2.".contains(&byte) => {
                    State::Version
                }
                State::Version => return Some(Opening::Http1),
                _ => return Some(Opening::Opaque),
            };
            self.seen += 1;
        }
        None
    }

    fn hello(&mut self, mut data: &[u8]) -> Option<Opening> {
        let State::Hello(acceptor) = &mut self.state else { return None };
        let malformed =
            Some(Opening::Malformed("it does not begin with a ClientHello of TLS 1.2 or later"));
        while !data.is_empty() {
            match acceptor.read_tls(&mut data) {
                Ok(read @ 1..) if self.seen + read <= HELLO_BYTES => self.seen += read,
                _ => return malformed,
            }
            match acceptor.accept() {
                Ok(Some(hello)) => return Some(Opening::Tls(hello.into())),
                Ok(None) => {}
                Err(_) => return malformed,
            }
        }
        None
    }
}
