//! Mount drivers, as people name them.

use std::fmt;

use crate::common::v1::MountDriver;

impl fmt::Display for MountDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unspecified => "auto",
            Self::S3files => "s3files",
            Self::Gcsfuse => "gcsfuse",
            Self::Rclone => "rclone",
            Self::S3fs => "s3fs",
            Self::Pin => "pin",
        })
    }
}
