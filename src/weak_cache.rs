//! A cache through which callers with equal keys share an expensive value, such as a connection.

use std::sync::{Arc, Mutex, PoisonError, Weak};

/// A cache of weak references. It keeps no value alive: each is dropped with its last user.
pub struct WeakCache<Key, Value>(Mutex<Vec<(Key, Weak<Value>)>>);

impl<Key: PartialEq, Value> WeakCache<Key, Value> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Returns the live value for `key`, if there is one.
    #[cfg(feature = "kafka-security")]
    pub fn get(&self, key: Key) -> Option<Arc<Value>> {
        self.get_or_create(key, || Err(())).ok()
    }

    /// Returns the live value for `key`, or creates one. `create` runs under the cache's lock, so it must not
    /// wait for the network.
    pub fn get_or_create<E>(
        &self,
        key: Key,
        create: impl FnOnce() -> Result<Value, E>,
    ) -> Result<Arc<Value>, E> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|(_, value)| value.strong_count() > 0);
        let mut same = entries.iter().filter(|(other, _)| *other == key);
        if let Some(value) = same.find_map(|(_, value)| value.upgrade()) {
            return Ok(value);
        }
        let value = Arc::new(create()?);
        entries.push((key, Arc::downgrade(&value)));
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_by_key_for_as_long_as_it_is_held() {
        let cache = WeakCache::new();
        let get = |key, value| cache.get_or_create(key, || Ok::<_, ()>(value)).unwrap();
        let first = get("a", 1);
        assert_eq!((*get("a", 2), *get("b", 3)), (1, 3));
        drop(first);
        assert_eq!(*get("a", 4), 4);
    }
}
