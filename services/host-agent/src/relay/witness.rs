//! What a relayed call leaves in its volume's log: what the caller asked for, and how that ended. It has
//! no variables, input, output or content.

use std::sync::Arc;

use berth_api::{
    Fault,
    file::v1::MoveFileRequest,
    limits::MESSAGE_BYTES,
    process::v1::{ExecRequest, ProcessEvent, exit::Cause, process_event},
    volume::v1::{Event, event::Kind},
};
use berth_show::text::{escape, word};
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use prost::Message;
use tonic::body::Body;
use uuid::Uuid;

use super::messages::PREFIX_BYTES;
use crate::{host::Host, sandbox::Run};

const TEXT_BYTES: usize = 1024;
/// The methods that are logged, and their words.
const VERBS: [(&str, &str); 9] = [
    ("/Exec", ""),
    ("/StartProcess", ""),
    ("/ReadFile", "read"),
    ("/ReadTree", "read tree"),
    ("/WriteFile", "write"),
    ("/WriteTree", "write tree"),
    ("/MakeDirectory", "make directory"),
    ("/MoveFile", "move"),
    ("/RemoveFile", "remove"),
];

/// What all requests about files begin with.
#[derive(Message)]
struct AboutPath {
    #[prost(bytes = "bytes", tag = "2")]
    path: Bytes,
}

/// Its event is queued when it is dropped.
pub struct Witness {
    host: Host,
    run: Arc<Run>,
    event: Mutex<Event>,
    request: Arc<Mutex<Heard>>,
    _under_way: Arc<()>,
}

enum Heard {
    Part(BytesMut),
    Whole(String),
}

impl Witness {
    /// `None` for a call that is not logged.
    pub fn of(
        host: &Host,
        run: &Arc<Run>,
        path: &str,
        actor: &str,
        body: Body,
    ) -> (Option<Self>, Body) {
        let found = VERBS.into_iter().find(|(method, _)| path.ends_with(method));
        let Some((method, verb)) = found.filter(|_| host.journal.enabled) else {
            return (None, body);
        };
        let kind = if verb.is_empty() { Kind::Command } else { Kind::File };
        let event = Event::new(Uuid::now_v7(), kind, "").about(&run.identity.sandbox_id).by(actor);
        let event = event.with("detached", if method == "/StartProcess" { "true" } else { "" });
        let request = Arc::new(Mutex::new(Heard::Part(BytesMut::new())));
        let heard = request.clone();
        let body = body.map_frame(move |frame| {
            frame.data_ref().inspect(|data| heard.lock().feed(data, verb));
            frame
        });
        let event = Mutex::new(event.with("error", "its caller went away"));
        let _under_way = host.journal.under_way.clone();
        (
            Some(Self { host: host.clone(), run: run.clone(), event, request, _under_way }),
            Body::new(body),
        )
    }

    /// Shown each small message of an exec's answer.
    pub fn see(&self, message: &[u8]) {
        if let Some(process_event::Event::Exit(exit)) =
            ProcessEvent::decode(message).unwrap_or_default().event
        {
            let details = &mut self.event.lock().details;
            details.remove("error");
            details.insert("exit".into(), exit.code.to_string());
            if exit.cause() != Cause::Exited {
                details.insert("cause".into(), word(exit.cause().as_str_name()));
            }
        }
    }

    pub fn end(&self, result: &Result<(), Fault>) {
        let details = &mut self.event.lock().details;
        match result {
            Ok(()) => details.remove("error"),
            Err(fault) => details.insert("error".into(), fault.reason.as_str().into()),
        };
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Heard::Whole(text) = &mut *self.request.lock() {
            let event =
                Event { text: std::mem::take(text), ..std::mem::take(&mut *self.event.lock()) };
            self.host.journal.push(&self.run.identity, event);
        }
    }
}

impl Heard {
    fn feed(&mut self, data: &[u8], verb: &str) {
        let Self::Part(read) = self else { return };
        read.extend_from_slice(data);
        let Some(([_, length @ ..], rest)) = read.split_first_chunk::<PREFIX_BYTES>() else {
            return;
        };
        let length = (u32::from_be_bytes(*length) as usize).min(MESSAGE_BYTES);
        if let Some(message) = rest.get(..length) {
            *self = Self::Whole(describe(verb, message));
        }
    }
}

fn describe(verb: &str, message: &[u8]) -> String {
    let words = match verb {
        // StartProcess has the same fields.
        "" => ExecRequest::decode(message).unwrap_or_default().command.unwrap_or_default().argv,
        "move" => {
            MoveFileRequest::decode(message).map(|it| vec![it.path, it.target]).unwrap_or_default()
        }
        _ => vec![AboutPath::decode(message).unwrap_or_default().path],
    };
    let mut text = verb.to_owned();
    for word in words.iter().take(TEXT_BYTES) {
        let word = escape(&word[..word.len().min(TEXT_BYTES)]);
        let plain = !word.is_empty()
            && word.chars().all(|it| it.is_alphanumeric() || "-_./:=,@+".contains(it));
        text +=
            &if plain { format!(" {word}") } else { format!(" '{}'", word.replace('\'', r"'\''")) };
        if text.len() > TEXT_BYTES {
            text.truncate(text.floor_char_boundary(TEXT_BYTES));
            text.push('…');
            break;
        }
    }
    text.trim_start().into()
}
