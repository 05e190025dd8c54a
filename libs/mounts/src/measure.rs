//! Timing a station that has just started: listing, small files and large files, each with a third
//! of the budget.

use std::{
    io::{self, Read},
    os::fd::OwnedFd,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::{Fault, mount::v1::Trial};
use rustix::fs::{AtFlags, Dir, statat};
use tokio::{sync::watch, task::spawn_blocking, time::timeout};

use crate::{
    Station, Terms,
    station::{blocking, failed, open_in},
};

const PHASES: u32 = 3;

pub struct Workload {
    pub time: Duration,
    pub requests: u64,
    pub directories: Vec<String>,
    pub small_files: Vec<String>,
    pub large_files: Vec<String>,
}

/// Does one path's work, and counts it as it goes. It stops when counting fails.
type Step = fn(&OwnedFd, &str, &mut dyn FnMut(u64) -> io::Result<()>) -> io::Result<()>;

impl Station {
    pub async fn measure(&self, terms: Terms, work: Workload) -> Result<Trial, Fault> {
        let station = self.clone();
        let mount = Arc::new(blocking(move || station.mount()).await.map_err(failed)?);
        let phases: [(Step, _); PHASES as usize] = [
            (list, work.directories),
            (read_file, work.small_files),
            (read_bytes, work.large_files),
        ];
        let mut rates = Vec::new();
        for (number, (step, paths)) in (1..).zip(phases) {
            let mut terms = terms.clone();
            terms.most_requests = Some(work.requests * number / u64::from(PHASES));
            self.serve(terms).await?;
            rates.push(rate(mount.clone(), step, paths, work.time / PHASES).await);
        }
        Ok(Trial {
            entries_per_second: rates[0],
            small_files_per_second: rates[1],
            large_bytes_per_second: rates[2],
            requests: self.report().await?.requests,
            ..Trial::default()
        })
    }
}

/// What was counted in a second, until the paths, the time or the requests ran out.
async fn rate(mount: Arc<OwnedFd>, step: Step, paths: Vec<String>, time: Duration) -> Option<f64> {
    let (start, (latest, watched)) = (Instant::now(), watch::channel(None));
    let work = spawn_blocking(move || {
        let mut total = 0;
        let mut count = |more| {
            total += more;
            latest
                .send(Some(total as f64 / start.elapsed().as_secs_f64()))
                .map_err(io::Error::other)
        };
        paths.iter().try_for_each(|path| step(&mount, path, &mut count))
    });
    let _ = timeout(time, work).await;
    *watched.borrow()
}

fn list(
    mount: &OwnedFd,
    path: &str,
    count: &mut dyn FnMut(u64) -> io::Result<()>,
) -> io::Result<()> {
    let directory = open_in(mount, path)?;
    for entry in Dir::read_from(&directory)? {
        let entry = entry?;
        if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
            statat(&directory, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW)?;
            count(1)?;
        }
    }
    Ok(())
}

fn read_file(
    mount: &OwnedFd,
    path: &str,
    count: &mut dyn FnMut(u64) -> io::Result<()>,
) -> io::Result<()> {
    io::copy(&mut open_in(mount, path)?.take(1 << 20), &mut io::sink())?;
    count(1)
}

fn read_bytes(
    mount: &OwnedFd,
    path: &str,
    count: &mut dyn FnMut(u64) -> io::Result<()>,
) -> io::Result<()> {
    let (mut file, mut buffer) = (open_in(mount, path)?, vec![0; 1 << 20]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(()),
            length => count(length as u64)?,
        }
    }
}
