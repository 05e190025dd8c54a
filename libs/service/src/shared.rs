//! A value for each key, which lives for as long as somebody uses it.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

pub struct Shared<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> Shared<K, V> {
    pub fn get(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut values = self.0.lock();
        values.retain(|_, value| value.strong_count() > 0);
        let value = values.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(make()));
        values.insert(key, Arc::downgrade(&value));
        value
    }

    /// The key's value, if somebody uses it.
    pub fn find(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().get(key)?.upgrade()
    }

    /// Every value that somebody uses.
    pub fn all(&self) -> Vec<Arc<V>> {
        let values = self.0.lock();
        values.values().filter_map(Weak::upgrade).collect()
    }
}
