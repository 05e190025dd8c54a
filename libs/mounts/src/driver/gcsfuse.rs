use berth_api::common::v1::MountDriver;

use super::{Driver, Invocation, Job};

pub struct Gcsfuse;

impl Driver for Gcsfuse {
    fn kind(&self) -> MountDriver {
        MountDriver::Gcsfuse
    }

    fn oldest(&self) -> (u32, u32) {
        (3, 0)
    }

    fn invocation(&self, job: &Job) -> Invocation {
        let (seconds, megabytes) = (job.cache_seconds, job.cache_bytes >> 21);
        Invocation::default()
            .words("--foreground --log-severity=error --log-format=text --implicit-dirs")
            // Or it would ask the cloud's metadata service what machine this is.
            .words("--disable-autoconfig --anonymous-access --enable-hns=false")
            // A streamed file cannot be read back or rewritten until it is closed.
            .words("--enable-streaming-writes=false --rename-dir-limit=10000")
            .words("--max-retry-attempts=4 --max-retry-sleep=2s --dir-mode=777 --file-mode=777")
            .words(&format!(
                "--metadata-cache-ttl-secs={seconds} --metadata-cache-negative-ttl-secs=0"
            ))
            .words(&format!("--stat-cache-max-size-mb=256 --file-cache-max-size-mb={megabytes}"))
            .argument(format!("--cache-dir={}", job.cache))
            .argument(format!("--temp-dir={}", job.cache))
            .argument(format!("--custom-endpoint={}/storage/v1/", job.endpoint))
            .argument(format!("--only-dir={}", job.prefix))
            .words(if job.writable { "" } else { "-o ro" })
            .argument(&job.bucket)
            .argument(&job.point)
    }
}
