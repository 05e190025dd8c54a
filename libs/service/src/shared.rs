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
        if let Some(value) = values.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        // Swept only when full, and then left half empty, so that many keys make no call slower.
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            let used = values.len();
            values.reserve(used);
        }
        let value = Arc::new(make());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_lasts_while_it_is_used_and_unused_keys_do_not_pile_up() {
        let shared = Shared::<u32, u32>::default();
        let kept = shared.get(0, || 7);
        for key in 1..10_000 {
            drop(shared.get(key, || key));
        }
        assert!(shared.0.lock().len() < 100);
        assert!(Arc::ptr_eq(&kept, &shared.get(0, || 8)));
        drop(kept);
        assert_eq!(*shared.get(0, || 9), 9);
    }
}
