//! Making the findings of a recovery.

use crate::policy::v1::{Finding, finding::Kind};

impl Finding {
    /// One with no tenant yet.
    pub fn new(kind: Kind, resource: impl Into<String>, detail: impl Into<String>) -> Self {
        Self {
            tenant: String::new(),
            kind: kind.into(),
            resource: resource.into(),
            detail: detail.into(),
        }
    }
}
