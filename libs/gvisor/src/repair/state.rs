//! Walks the graphs of objects in an uncompressed state file, as gVisor's `pkg/state/wire` writes
//! them. The sandbox wrote the file, so every step takes a byte of it, and what is kept is bounded.

use std::io::{self, BufRead, Read};

const MAGIC: &[u8; 8] = b"gVisorSF";
const SIGNATURE_BYTES: u64 = 32;
/// Added to a count of objects.
const GRAPH: u64 = 1 << 63;
const DEEPEST: usize = 100;
const MOST_TYPES: usize = 4096;
const MOST_FIELDS: u64 = 256;
const LONGEST_NAME: u64 = 256;
/// Of the objects that are wanted, in all. It is enough for 200,000 entries of epolls.
const MOST_VALUES: usize = 2_000_000;

/// The kinds of value, by the numbers that they have in the file.
mod kind {
    pub const BOOL: u64 = 0;
    pub const UINT: u64 = 2;
    pub const FLOAT64: u64 = 4;
    pub const NIL: u64 = 5;
    pub const REF: u64 = 6;
    pub const STRING: u64 = 7;
    pub const SLICE: u64 = 8;
    pub const ARRAY: u64 = 9;
    pub const MAP: u64 = 10;
    pub const STRUCT: u64 = 11;
    pub const NO_FIELDS: u64 = 12;
    pub const FIELDS: u64 = 13;
    pub const INTERFACE: u64 = 14;
    pub const COMPLEX64: u64 = 15;
    pub const COMPLEX128: u64 = 16;
    pub const TYPE: u64 = 17;
}

pub struct Object {
    pub id: u64,
    /// Empty unless it is a struct that was wanted.
    pub type_name: String,
    /// If it was wanted: a struct's fields by name, or a map's values.
    pub parts: Vec<(String, Value)>,
}

pub enum Value {
    /// Unsigned, as the place of each of its bytes in the file.
    Number(Vec<u64>),
    /// The id of another object.
    Ref(u64),
    Other,
}

pub struct State<R> {
    file: R,
    place: u64,
    /// What is left of the current frame. Each of the writer's writes is one, after its length.
    framed: u32,
    /// Those of the last number.
    places: Vec<u64>,
    /// The current graph's types, each with its fields. The first has the number 1.
    types: Vec<(String, Vec<String>)>,
    values: usize,
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the state file has an unknown format")
}

impl<R: BufRead> State<R> {
    pub fn open(mut file: R) -> io::Result<Self> {
        let (mut magic, mut length) = ([0; 8], [0; 8]);
        file.read_exact(&mut magic)?;
        file.read_exact(&mut length)?;
        if magic != *MAGIC {
            return Err(malformed());
        }
        let metadata = u64::from_be_bytes(length).saturating_add(SIGNATURE_BYTES);
        let place = 16 + io::copy(&mut file.by_ref().take(metadata), &mut io::sink())?;
        Ok(Self { file, place, framed: 0, places: Vec::new(), types: Vec::new(), values: 0 })
    }

    /// Returns how many objects it has.
    pub fn begin_graph(&mut self) -> io::Result<u64> {
        self.types.clear();
        self.number()?.checked_sub(GRAPH).ok_or_else(malformed)
    }

    /// Reads the next object. `wanted` gets its id and, for a struct, its type's name.
    pub fn object(&mut self, wanted: impl Fn(u64, &str) -> bool) -> io::Result<Object> {
        while self.number()? == kind::TYPE {
            let (name, count) = (self.name()?, self.count(MOST_FIELDS)?);
            if self.types.len() == MOST_TYPES {
                return Err(malformed());
            }
            let fields = (0..count).map(|_| self.name()).collect::<io::Result<_>>()?;
            self.types.push((name, fields));
        }
        let mut object = Object { id: self.number()?, type_name: String::new(), parts: Vec::new() };
        match self.number()? {
            kind::STRUCT => {
                let number = self.number()?.wrapping_sub(1) as usize;
                let found = self.types.get(number).filter(|(name, _)| wanted(object.id, name));
                match (found.cloned(), self.number()?) {
                    (Some((name, fields)), kind::FIELDS) => {
                        if self.number()? != fields.len() as u64 {
                            return Err(malformed());
                        }
                        object.type_name = name;
                        for field in fields {
                            let kind = self.number()?;
                            object.parts.push((field, self.value(kind)?));
                        }
                    }
                    (_, kind) => self.skip(kind, DEEPEST)?,
                }
            }
            kind::MAP if wanted(object.id, "") => self.map(DEEPEST, |this, kind| {
                object.parts.push((String::new(), this.value(kind)?));
                Ok(())
            })?,
            kind => self.skip(kind, DEEPEST)?,
        }
        Ok(object)
    }

    fn value(&mut self, kind: u64) -> io::Result<Value> {
        self.values += 1;
        if self.values > MOST_VALUES {
            return Err(io::Error::other("the state file has too many values to look at"));
        }
        match kind {
            kind::UINT => self.number().map(|_| Value::Number(self.places.clone())),
            kind::REF => self.reference(DEEPEST).map(Value::Ref),
            _ => self.skip(kind, DEEPEST).map(|()| Value::Other),
        }
    }

