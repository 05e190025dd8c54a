use futures::FutureExt;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use tempfile::TempDir;

use super::*;

const LIMITS: Limits = Limits { memory: 16, segment: 64, kept: 200, total: 10_000 };
const LONGEST_WRITE: usize = 40;

fn spool(total: u64) -> (Spool, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::new(File::open(&directory).unwrap(), Limits { total, ..LIMITS });
    (Spool(Arc::new(Mutex::new(store))), directory)
}

/// Appends as a process's pump does. False if the writer is held back.
fn write(log: &Log, stream: Stream, data: &[u8]) -> bool {
    log.room().now_or_never().map(|()| log.append(stream, data)).is_some()
}

fn fill(log: &Log, bytes: usize) -> bool {
    (0..bytes / 20).all(|_| write(log, Stream::Stdout, &[0; 20]))
}

#[test]
fn a_stalled_reader_holds_the_writer_back_only_while_it_is_the_fastest() {
    let (spool, _directory) = spool(LIMITS.total);
    let log = spool.new_log();
    let mut stalled = log.attach(None).unwrap();
    assert!(!fill(&log, 1000));
    assert!(log.range().start == 0 && log.range().end >= LIMITS.kept);

    let fast = log.attach(Some(log.range().end)).unwrap();
    assert!(fill(&log, 100));
    drop(fast);
    assert!(fill(&log, 1000), "a reader that has fallen off holds nothing back");
    let fault = stalled.next().now_or_never().unwrap().unwrap_err();
    assert_eq!(fault, expired(log.range().start));
}

#[test]
fn a_short_spool_takes_from_ended_processes_first_and_oldest_first() {
    let (spool, _directory) = spool(500);
    let [running, old, recent, newest] = [(); 4].map(|()| spool.new_log());
    for log in [&running, &old, &recent] {
        fill(log, 160);
    }
    old.close();
    recent.close();
    fill(&newest, 120);
    let starts = [running, old, recent, newest].map(|log| log.range().start > 0);
    assert_eq!(starts, [false, true, false, false]);
}

#[derive(Clone, Debug)]
enum Step {
    Write(Stream, Vec<u8>),
    Attach,
    Read(usize),
    Detach,
    Close,
}

fn step() -> impl Strategy<Value = Step> {
    let stream = prop_oneof![Just(Stream::Stdout), Just(Stream::Stderr)];
    let data = vec(any::<u8>(), 1..=LONGEST_WRITE);
    prop_oneof![
        100 => (stream, data).prop_map(|(stream, data)| Step::Write(stream, data)),
        6 => Just(Step::Attach),
        80 => (0..3_usize).prop_map(Step::Read),
        5 => Just(Step::Detach),
        1 => Just(Step::Close),
    ]
}

/// A log, beside all that was ever written to it.
struct Model {
    log: Arc<Log>,
    written: Vec<(Stream, u8)>,
    readers: Vec<Reader>,
    closed: bool,
}

impl Model {
    /// The offset of the fastest reader that has not fallen off.
    fn fastest(&self) -> Option<u64> {
        self.readers
            .iter()
            .map(|reader| reader.offset)
            .max()
            .filter(|&offset| offset >= self.log.range().start)
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::Write(..) if self.closed => {}
            Step::Write(stream, data) if write(&self.log, stream, &data) => {
                self.written.extend(data.iter().map(|&byte| (stream, byte)));
            }
            Step::Write(..) => assert!(self.fastest().unwrap() < self.log.range().end),
            Step::Attach => self.readers.push(self.log.attach(None).unwrap()),
            Step::Read(index) if index < self.readers.len() => self.read(index),
            Step::Read(_) => {}
            Step::Detach => drop(self.readers.pop()),
            Step::Close => {
                self.log.close();
                self.closed = true;
            }
        }
    }

    fn read(&mut self, index: usize) {
        let (kept, offset) = (self.log.range(), self.readers[index].offset);
        match self.readers[index].next().now_or_never() {
            None => assert!(offset == kept.end && !self.closed),
            Some(Ok(None)) => assert!(offset == kept.end && self.closed),
            Some(Err(fault)) => assert!(offset < kept.start && fault == expired(kept.start)),
            Some(Ok(Some(output))) => {
                let read: Vec<_> =
                    output.data.iter().map(|&byte| (output.stream(), byte)).collect();
                assert!(output.offset == offset && !read.is_empty());
                assert_eq!(read, self.written[offset as usize..][..read.len()]);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn readers_get_what_was_written_and_the_limits_hold(
        total in prop_oneof![Just(0), 50..600_u64, Just(LIMITS.total)],
        steps in vec((0..3_usize, step()), 0..400),
    ) {
        let (spool, _directory) = spool(total);
        let mut models = [(); 3].map(|()| {
            Model { log: spool.new_log(), written: vec![], readers: vec![], closed: false }
        });
        for (index, step) in steps {
            let owed = models.each_ref().map(Model::fastest);
            let detached = matches!(step, Step::Detach).then_some(index);
            models[index].apply(step);

            for (index, Model { log, written, .. }) in models.iter().enumerate() {
                let kept = log.range();
                prop_assert_eq!(kept.end, written.len() as u64);
                if let Some(owed) = owed[index].filter(|_| detached != Some(index)) {
                    prop_assert!(kept.start <= owed);
                }
                if total == LIMITS.total {
                    prop_assert!(kept.end - kept.start >= kept.end.min(LIMITS.kept));
                    prop_assert!(kept.end - kept.start < 3 * LIMITS.kept);
                }
                let memory = log.store().log(log.id).memory_bytes();
                prop_assert!(memory < LIMITS.memory + LONGEST_WRITE as u64 + 4);
            }
            prop_assert!(lock(&spool.0).spool_bytes() <= total);
        }
        drop(models);
        prop_assert_eq!(lock(&spool.0).spool_bytes(), 0);
    }
}
