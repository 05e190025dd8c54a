//! What a guest says that it has in /scratch and /tmp, which the host cannot see.

use std::time::Duration;

use berth_api::file::v1::{
    FileInfo, ListDirectoryRequest, file_info::Kind, file_service_client::FileServiceClient,
};
use bytes::Bytes;
use tokio::time::timeout;

use super::Run;

/// Of each directory.
const NAMES: usize = 1000;
const NAME_BYTES: usize = 255;
const ANSWER_WAIT: Duration = Duration::from_secs(30);

impl Run {
    /// Nothing if it is being paused, or gives no answer.
    pub async fn scratch(&self) -> Option<Vec<Bytes>> {
        let _pass = self.traffic.enter(false).ok()?;
        let both =
            async { Some([self.list("/scratch/").await?, self.list("/tmp/").await?].concat()) };
        timeout(ANSWER_WAIT, both).await.ok()?
    }

    async fn list(&self, directory: &'static str) -> Option<Vec<Bytes>> {
        let (path, page_size) = (directory.into(), NAMES as i32);
        let request = ListDirectoryRequest { path, page_size, ..Default::default() };
        let page = FileServiceClient::new(self.guest.channel.clone()).list_directory(request).await;
        let counts = |file: &FileInfo| {
            let name = file.path.strip_prefix(directory.as_bytes());
            file.kind() != Kind::Other && name.is_some_and(|name| name.len() <= NAME_BYTES)
        };
        let files = page.ok()?.into_inner().files.into_iter().take(NAMES);
        Some(files.filter(counts).map(|file| file.path).collect())
    }
}