    fn skip(&mut self, kind: u64, depth: usize) -> io::Result<()> {
        let depth = depth.checked_sub(1).ok_or_else(malformed)?;
        match kind {
            kind::NIL | kind::NO_FIELDS => Ok(()),
            kind::BOOL..=kind::FLOAT64 => self.number().map(drop),
            kind::COMPLEX64 | kind::COMPLEX128 => {
                self.number().and_then(|_| self.number()).map(drop)
            }
            kind::STRING => self.number().and_then(|length| self.skip_bytes(length)),
            kind::REF => self.reference(depth).map(drop),
            kind::SLICE => {
                let _length_and_capacity = (self.number()?, self.number()?);
                self.reference(depth).map(drop)
            }
            kind::STRUCT => self.number().and_then(|_| self.skip_any(depth)),
            kind::FIELDS => (0..self.number()?).try_for_each(|_| self.skip_any(depth)),
            kind::INTERFACE => self.skip_type(depth).and_then(|()| self.skip_any(depth)),
            kind::MAP => self.map(depth, |this, kind| this.skip(kind, depth)),
            kind::ARRAY => match self.number()? {
                0 => Ok(()),
                // Only the first element says its kind.
                count => match self.number()? {
                    kind::NIL | kind::NO_FIELDS => Ok(()),
                    kind => (0..count).try_for_each(|_| self.skip(kind, depth)),
                },
            },
            _ => Err(malformed()),
        }
    }

    fn skip_any(&mut self, depth: usize) -> io::Result<()> {
        self.number().and_then(|kind| self.skip(kind, depth))
    }

    /// Skips the keys, and has `value` read each value. Only the first pair says its kinds.
    fn map(
        &mut self,
        depth: usize,
        mut value: impl FnMut(&mut Self, u64) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut keys, mut values) = (None, None);
        for _ in 0..self.number()? {
            let start = self.place;
            let kind = *keys.insert(keys.map_or_else(|| self.number(), Ok)?);
            self.skip(kind, depth)?;
            let kind = *values.insert(values.map_or_else(|| self.number(), Ok)?);
            value(self, kind)?;
            if self.place == start {
                return Err(malformed());
            }
        }
        Ok(())
    }

    /// An object's id, and then a path into it, whose steps are indexes or, if odd, names.
    fn reference(&mut self, depth: usize) -> io::Result<u64> {
        let (object, steps) = (self.number()?, self.number()?);
        for _ in 0..steps {
            let step = self.number()?;
            self.skip_bytes(if step % 2 == 1 { step / 2 + 1 } else { 0 })?;
        }
        if steps > 0 {
            self.skip_type(depth)?;
        }
        Ok(object)
    }

    fn skip_type(&mut self, depth: usize) -> io::Result<()> {
        let depth = depth.checked_sub(1).ok_or_else(malformed)?;
        // What follows for a name, a pointer, an array, a slice, a map and nothing.
        const PARTS: [(usize, usize); 6] = [(1, 0), (0, 1), (1, 1), (0, 1), (0, 2), (0, 0)];
        let &(numbers, types) = PARTS.get(self.number()? as usize).ok_or_else(malformed)?;
        (0..numbers).try_for_each(|_| self.number().map(drop))?;
        (0..types).try_for_each(|_| self.skip_type(depth))
    }

    fn name(&mut self) -> io::Result<String> {
        (0..self.count(LONGEST_NAME)?).map(|_| self.byte().map(char::from)).collect()
    }

    fn count(&mut self, limit: u64) -> io::Result<u64> {
        Some(self.number()?).filter(|&count| count < limit).ok_or_else(malformed)
    }

    /// Seven bits in each byte, lowest first.
    fn number(&mut self) -> io::Result<u64> {
        self.places.clear();
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            self.places.push(self.place - 1);
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(malformed())
    }

    fn skip_bytes(&mut self, count: u64) -> io::Result<()> {
        (0..count).try_for_each(|_| self.byte().map(drop))
    }

    fn byte(&mut self) -> io::Result<u8> {
        while self.framed == 0 {
            self.framed = u32::from_be_bytes(self.take()?);
        }
        self.framed -= 1;
        self.take().map(|[byte]| byte)
    }

    fn take<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes)?;
        self.place += N as u64;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A graph of one object, with each byte in a frame of its own.
    fn read(object: &[u8]) -> io::Result<Object> {
        let graph = [0x81, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 1];
        let frames = graph.iter().chain(object).flat_map(|&byte| [0, 0, 0, 1, byte]);
        let file: Vec<_> = MAGIC.iter().copied().chain([0; 40]).chain(frames).collect();
        let mut state = State::open(file.as_slice())?;
        assert_eq!(state.begin_graph()?, 1);
        state.object(|_, _| true)
    }

    #[test]
    fn a_number_is_found_across_frames() {
        let types = [17, 1, b'T', 2, 1, b'a', 1, b'b'];
        let object = read(&[&types[..], &[2, 9, 11, 1, 13, 2, 5, 2, 0x81, 0x01]].concat()).unwrap();
        assert_eq!((object.id, object.type_name.as_str()), (9, "T"));
        let [_, (name, Value::Number(places))] = &object.parts[..] else { panic!("no number") };
        assert_eq!((name.as_str(), &places[..]), ("b", &[182, 187][..]));
    }

    #[test]
    fn endless_nesting_and_endless_nothing_are_refused() {
        let nested = [&[2, 1][..], &[11, 0].repeat(100_000)].concat();
        let empty_pairs = [2, 1, 10, 0xff, 0xff, 0xff, 0xff, 0x7f, 5, 5];
        for object in [&nested[..], &empty_pairs] {
            assert_eq!(read(object).err().unwrap().kind(), io::ErrorKind::InvalidData);
        }
    }
}
