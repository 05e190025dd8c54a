use std::path::Path;

use berth_api::common::v1::MountDriver;
use serde::Deserialize;

use super::{Driver, Invocation, Job};

const SOCKET: &str = "rclone.sock";

pub struct Rclone;

impl Driver for Rclone {
    fn kind(&self) -> MountDriver {
        MountDriver::Rclone
    }

    fn oldest(&self) -> (u32, u32) {
        (1, 69)
    }

    fn invocation(&self, job: &Job) -> Invocation {
        let (cache, seconds, kibibytes) = (&job.cache, job.cache_seconds, job.cache_bytes >> 11);
        Invocation::default()
            .argument("mount")
            .argument(format!(":s3:{}/{}", job.bucket, job.prefix))
            .argument(&job.point)
            .words("--config= --log-level=ERROR --low-level-retries=3 --allow-non-empty")
            .words("--s3-provider=Other --s3-no-check-bucket --s3-list-version=2 --s3-list-url-encode=true")
            .words("--s3-directory-markers --vfs-links --dir-perms=777 --file-perms=777 --umask=0")
            // Or each `stat` would be a request.
            .words("--use-server-modtime")
            .words("--vfs-cache-mode=full --vfs-write-back=100ms --vfs-cache-poll-interval=10s")
            .words(&format!("--dir-cache-time={seconds}s --vfs-cache-max-size={kibibytes}K"))
            .argument(format!("--s3-endpoint={}", job.endpoint))
            .argument(format!("--cache-dir={cache}"))
            .words(&match job.writable {
                true => format!("--rc --rc-no-auth --rc-addr=unix://{cache}/{SOCKET}"),
                false => "--read-only".into(),
            })
    }

    fn writes_back(&self) -> bool {
        true
    }
}

/// The files that a running rclone has yet to upload.
pub struct Queue(reqwest::Client);

#[derive(Deserialize)]
pub struct Queued {
    pub id: u64,
    pub name: String,
    pub tries: u64,
}

impl Queue {
    /// Clears the way for an rclone that is about to start.
    pub fn new(cache: &Path) -> reqwest::Result<Self> {
        let socket = cache.join(SOCKET);
        let _ = std::fs::remove_file(&socket);
        reqwest::Client::builder()
            .unix_socket(socket)
            .tls_built_in_root_certs(false)
            .build()
            .map(Self)
    }

    pub async fn list(&self) -> reqwest::Result<Vec<Queued>> {
        #[derive(Deserialize)]
        struct Answer {
            queue: Vec<Queued>,
        }
        let answer = self.0.post("http://rclone/vfs/queue").send().await?;
        Ok(answer.error_for_status()?.json::<Answer>().await?.queue)
    }

    /// Ends the wait before its next try, which grows to five minutes.
    pub async fn hurry(&self, file: &Queued) {
        let url = format!("http://rclone/vfs/queue-set-expiry?id={}&expiry=0", file.id);
        // It fails if the file has left the queue.
        let _ = self.0.post(url).send().await;
    }
}
