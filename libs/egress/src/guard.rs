//! A request that is an effect, or must name a model, is read whole before any of it goes out.

use std::io;

use berth_api::limits::quote;
use bytes::{Bytes, BytesMut};
use http::StatusCode;
use tokio::sync::SemaphorePermit;

use crate::{
    body::{Sink, Source},
    dial::within_patience,
    fields,
    head::{Fields, Framing, Lines},
    refusal::Refusal,
    share::Share,
    wire::Wire,
};

const BODY_BYTES: usize = 32 << 20;

/// A body in memory, which counts against its sandbox's share.
pub struct Held<'a> {
    share: &'a Share,
    data: BytesMut,
    room: Option<SemaphorePermit<'a>>,
}

impl<'a> Held<'a> {
    pub fn new(share: &'a Share) -> Self {
        Self { share, data: BytesMut::new(), room: None }
    }

    /// Takes the bytes, and keeps the room that they had.
    pub fn take(&mut self) -> Bytes {
        self.data.split().freeze()
    }

    fn add(&mut self, piece: &[u8]) -> Result<(), Refusal> {
        if self.data.len() + piece.len() > BODY_BYTES {
            let refusal =
                Refusal::denied(format!("under this rule a body may have {BODY_BYTES} bytes"));
            return Err(Refusal { status: StatusCode::PAYLOAD_TOO_LARGE, ..refusal });
        }
        let room = self.share.held.try_acquire_many(piece.len() as u32);
        let room =
            room.map_err(|_| Refusal::busy("the sandbox has too many large requests under way"))?;
        match &mut self.room {
            Some(taken) => taken.merge(room),
            None => self.room = Some(room),
        }
        self.data.extend_from_slice(piece);
        Ok(())
    }
}

impl Sink for Held<'_> {
    async fn send(&mut self, data: Bytes) -> io::Result<()> {
        self.add(&data).map_err(|refusal| io::Error::other(refusal.message))
    }

    async fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    async fn gone(&mut self) -> io::Error {
        std::future::pending().await
    }
}

/// Reads a request's body, and makes `lines` give its length.
pub async fn read_body<'a>(
    share: &'a Share,
    guest: &mut Wire,
    lines: &mut Lines,
    framing: Framing,
) -> io::Result<Result<Held<'a>, Refusal>> {
    if lines.list("upgrade").is_some() {
        return Ok(Err(Refusal::denied("under this rule a connection cannot change protocols")));
    } else if lines.list("expect").is_some() {
        lines.remove("expect");
        guest.writer.begin(b"HTTP/1.1 100 Continue\r\n\r\n", Framing::UntilClose);
        within_patience(guest.writer.flush()).await?;
    }
    let (mut body, mut held) = (guest.reader.body(framing), Held::new(share));
    while let Some(piece) = within_patience(body.next()).await? {
        if let Err(refusal) = held.add(&piece) {
            return Ok(Err(refusal));
        }
    }
    if framing == Framing::Chunked {
        lines.remove("transfer-encoding");
        lines.set("Content-Length", held.data.len().into());
    }
    Ok(Ok(held))
}

/// A request with no body runs no model.
pub fn check_model(models: &[String], lines: &Lines, body: &[u8]) -> Result<(), Refusal> {
    if models.is_empty() || body.is_empty() {
        return Ok(());
    }
    let pinned = Vec::from_iter(models.iter().map(|model| quote(model))).join(" or ");
    let refuse =
        |problem| Err(Refusal::denied(format!("the model is pinned to {pinned}, and {problem}")));
    // A server that went by another type would read other fields in the same bytes.
    let kind = lines.list("content-type").unwrap_or_default().to_ascii_lowercase();
    if kind.contains("multipart") || lines.list("content-encoding").is_some() {
        return refuse("the body is not plain JSON".into());
    }
    let name = ["model".to_owned()];
    match fields::of_json(body, &name) {
        Ok(_) if kind.contains("urlencoded") && fields::form_has(body, &name) => {
            refuse("the body names a model as a form too".into())
        }
        Ok(named) if models.contains(&named[0]) => Ok(()),
        Ok(named) => refuse(format!("the request names {}", quote(&named[0]))),
        Err(problem) => refuse(problem),
    }
}
