//! Either end of a scripted conversation.

use std::io::ErrorKind;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub trait Talk: AsyncRead + AsyncWrite + Unpin + Sized {
    async fn say(&mut self, text: impl AsRef<[u8]>) {
        self.write_all(text.as_ref()).await.unwrap();
        self.flush().await.unwrap();
    }

    async fn hear(&mut self, text: impl AsRef<[u8]>) {
        for (at, expected) in text.as_ref().iter().enumerate() {
            let heard = self.read_u8().await.map_err(|error| error.kind());
            assert_eq!(heard, Ok(*expected), "byte {at} of {}", text.as_ref().escape_ascii());
        }
    }

    async fn through(&mut self, ending: &str) -> String {
        let mut text = Vec::new();
        while !text.ends_with(ending.as_bytes()) {
            let byte = self.read_u8().await;
            text.push(byte.unwrap_or_else(|error| panic!("{error} after {}", text.escape_ascii())));
        }
        String::from_utf8(text).unwrap()
    }

    async fn head(&mut self) -> String {
        self.through("\r\n\r\n").await
    }

    /// Reads chunks until they have `length` bytes, or until the last.
    async fn chunks(&mut self, length: usize) -> Vec<u8> {
        let mut data = Vec::new();
        while data.len() < length {
            let size = usize::from_str_radix(self.through("\r\n").await.trim(), 16).unwrap();
            let mut chunk = vec![0; size];
            self.read_exact(&mut chunk).await.unwrap();
            self.hear("\r\n").await;
            if size == 0 {
                break;
            }
            data.extend(chunk);
        }
        data
    }

    /// Sends `request`, and reads to the end.
    async fn ask(mut self, request: &str) -> String {
        self.say(request).await;
        let mut answer = String::new();
        self.read_to_string(&mut answer).await.unwrap();
        answer
    }

    async fn is_reset(&mut self) -> bool {
        let rest = tokio::io::copy(self, &mut tokio::io::sink()).await;
        rest.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset)
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> Talk for T {}

pub fn get(host: &str, path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n")
}

pub fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

#[track_caller]
pub fn assert_refused(answer: &str, status: u16, why: &str) {
    let ours =
        answer.starts_with(&format!("HTTP/1.1 {status} ")) && answer.contains("x-berth-egress");
    assert!(ours && answer.contains(why), "{answer}");
}

/// Bytes that do not repeat with any power of two.
pub fn noise(length: usize) -> Vec<u8> {
    let mut data = Vec::from_iter(0..251).repeat(length / 251 + 1);
    data.truncate(length);
    data
}
