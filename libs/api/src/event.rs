//! Making events for a volume's log.

use std::{fmt::Display, time::SystemTime};

use crate::volume::v1::{Event, event::Kind};

impl Event {
    /// One that happens now. Adding it again under the same `uid` adds nothing.
    pub fn new(uid: impl Display, kind: Kind, text: impl Into<String>) -> Self {
        Self {
            uid: uid.to_string(),
            kind: kind.into(),
            time: Some(SystemTime::now().into()),
            text: text.into(),
            ..Self::default()
        }
    }

    #[must_use]
    pub fn about(self, sandbox: &str) -> Self {
        Self { sandbox: sandbox.into(), ..self }
    }

    #[must_use]
    pub fn by(self, actor: &str) -> Self {
        Self { actor: actor.into(), ..self }
    }

    /// Adds a detail, unless it is empty.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        let value = Some(value.to_string()).filter(|value| !value.is_empty());
        self.details.extend(value.map(|value| (key.to_owned(), value)));
        self
    }
}
