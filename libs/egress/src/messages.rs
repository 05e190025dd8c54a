//! Follows the messages in a stream, so that the end of one is never held back.

pub struct Messages {
    /// The length of what follows a header, once the header is whole.
    length: fn(&[u8]) -> Option<u64>,
    header: Vec<u8>,
    left: u64,
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl Messages {
    pub fn grpc() -> Self {
        Self::of(|header| header.get(1..5).map(number))
    }

    /// A server's frames, which have no masking key.
    pub fn websocket() -> Self {
        Self::of(|header| match header.get(1)? & 0x7f {
            126 => header.get(2..4).map(number),
            127 => header.get(2..10).map(number),
            length => Some(length.into()),
        })
    }

    fn of(length: fn(&[u8]) -> Option<u64>) -> Self {
        Self { length, header: Vec::new(), left: 0 }
    }

    /// Takes the next bytes, and says whether a message ends with them.
    pub fn end_with(&mut self, mut data: &[u8]) -> bool {
        while let [first, rest @ ..] = data {
            if self.left > 0 {
                let taken = self.left.min(data.len() as u64);
                (self.left, data) = (self.left - taken, &data[taken as usize..]);
                continue;
            }
            self.header.push(*first);
            if let Some(length) = (self.length)(&self.header) {
                self.left = length;
                self.header.clear();
            }
            data = rest;
        }
        self.left == 0 && self.header.is_empty()
    }
}
