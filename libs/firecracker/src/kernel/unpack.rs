//! Undoing the compression of a kernel and of its modules. Their first bytes say which it is.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

const ELF: &[u8] = b"\x7fELF";
const LZ4: &[u8] = b"\x02\x21\x4c\x18";
const LZ4_BLOCK_BYTES: usize = 8 << 20;
const LARGEST: u64 = 1 << 30;

/// The ELF file in a bzImage, which the x86 boot protocol locates.
pub fn kernel(image: &[u8]) -> Result<Vec<u8>> {
    if image.starts_with(ELF) {
        return Ok(image.into());
    }
    ensure!(
        image.get(0x202..0x206) == Some(b"HdrS"),
        "it is neither an x86 bzImage nor an ELF file"
    );
    let payload = || {
        let start = (usize::from(image[0x1f1]) + 1) * 512 + number(image.get(0x248..)?)?;
        image.get(start..start + number(image.get(0x24c..)?)?)
    };
    elf(payload().context("it is cut short")?)
}

/// A kernel's length follows its stream, so each reader stops at the end of the first.
pub fn elf(packed: &[u8]) -> Result<Vec<u8>> {
    let reader: Box<dyn Read> = match packed {
        _ if packed.starts_with(ELF) => Box::new(packed),
        _ if packed.starts_with(LZ4) => Box::new(std::io::Cursor::new(lz4(&packed[LZ4.len()..])?)),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::GzDecoder::new(packed)),
        [0xfd, b'7', b'z', ..] => Box::new(liblzma::bufread::XzDecoder::new(packed)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Box::new(zstd::Decoder::with_buffer(packed)?.single_frame())
        }
        _ => bail!("it is compressed with none of gzip, xz, zstd and lz4"),
    };
    let mut bytes = Vec::new();
    reader.take(LARGEST + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.starts_with(ELF) && bytes.len() as u64 <= LARGEST,
        "it holds no ELF file of up to 1 GiB"
    );
    Ok(bytes)
}

/// The legacy format: blocks, each behind its length.
fn lz4(mut rest: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while rest.len() > 4 && bytes.len() as u64 <= LARGEST {
        let block = number(rest).and_then(|length| rest[4..].split_at_checked(length));
        let block = block.context("it is cut short")?;
        bytes.extend(lz4_flex::decompress(block.0, LZ4_BLOCK_BYTES)?);
        rest = block.1;
    }
    Ok(bytes)
}

fn number(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize)
}
