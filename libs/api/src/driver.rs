//! Mount drivers, as people name them, and the grants that they run under.

use std::fmt;

use crate::{Fault, Reason, common::v1::MountDriver, mesh::v1::MountGrant};

impl MountDriver {
    /// The one of `choices` that `text` names, in any letter case.
    pub fn named(text: &str, choices: &[Self]) -> Option<Self> {
        choices.iter().copied().find(|driver| driver.to_string().eq_ignore_ascii_case(text.trim()))
    }
}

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

impl MountGrant {
    /// Fails if it has been taken away.
    pub fn check(&self) -> Result<(), Fault> {
        if self.refusal.is_empty() {
            Ok(())
        } else {
            Err(Reason::BucketDenied.because(&self.refusal))
        }
    }
}
