//! Masks a body. A compressed one is inflated a little at a time, and wrapped again in its own coding.

use std::{
    io::{self, Write},
    mem,
    sync::Arc,
};

use bytes::{Buf, Bytes};
use flate2::{
    Compression,
    write::{GzEncoder, MultiGzDecoder, ZlibDecoder, ZlibEncoder},
};
use tokio::time::Instant;

use crate::{
    head::{Fields, items},
    mask::Patterns,
    masker::Masker,
    messages::Messages,
    refusal::Refusal,
};

/// Deflate expands by a thousand times at most.
const BITE_BYTES: usize = 256;
const STEP_BYTES: usize = 32 << 10;
/// Some servers call an archive's own compression a coding. Clients keep its bytes, and hash them.
const ARCHIVES: [&str; 4] = ["-tar", "gzip", "-tgz", "/octet-stream"];

/// A writer whose output collects in memory.
trait Codec: Write + Send {
    fn output(&mut self) -> &mut Vec<u8>;
    fn end(&mut self) -> io::Result<()>;
}

macro_rules! codecs {
    ($($codec:ident),*) => {$(
        impl Codec for $codec<Vec<u8>> {
            fn output(&mut self) -> &mut Vec<u8> {
                self.get_mut()
            }

            fn end(&mut self) -> io::Result<()> {
                self.try_finish()
            }
        }
    )*};
}

codecs!(MultiGzDecoder, GzEncoder, ZlibDecoder, ZlibEncoder);

/// Takes out of a request the offers of any compression that we could not see through.
pub fn narrow_offers(request: &mut impl Fields) {
    request.remove("sec-websocket-extensions");
    let Some(offers) = request.list("accept-encoding") else { return };
    let readable = |offer: &&str| {
        let coding = offer.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        ["gzip", "x-gzip", "deflate", "identity"].contains(&coding.as_str())
    };
    if !items(&offers).all(|offer| readable(&offer)) {
        let kept = Vec::from_iter(items(&offers).filter(readable)).join(", ");
        let kept = kept.parse().ok().filter(|_| !kept.is_empty());
        request.set("Accept-Encoding", kept.unwrap_or(http::HeaderValue::from_static("identity")));
    }
}

/// The default changes nothing.
#[derive(Default)]
pub struct Filter {
    masker: Option<Masker>,
    /// The decoder, and the encoder.
    codecs: Option<[Box<dyn Codec>; 2]>,
    begun: bool,
    messages: Option<Messages>,
}

impl Filter {
    pub fn plain(patterns: Option<&Arc<Patterns>>, messages: Option<Messages>) -> Self {
        Self { masker: patterns.cloned().map(Masker::new), messages, ..Self::default() }
    }

    /// For a response that has a body.
    pub fn new(
        patterns: Option<&Arc<Patterns>>,
        status: u16,
        response: &impl Fields,
    ) -> Result<Self, Refusal> {
        if patterns.is_none() {
            return Ok(Self::default());
        }
        let kind = response.list("content-type").unwrap_or_default().to_ascii_lowercase();
        let kind = kind.split(';').next().unwrap_or_default().trim();
        // A part of a compressed body cannot be inflated.
        let coded = status != 206 && !ARCHIVES.iter().any(|ending| kind.ends_with(ending));
        let codings = response.list("content-encoding").filter(|_| coded).unwrap_or_default();
        let codings = codings.to_ascii_lowercase();
        // The sandbox is near, so compressing again would only cost time.
        let stored = Compression::none();
        let codecs: Option<[Box<dyn Codec>; 2]> =
            match Vec::from_iter(items(&codings).filter(|it| *it != "identity"))[..] {
                [] => None,
                ["gzip" | "x-gzip"] => Some([
                    Box::new(MultiGzDecoder::new(Vec::new())),
                    Box::new(GzEncoder::new(Vec::new(), stored)),
                ]),
                ["deflate"] => Some([
                    Box::new(ZlibDecoder::new(Vec::new())),
                    Box::new(ZlibEncoder::new(Vec::new(), stored)),
                ]),
                _ => return Err(Self::unreadable()),
            };
        let grpc = kind.split('+').next() == Some("application/grpc");
        Ok(Self { codecs, ..Self::plain(patterns, grpc.then(Messages::grpc)) })
    }

    pub fn unreadable() -> Refusal {
        Refusal::unsafe_upstream("the answer has a coding in which secrets cannot be masked")
    }

    pub fn changes_length(&self) -> bool {
        self.codecs.is_some()
    }

    /// When to [`Self::ease`], if the body has no more by then.
    pub fn due(&self) -> Option<Instant> {
        self.masker.as_ref()?.due()
    }

    /// Takes some of `input`, and gives what can be sent.
    pub fn step(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        let Some(masker) = &mut self.masker else { return Ok(mem::take(input)) };
        let Some([decoder, _]) = &mut self.codecs else {
            let whole = self.messages.as_mut().is_some_and(|it| it.end_with(input));
            let masked = masker.feed(mem::take(input));
            return Ok(if whole { [masked, masker.release()].concat().into() } else { masked });
        };
        self.begun = true;
        while !input.is_empty() && decoder.output().len() < STEP_BYTES {
            let bite = input.len().min(BITE_BYTES);
            decoder.write_all(&input[..bite])?;
            input.advance(bite);
        }
        decoder.flush()?;
        let masked = masker.feed(mem::take(decoder.output()).into());
        self.encode(masked)
    }

    pub fn ease(&mut self) -> io::Result<Bytes> {
        let held = self.masker.as_mut().map(Masker::ease).unwrap_or_default();
        self.encode(held)
    }

    pub fn finish(&mut self) -> io::Result<Bytes> {
        let held = self.masker.as_mut().map(Masker::release).unwrap_or_default();
        let held = self.encode(held)?;
        let Some([decoder, encoder]) = self.codecs.as_mut().filter(|_| self.begun) else {
            return Ok(held);
        };
        decoder.end()?;
        encoder.end()?;
        Ok([&held[..], encoder.output()].concat().into())
    }

    fn encode(&mut self, data: Bytes) -> io::Result<Bytes> {
        let Some([_, encoder]) = self.codecs.as_mut().filter(|_| !data.is_empty()) else {
            return Ok(data);
        };
        encoder.write_all(&data)?;
        encoder.flush()?;
        Ok(mem::take(encoder.output()).into())
    }
}
