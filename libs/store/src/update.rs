//! What every Update call has: a field mask and an etag.

use berth_api::{Fault, Reason, limits};
use prost_types::FieldMask;
use time::OffsetDateTime;

pub fn etag(update_time: OffsetDateTime) -> String {
    format!("{:x}", update_time.unix_timestamp_nanos() / 1000)
}

pub struct Update {
    paths: Vec<String>,
    etag: String,
    /// The new labels, if they are to change.
    pub labels: Option<limits::Labels>,
}

impl Update {
    /// `others` are the fields that may change beside `labels`.
    pub fn new(
        mask: Option<FieldMask>,
        others: &[&str],
        etag: String,
        labels: limits::Labels,
    ) -> Result<Self, Fault> {
        let paths = mask.unwrap_or_default().paths;
        let known = [&["labels"], others].concat();
        if let Some(path) = paths.iter().find(|path| !known.contains(&path.as_str())) {
            let (path, known) = (limits::quote(path), known.join(" and "));
            return Err(Fault::invalid(
                "update_mask",
                format!("{path} cannot change; {known} can"),
            ));
        }
        limits::check_labels(&labels)?;
        let update = Self { paths, etag, labels: None };
        Ok(Self { labels: update.field("labels", labels), ..update })
    }

    /// `value`, if the mask names `path`; with no mask, if it is set.
    pub fn field<T: Default + PartialEq>(&self, path: &str, value: T) -> Option<T> {
        let chosen = match self.paths.as_slice() {
            [] => value != T::default(),
            paths => paths.iter().any(|named| named == path),
        };
        chosen.then_some(value)
    }

    pub fn has_etag(&self) -> bool {
        !self.etag.is_empty()
    }

    pub fn check_etag(&self, update_time: OffsetDateTime) -> Result<(), Fault> {
        if self.etag.is_empty() || self.etag == etag(update_time) {
            return Ok(());
        }
        Err(Reason::Conflict.because("it has changed since this etag was read: get it again"))
    }
}
