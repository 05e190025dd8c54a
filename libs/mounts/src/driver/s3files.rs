//! Amazon S3 Files, by `mount.s3files` of amazon-efs-utils 3.0 or later. This follows that helper's
//! documentation, and has not been tried on AWS.

use berth_api::common::v1::MountDriver;

use super::{Driver, Invocation, Job};

pub struct S3Files;

impl Driver for S3Files {
    fn kind(&self) -> MountDriver {
        MountDriver::S3files
    }

    fn oldest(&self) -> (u32, u32) {
        (3, 0)
    }

    /// The helper always uses TLS and the host's own identity, so neither is an option.
    fn invocation(&self, job: &Job) -> Invocation {
        let access = if job.writable { "rw" } else { "ro" };
        let mut options = format!("{access},nosuid,nodev,actimeo={}", job.cache_seconds);
        if !job.access_point.is_empty() {
            options += &format!(",accesspoint={}", job.access_point);
        }
        Invocation::default()
            .argument(format!("{}:/{}", job.bucket, job.prefix))
            .argument(&job.point)
            .argument("-o")
            .argument(options)
    }

    fn is_fuse(&self) -> bool {
        false
    }
}
