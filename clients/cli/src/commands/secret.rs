use std::io::{Read, Write};

use anyhow::{Result, bail, ensure};
use berth_api::{Fault, name::id_of};
use clap::Subcommand;

use super::labels::{Filter, NewLabels};
use crate::{
    context::Context,
    stdio::{self, RawMode, SECRET_BYTES, STDERR, STDIN},
};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Subcommand)]
pub enum Command {
    /// Makes or rotates a secret; the value comes from standard input, and can never be read back
    Set {
        name: String,
        #[command(flatten)]
        labels: NewLabels,
    },
    /// Shows a secret, without its value
    Get { name: String },
    /// Lists secrets
    List(Filter),
    /// Revokes a secret, within a second
    #[command(visible_alias = "revoke")]
    Delete { name: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (client, out) = (context.client()?, context.out);
        match self {
            Self::Set { name, labels } => {
                let secret = client.set_secret_with(&name, read_value()?, labels.into()).await?;
                let line =
                    format!("set secret {}, version {}", id_of(&secret.name), secret.version);
                out.reply("policy.v1.Secret", &secret, [line])
            }
            Self::Get { name } => out.show(&client.get_secret(&name).await?),
            Self::List(filter) => out.list(client.list_secrets(filter.into())).await,
            Self::Delete { name } => {
                client.delete_secret(&name).await?;
                out.done("revoked secret", &name)
            }
        }
    }
}

fn read_value() -> Result<Vec<u8>> {
    // Raw, since a terminal's own line editing cuts a long line short and says nothing.
    let value = match RawMode::enter()? {
        Some(_raw) => {
            let _ = { STDERR }.write_all(b"value: ");
            let line = typed_line(STDIN);
            let _ = { STDERR }.write_all(b"\r\n");
            line?
        }
        None => {
            without_wrapping(stdio::read_at_most(STDIN, SECRET_BYTES + BYTE_ORDER_MARK.len() + 3)?)
        }
    };
    let problem = format!("must hold a secret of 1 to {SECRET_BYTES} bytes");
    ensure!((1..=SECRET_BYTES).contains(&value.len()), Fault::invalid("standard input", problem));
    Ok(value)
}

/// Drops what an editor or `echo` puts around a value.
fn without_wrapping(mut value: Vec<u8>) -> Vec<u8> {
    if value.starts_with(BYTE_ORDER_MARK) {
        value.drain(..BYTE_ORDER_MARK.len());
    }
    if value.pop_if(|last| *last == b'\n').is_some() {
        value.pop_if(|last| *last == b'\r');
    }
    value
}

/// Reads keys up to Enter or Ctrl-D. Backspace, Ctrl-U and Ctrl-C do as usual.
fn typed_line(mut keys: impl Read) -> Result<Vec<u8>> {
    let (mut line, mut buffer) = (Vec::new(), [0; 4096]);
    loop {
        let length = keys.read(&mut buffer)?;
        ensure!(length > 0, "the terminal closed");
        for (at, &key) in buffer[..length].iter().enumerate() {
            match key {
                b'\r' | b'\n' | 0x04 => {
                    let rest = buffer[at + 1..length].trim_ascii();
                    let problem = "a value of several lines must come from a file or a pipe";
                    ensure!(rest.is_empty(), Fault::invalid("standard input", problem));
                    return Ok(line);
                }
                0x03 => bail!("interrupted"),
                0x08 | 0x7f => while line.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {},
                0x15 => line.clear(),
                key => line.push(key),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_and_one_line_end_are_dropped_and_nothing_else() {
        assert_eq!(without_wrapping("\u{feff}a\r\n".into()), b"a");
        for (given, kept) in [("a\n", "a"), ("a\r\n", "a"), ("a\n\n", "a\n"), (" a\r", " a\r")] {
            assert_eq!(without_wrapping(given.into()), kept.as_bytes());
        }
    }

    #[test]
    fn a_typed_value_can_be_mended_and_is_never_cut_short() {
        assert_eq!(typed_line("no\x15aé\x7fb\r\n".as_bytes()).unwrap(), b"ab");
        for refused in ["one\rtwo\r", "half\x03\r", "half"] {
            assert!(typed_line(refused.as_bytes()).is_err(), "{refused:?}");
        }
    }
}
