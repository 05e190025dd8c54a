//! The heads of HTTP/1 messages. Their lines are kept as they came, so that order, case and spacing
//! survive. A request is refused if two parsers could disagree on its host or on where it ends.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method};

pub const HEAD_BYTES: usize = 64 << 10;
const FIELDS: usize = 256;

/// The headers of either version of HTTP. Names are compared without case.
pub trait Fields {
    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]>;
    fn remove(&mut self, name: &str);
    /// In place of any of that name.
    fn set(&mut self, name: &str, value: HeaderValue);

    /// All the values, with commas between them.
    fn list(&self, name: &str) -> Option<String> {
        let values = Vec::from_iter(self.values(name).map(String::from_utf8_lossy));
        (!values.is_empty()).then(|| values.join(","))
    }
}

pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim_ascii).filter(|item| !item.is_empty())
}

impl Fields for HeaderMap {
    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.get_all(name).into_iter().map(HeaderValue::as_bytes)
    }

    fn remove(&mut self, name: &str) {
        HeaderMap::remove(self, name);
    }

    fn set(&mut self, name: &str, value: HeaderValue) {
        self.insert(HeaderName::try_from(name).expect("the name is ours or a rule's"), value);
    }
}

/// The lines of a head or of trailers, without their endings.
#[derive(Debug, Default)]
pub struct Lines(Vec<Bytes>);

impl Lines {
    fn split(block: &Bytes) -> Self {
        let lines = block.split(|&byte| byte == b'\n');
        let lines = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        Self(lines.filter(|line| !line.is_empty()).map(|line| block.slice_ref(line)).collect())
    }

    pub fn trailers(block: &Bytes) -> Option<Self> {
        let mut fields = [httparse::EMPTY_HEADER; FIELDS];
        httparse::parse_headers(block, &mut fields).ok()?.is_complete().then(|| Self::split(block))
    }

    /// The lines of a head after its first, each with its CRLF.
    pub fn fields(&self) -> Bytes {
        self.0.iter().skip(1).flat_map(|line| [&line[..], b"\r\n"]).flatten().copied().collect()
    }

    /// Every line ends in CRLF, however it came.
    pub fn encode(&self) -> Bytes {
        let mut block =
            Vec::with_capacity(self.0.iter().map(|line| line.len() + 2).sum::<usize>() + 2);
        for line in self.0.iter().map(|line| &line[..]).chain([&b""[..]]) {
            block.extend_from_slice(line);
            block.extend_from_slice(b"\r\n");
        }
        block.into()
    }
}

/// A name has no space in it, so the first line of a head is never taken for a header.
fn value_of<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (own, rest) = line.split_at_checked(name.len())?;
    rest.strip_prefix(b":")
        .filter(|_| own.eq_ignore_ascii_case(name.as_bytes()))
        .map(<[u8]>::trim_ascii)
}

impl Fields for Lines {
    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter_map(move |line| value_of(line, name))
    }

    fn remove(&mut self, name: &str) {
        self.0.retain(|line| value_of(line, name).is_none());
    }

    fn set(&mut self, name: &str, value: HeaderValue) {
        let position = self.0.iter().position(|line| value_of(line, name).is_some());
        let spelling = position.map_or(name.as_bytes(), |at| &self.0[at][..name.len()]);
        let line = [spelling, b": ", value.as_bytes()].concat();
        self.remove(name);
        self.0.insert(position.unwrap_or(self.0.len()), line.into());
    }
}

/// Where a body ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

fn length(lines: &Lines) -> Result<Option<u64>, &'static str> {
    let Some(text) = lines.list("content-length") else { return Ok(None) };
    let number = text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()));
    number.map(Some).ok_or("its Content-Length is not one number")
}

#[derive(Debug)]
pub struct Request {
    pub method: Method,
    /// Without the query.
    pub path: String,
    /// With its question mark, or empty.
    pub query: String,
    /// From the target and from Host, as many as there are.
    pub authorities: Vec<String>,
    /// HTTP/1.0.
    pub old: bool,
    pub framing: Framing,
    pub lines: Lines,
}

impl Request {
    /// `block` ends with its first empty line.
    pub fn parse(block: &Bytes) -> Result<Self, String> {
        let mut fields = [httparse::EMPTY_HEADER; FIELDS];
        let mut parsed = httparse::Request::new(&mut fields);
        let whole = parsed.parse(block).map_err(|error| format!("it has an error: {error}"))?;
        let (httparse::Status::Complete(read), Some(method), Some(target)) =
            (whole, parsed.method, parsed.path)
        else {
            return Err("its head is not whole".into());
        };
        let (lines, old) = (Lines::split(block), parsed.version == Some(0));
        if read != block.len() || lines.0.len() != parsed.headers.len() + 1 {
            return Err("its lines are ambiguous".into());
        }
        let method = Method::try_from(method).map_err(|_| "its method is not a word")?;
        let mut authorities = Vec::from_iter(lines.list("host"));
        let path = match target.split_once("://") {
            _ if target.starts_with('/') || target == "*" => target,
            Some((scheme, rest)) if scheme.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
                let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
                authorities.push(authority.into());
                if path.starts_with('/') { path } else { "/" }
            }
            _ if method == Method::CONNECT => "",
            _ => return Err("its target is neither a path nor a URL".into()),
        };
        let framing = match (lines.list("transfer-encoding"), length(&lines)?) {
            (None, length) => Framing::Length(length.unwrap_or(0)),
            (Some(coding), None) if coding.eq_ignore_ascii_case("chunked") && !old => {
                Framing::Chunked
            }
            _ => {
                return Err(
                    "its Transfer-Encoding is not just `chunked`, or comes with a length".into()
                );
            }
        };
        let path = path.split('?').next().unwrap_or_default().into();
        let query = target.find('?').map_or("", |start| &target[start..]).into();
        Ok(Self { method, path, query, authorities, old, framing, lines })
    }

    /// Whether a server that gives this answer, or any, may have left a body unread.
    pub fn may_be_unread(&self, status: Option<u16>) -> bool {
        let failed = status.is_some_and(|status| status >= 300);
        self.framing != Framing::Length(0) && (failed || self.method.is_safe())
    }
}

pub struct Response {
    pub status: u16,
    pub old: bool,
    pub lines: Lines,
}

impl Response {
    /// No error repeats anything of the response, which could be a secret.
    pub fn parse(block: &Bytes) -> Option<Self> {
        let mut fields = [httparse::EMPTY_HEADER; FIELDS];
        let mut parsed = httparse::Response::new(&mut fields);
        let mut config = httparse::ParserConfig::default();
        config.allow_obsolete_multiline_headers_in_responses(true);
        config.allow_multiple_spaces_in_response_status_delimiters(true);
        config.parse_response(&mut parsed, block).ok().filter(httparse::Status::is_complete)?;
        Some(Self {
            status: parsed.code?,
            old: parsed.version == Some(0),
            lines: Lines::split(block),
        })
    }

    /// As in RFC 9112, section 6.3.
    pub fn framing(&self, method: &Method) -> Option<Framing> {
        if method == Method::HEAD || matches!(self.status, 100..200 | 204 | 304) {
            return Some(Framing::Length(0));
        }
        match self.lines.list("transfer-encoding") {
            Some(codings) if items(&codings).last()?.eq_ignore_ascii_case("chunked") => {
                Some(Framing::Chunked)
            }
            Some(_) => Some(Framing::UntilClose),
            None => Some(length(&self.lines).ok()?.map_or(Framing::UntilClose, Framing::Length)),
        }
    }
}
