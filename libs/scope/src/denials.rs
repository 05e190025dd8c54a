//! What has been refused and not yet collected. Repeats are counted, and so is what does not fit.

use std::{sync::Mutex, time::SystemTime};

use berth_api::policy::v1::{
    AuditEvent,
    audit_event::{Kind, Verdict},
};
use berth_rules::Access;

use crate::{POISON, guard::Bar};

const EVENTS: usize = 256;
const PATH_BYTES: usize = 4096;

#[derive(Default)]
pub struct Denials(Mutex<Vec<AuditEvent>>);

impl Denials {
    pub fn note(&self, action: &str, path: &[u8], bar: Bar) {
        let path = [b"/workspace/", &path[..path.len().min(PATH_BYTES)]].concat();
        let mut events = self.0.lock().expect(POISON);
        if let Some(same) = events.iter_mut().find(|it| it.action == action && it.path == path) {
            same.count += 1;
            return;
        }
        let mut event =
            AuditEvent { time: Some(SystemTime::now().into()), count: 1, ..Default::default() };
        if let Some(dropped) = events.get_mut(EVENTS) {
            dropped.count += 1;
        } else if events.len() == EVENTS {
            event.set_kind(Kind::Dropped);
            events.push(event);
        } else {
            let named = String::from_utf8_lossy(if bar.path.is_empty() { b"." } else { bar.path });
            let state = if bar.access == Access::Hidden { "hidden" } else { "read-only" };
            event.set_kind(Kind::File);
            event.set_verdict(Verdict::Denied);
            event.rule = format!("scope.{} ({named})", bar.access);
            event.message = format!("the scope makes {named} {state}");
            events.push(AuditEvent { action: action.into(), path: path.into(), ..event });
        }
    }

    pub fn take(&self) -> Vec<AuditEvent> {
        std::mem::take(&mut self.0.lock().expect(POISON))
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().expect(POISON).is_empty()
    }
}
