//! A stretch of an open file, and what it decompresses to. It needs no path, so a confined thread
//! can read it.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
};

use flate2::bufread::MultiGzDecoder;
use liblzma::{bufread::XzDecoder, stream as xz};

use crate::{Error, Limits, digest::Digest, limits};

const BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone, Copy)]
pub struct Blob<'a> {
    pub file: &'a File,
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
}

impl<'a> Blob<'a> {
    pub fn compression(self) -> Result<Option<Compression>, Error> {
        let mut start = Vec::new();
        self.take(512).read_to_end(&mut start)?;
        Ok(match start[..] {
            // A plain tar starts with a name, which could look like any of the rest.
            _ if start.get(257..262) == Some(b"ustar") => None,
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            // The second is a frame to skip, with which pzstd starts.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Some(Compression::Zstd)
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Compression::Xz),
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => {
                return Err(Error::Corrupt("bzip2 is not supported: use gzip, zstd or xz".into()));
            }
            _ => None,
        })
    }

    /// Checksums are verified only if this is read to its end. Its errors are for
    /// [`Error::from_stream`].
    pub fn decompressed(self, limits: &Limits) -> Result<Box<dyn Read + 'a>, Error> {
        let Some(compression) = self.compression()? else { return Ok(Box::new(self)) };
        let (input, memory) = (self.buffered(), limits.decompressor_bytes);
        let decoder: Box<dyn Read> = match compression {
            Compression::Gzip => Box::new(MultiGzDecoder::new(input)),
            Compression::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(memory.clamp(1 << 10, 1 << 31).ilog2())?;
                Box::new(decoder)
            }
            Compression::Xz => {
                let stream = xz::Stream::new_stream_decoder(memory, xz::CONCATENATED);
                Box::new(XzDecoder::new_stream(input, stream.map_err(io::Error::from)?))
            }
        };
        Ok(Box::new(Decoding { decoder, memory }))
    }

    pub fn verify(self, digest: &Digest) -> Result<(), Error> {
        let mut hasher = digest.hasher();
        io::copy(&mut hasher.tap(self.buffered()), &mut io::sink())?;
        digest.verify(&hasher.finish())
    }

    pub fn json(mut self, limits: &Limits) -> Result<Vec<u8>, Error> {
        limits::check(self.size, limits.json_bytes, "bytes in a JSON document")?;
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn buffered(self) -> BufReader<Self> {
        BufReader::with_capacity(BUFFER_BYTES, self)
    }
}

impl Read for Blob<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size.min(buffer.len() as u64) as usize;
        let length = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += length as u64;
        self.size -= length as u64;
        Ok(length)
    }
}

/// Blames the data for every error that is not the disk's.
struct Decoding<R> {
    decoder: R,
    memory: u64,
}

impl<R: Read> Read for Decoding<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|error| {
            if error.raw_os_error().is_some() || error.kind() == io::ErrorKind::Interrupted {
                return error;
            }
            // zstd gives its errors only as text.
            let too_large = error.to_string().contains("too much memory")
                || error.get_ref().and_then(|e| e.downcast_ref()) == Some(&xz::Error::MemLimit);
            io::Error::other(if too_large {
                Error::Limit(format!("decompressing takes over {} bytes of memory", self.memory))
            } else if error.kind() == io::ErrorKind::UnexpectedEof {
                Error::Corrupt("the compressed data is cut short".into())
            } else {
                Error::Corrupt(format!("the compressed data is damaged: {error}"))
            })
        })
    }
}
