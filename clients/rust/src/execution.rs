//! Following a process. Output and input both go by offset, so a broken connection neither loses
//! nor repeats a byte.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use berth_api::{
    limits::MIB,
    process::v1::{ProcessEvent, output, process_event},
};
use bytes::Buf;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use crate::{
    Client, Exit, Input, Items, Output, Process, ProcessHandle, Reason, Result,
    call::{Patience, STEADY},
};

const COLLECTED_BYTES: usize = 256 * MIB as usize;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Output(Output),
    /// The last event.
    Exit(Exit),
}

/// How a process ended, and all that it wrote.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub exit: Exit,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// A process being followed: a stream of [`Event`]s that ends with the exit or a fault.
pub struct Execution {
    process: Process,
    handle: ProcessHandle,
    events: Items<Event>,
}

impl Execution {
    pub(crate) async fn follow(
        client: &Client,
        sandbox: &str,
        mut events: Items<ProcessEvent>,
        offset: Option<u64>,
    ) -> Result<Self> {
        let first = events.try_next().await?.and_then(|message| message.event);
        let Some(process_event::Event::Started(process)) = first else {
            return Err(Reason::Internal.because("the events did not begin with the process"));
        };
        let mut handle = client.process(sandbox, &process.id);
        // That id named the start. Each signal is a change of its own.
        handle.client.fixed_request_id = None;
        let follower = Follower {
            handle: handle.clone(),
            events,
            offset,
            attached: Instant::now(),
            patience: Patience::new(),
        };
        let events = stream::try_unfold(Some(follower), |follower| async {
            let Some(mut follower) = follower else { return Ok(None) };
            let event = follower.next().await?;
            let rest = matches!(event, Event::Output(_)).then_some(follower);
            Ok(Some((event, rest)))
        });
        Ok(Self { process, handle, events: events.boxed() })
    }

    /// The process as it was when the stream began.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// For resizing, signalling and killing it.
    pub fn handle(&self) -> ProcessHandle {
        self.handle.clone()
    }

    /// Its input, if its command has `stdin` or a terminal. Take it once, and read events while
    /// writing to it: a process whose output is not read may stop reading too.
    pub fn input(&self) -> Input {
        self.handle.input(self.process.input_bytes)
    }

    /// Waits for the exit, and collects up to 256 MiB of output on the way.
    pub async fn outcome(mut self) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        while let Some(event) = self.try_next().await? {
            match event {
                Event::Exit(exit) => {
                    outcome.exit = exit;
                    return Ok(outcome);
                }
                Event::Output(piece) => match piece.stream() {
                    output::Stream::Stderr => outcome.stderr.extend_from_slice(&piece.data),
                    _ => outcome.stdout.extend_from_slice(&piece.data),
                },
            }
            if outcome.stdout.len() + outcome.stderr.len() > COLLECTED_BYTES {
                let message = "there is too much output to collect: read the events instead";
                return Err(Reason::LimitExceeded.because(message));
            }
        }
        Err(Reason::ProcessNotReady.because("the last event has been read already"))
    }
}

impl Stream for Execution {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.events.poll_next_unpin(cx)
    }
}

impl std::fmt::Debug for Execution {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Execution").field("process", &self.process).finish_non_exhaustive()
    }
}

struct Follower {
    handle: ProcessHandle,
    events: Items<ProcessEvent>,
    /// The next byte to give out, once that is known.
    offset: Option<u64>,
    attached: Instant,
    patience: Patience,
}

impl Follower {
    async fn next(&mut self) -> Result<Event> {
        loop {
            let fault = match self.events.next().await {
                Some(Ok(message)) => match message.event {
                    Some(process_event::Event::Exit(exit)) => return Ok(Event::Exit(exit)),
                    Some(process_event::Event::Output(output)) => match self.unseen(output)? {
                        Some(output) => return Ok(Event::Output(output)),
                        None => continue,
                    },
                    Some(process_event::Event::Started(_)) | None => continue,
                },
                Some(Err(fault)) => fault,
                None => Reason::Unavailable.because("the events ended before the process did"),
            };
            if self.attached.elapsed() > STEADY {
                self.patience = Patience::new();
            }
            self.patience.wait(&self.handle.client, fault).await?;
            self.events = self.handle.events(self.offset).await?;
            self.attached = Instant::now();
        }
    }

    /// The part of `output` that has not been given out yet.
    fn unseen(&mut self, mut output: Output) -> Result<Option<Output>> {
        let next = self.offset.unwrap_or(output.offset);
        let Some(seen) = next.checked_sub(output.offset) else {
            let message = format!("the output from offset {next} to {} is lost", output.offset);
            return Err(Reason::OutputExpired.because(message).with("output_start", output.offset));
        };
        if seen >= output.data.len() as u64 {
            return Ok(None);
        }
        output.data.advance(seen as usize);
        output.offset = next;
        self.offset = Some(next.saturating_add(output.data.len() as u64));
        self.patience = Patience::new();
        Ok(Some(output))
    }
}

#[cfg(test)]
mod tests {
    use berth_api::process::v1::process_event::Event as Wire;

    use super::*;

    async fn outcome(pieces: &[(u64, &'static str)]) -> Result<Outcome> {
        let output = |&(offset, text): &(u64, &'static str)| {
            Wire::Output(Output { offset, data: text.into(), ..Default::default() })
        };
        let mut events = vec![Wire::Started(Process::default())];
        events.extend(pieces.iter().map(output));
        events.push(Wire::Exit(Exit::default()));
        let events = stream::iter(events).map(|event| Ok(ProcessEvent { event: Some(event) }));
        let client = Client::new("127.0.0.1:1", "token")?;
        Execution::follow(&client, "box", events.boxed(), Some(0)).await?.outcome().await
    }

    #[tokio::test]
    async fn repeated_output_is_given_once() {
        let outcome = outcome(&[(0, "abc"), (0, "ab"), (1, "bcde")]).await.unwrap();
        assert_eq!(outcome.stdout, b"abcde");
    }

    #[tokio::test]
    async fn a_gap_is_a_fault() {
        let fault = outcome(&[(0, "abc"), (4, "e")]).await.unwrap_err();
        assert_eq!(fault.reason, Reason::OutputExpired);
    }
}
