//! Exec and copies through the SDK's sync and async forms. The baseline is the Rust client, in this
//! process, on the same sandbox.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_client::{Sandbox, Source};

use super::Script;
use crate::{
    dependencies::hash,
    files::{check_size, write_noise},
    report::{Row, Target, Unit},
    rig::Rig,
    sample::{Samples, sized, timed},
};

const SCRIPT: &str = include_str!("sdk.py");
const FORMS: [&str; 2] = ["sync", "async"];
const REMOTE: &str = "/workspace/data";

pub fn check() -> Result<()> {
    super::check("berth", "Berth's SDK")
}

pub async fn exec(rig: &Rig) -> Result<Vec<Row>> {
    let (sandbox, mut rows) = (rig.sandbox().await?, Vec::new());
    for form in FORMS {
        let script = Script::start(rig, SCRIPT, &[form, &sandbox.name])?;
        rig.rest().await?;
        let python = async || script.time(&["exec", "true"]).await;
        let rust = async || Ok(timed(rig.exec(&sandbox, &["true"])).await?.0);
        let mut samples = Samples::default();
        samples.take(sized(200, 20), python, rust).await?;
        let work = format!("Exec true from {form} Python");
        rows.push(Row::time(&work, &samples, Some(Target::RatioAtMost(1.3)))?);
    }
    Ok(rows)
}

/// Memory is flat if it peaks little higher than after as many copies of a sixteenth of the bytes.
pub async fn copy(rig: &Rig) -> Result<Vec<Row>> {
    let (mib, rounds) = sized((1024, 3), (64, 1));
    let (sandbox, mut rows) = (rig.sandbox().await?, Vec::new());
    for form in FORMS {
        let script = Script::start(rig, SCRIPT, &[form, &sandbox.name])?;
        let ends = Ends::new(rig, &sandbox, mib / 16)?;
        for _ in 0..=rounds {
            ends.by_python(&script).await?;
        }
        let small = script.peak_mib()?;

        let ends = Ends::new(rig, &sandbox, mib)?;
        let (python, rust) =
            (async || ends.by_python(&script).await, async || ends.by_rust().await);
        let times = Samples::take_several(rounds, python, rust).await?;
        for (way, samples) in ["in", "out"].into_iter().zip(times) {
            let work = format!("Copy {mib} MiB {way} from {form} Python");
            rows.push(Row::time(&work, &samples, Some(Target::SpeedAtLeast(0.5)))?);
        }
        let peaks = Samples { berth: vec![script.peak_mib()?], baseline: vec![small] };
        let work = format!("Its peak memory, against that for {} MiB", mib / 16);
        rows.push(Row::new(&work, Unit::Mebibytes, &peaks, Some(Target::RatioAtMost(1.25)))?);
    }
    Ok(rows)
}

/// Sources are in the page cache, and every target is new.
struct Ends<'a> {
    rig: &'a Rig,
    sandbox: &'a Sandbox,
    local: PathBuf,
    mib: u64,
    digest: blake3::Hash,
}

impl<'a> Ends<'a> {
    fn new(rig: &'a Rig, sandbox: &'a Sandbox, mib: u64) -> Result<Self> {
        let local = rig.directory.path().join("data");
        write_noise(&local, mib)?;
        Ok(Self { rig, sandbox, digest: hash(&local)?, local, mib })
    }

    async fn by_python(&self, script: &Script) -> Result<[Duration; 2]> {
        let local = self.local.to_str().context("the directory's name is not UTF-8")?;
        let inward = async { script.time(&["upload", local, REMOTE]).await };
        self.round_trip(inward, async { script.time(&["download", REMOTE, local]).await }).await
    }

    async fn by_rust(&self) -> Result<[Duration; 2]> {
        let files = self.rig.client.files(&self.sandbox.name);
        let inward =
            async { Ok(timed(files.write(REMOTE, Source::file(&self.local), None)).await?.0) };
        let outward =
            async { Ok(timed(files.download_file(REMOTE, &self.local, 0o644, drop)).await?.0) };
        self.round_trip(inward, outward).await
    }

    async fn round_trip(
        &self,
        inward: impl Future<Output = Result<Duration>>,
        outward: impl Future<Output = Result<Duration>>,
    ) -> Result<[Duration; 2]> {
        self.rig.exec(self.sandbox, &["rm", "-f", REMOTE]).await?;
        self.rig.flush()?;
        let inward = inward.await?;
        check_size(&self.rig.tree("volumes", &self.sandbox.volume_uid).join("data"), self.mib)?;
        fs::remove_file(&self.local)?;
        self.rig.flush()?;
        let outward = outward.await?;
        ensure!(hash(&self.local)? == self.digest, "the file came back wrong");
        Ok([inward, outward])
    }
}
