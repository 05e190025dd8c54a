use berth_api::common::v1::MountDriver;

use super::{Driver, Invocation, Job};

pub struct S3fs;

impl Driver for S3fs {
    fn kind(&self) -> MountDriver {
        MountDriver::S3fs
    }

    fn oldest(&self) -> (u32, u32) {
        (1, 90)
    }

    fn invocation(&self, job: &Job) -> Invocation {
        let source = match job.prefix.as_str() {
            "" => job.bucket.clone(),
            prefix => format!("{}:/{prefix}", job.bucket),
        };
        Invocation::default()
            .argument(source)
            .argument(&job.point)
            .words("-f -o use_path_request_style,umask=0000,complement_stat,retries=3")
            .words(&format!("-o url={},stat_cache_expire={}", job.endpoint, job.cache_seconds))
            // Its cache of whole files has no bound, so it keeps only those that are open.
            .words(&format!("-o tmpdir={}", job.cache))
            .words(if job.writable { "" } else { "-o ro" })
            // With no key it would not copy or rename. The helper drops what is signed with these.
            .variable("AWSACCESSKEYID", "none")
            .variable("AWSSECRETACCESSKEY", "none")
    }
}
