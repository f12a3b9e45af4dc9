//! A hash map that never rehashes more than a small part of its entries in one call.
//!
//! A plain `HashMap` of a million tenants stops its thread for tenths of a second when it grows.
//! This one spreads a large map over many tables, each of which grows and shrinks by itself. It
//! cannot be iterated, so no caller can come to depend on its random order.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

const SHARDS: usize = 1024;
/// The gap between these two keeps a map from being split and merged over and over.
const SPLIT_AT: usize = 7168;
const MERGE_AT: usize = 1024;

pub struct ShardedMap<K, V, S = foldhash::fast::RandomState> {
    /// Holds all the entries while there are no shards.
    unsharded: HashMap<K, V, S>,
    shards: Box<[HashMap<K, V, S>]>,
    shard_hasher: foldhash::quality::RandomState,
    len: usize,
}

impl<K, V, S: Default> Default for ShardedMap<K, V, S> {
    fn default() -> Self {
        Self {
            unsharded: HashMap::default(),
            shards: Box::default(),
            shard_hasher: foldhash::quality::RandomState::default(),
            len: 0,
        }
    }
}

impl<K: Eq + Hash, V, S: BuildHasher + Default> ShardedMap<K, V, S> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.shard_of(key).map_or(&self.unsharded, |shard| &self.shards[shard]).get(key)
    }

    pub fn get_mut<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.table_mut(key).get_mut(key)
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.split_if_large();
        let is_new = self.table_mut(&key).insert(key, value).is_none();
        self.len += usize::from(is_new);
    }

    pub fn get_or_insert_with(&mut self, key: K, value: impl FnOnce() -> V) -> &mut V {
        self.split_if_large();
        let table = self.shard_of(&key).map_or(&mut self.unsharded, |at| &mut self.shards[at]);
        table.entry(key).or_insert_with(|| {
            self.len += 1;
            value()
        })
    }

    /// Also gives back the memory of a table that has mostly emptied.
    pub fn remove<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let table = self.table_mut(key);
        let value = table.remove(key)?;
        if table.capacity() > 64 + 8 * table.len() {
            table.shrink_to(2 * table.len());
        }
        self.len -= 1;
        if self.len <= MERGE_AT && !self.shards.is_empty() {
            self.unsharded = std::mem::take(&mut self.shards).into_iter().flatten().collect();
        }
        Some(value)
    }

    fn shard_of<Q: Hash + ?Sized>(&self, key: &Q) -> Option<usize> {
        (!self.shards.is_empty()).then(|| self.shard_hasher.hash_one(key) as usize % SHARDS)
    }

    fn table_mut<Q: Hash + ?Sized>(&mut self, key: &Q) -> &mut HashMap<K, V, S> {
        self.shard_of(key).map_or(&mut self.unsharded, |shard| &mut self.shards[shard])
    }

    fn split_if_large(&mut self) {
        if self.unsharded.len() >= SPLIT_AT {
            self.shards = (0..SHARDS).map(|_| HashMap::default()).collect();
            for (key, value) in std::mem::take(&mut self.unsharded) {
                self.table_mut(&key).insert(key, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_survive_a_split_and_a_merge_and_no_table_grows_large() {
        const ENTRIES: u64 = 50_000;
        let mut map = ShardedMap::<u64, u64>::default();
        for key in 0..ENTRIES {
            map.insert(key, 0);
            *map.get_or_insert_with(key, || unreachable!()) = key + 1;
            assert!(map.unsharded.len() <= SPLIT_AT);
        }
        assert!(map.shards.iter().all(|shard| shard.len() < 200));
        for key in 0..ENTRIES {
            assert_eq!((map.len() as u64, map.get(&key)), (ENTRIES - key, Some(&(key + 1))));
            assert_eq!((map.remove(&key), map.remove(&key)), (Some(key + 1), None));
        }
        assert!(map.is_empty() && map.shards.is_empty() && map.unsharded.capacity() < 128);
    }
}
