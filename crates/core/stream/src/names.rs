//! A stream's table of publishers' sequences, or of stored offsets.
//!
//! When it is full, the least recently written name is evicted. Recency is the index of the record
//! that wrote a name, so every replica evicts the same one.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use crate::proto::Usage;

pub(crate) const MAX_NAMES: usize = 100_000;

/// A clone takes constant time.
#[derive(Clone, Default)]
pub(crate) struct NameTable {
    entries: OrdMap<Arc<str>, Entry>,
    oldest_first: OrdSet<(u64, Arc<str>)>,
    /// Since the stream was created.
    evicted: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    value: u64,
    written_at: u64,
}

impl NameTable {
    pub(crate) fn restore(values: BTreeMap<String, u64>, usage: Usage) -> Self {
        let mut table = Self { evicted: usage.evicted, ..Self::default() };
        let written_at = usage.written_at.into_iter().chain(std::iter::repeat(0));
        for ((name, value), written_at) in values.into_iter().zip(written_at) {
            table.set(&name, value, written_at);
        }
        table
    }

    pub(crate) fn values(&self) -> BTreeMap<String, u64> {
        self.iter().map(|(name, value)| (name.into(), value)).collect()
    }

    pub(crate) fn usage(&self) -> Usage {
        let written_at = self.entries.values().map(|entry| entry.written_at).collect();
        Usage { written_at, evicted: self.evicted }
    }

    pub(crate) fn get(&self, name: &str) -> Option<u64> {
        self.entries.get(name).map(|entry| entry.value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.entries.iter().map(|(name, entry)| (&**name, entry.value))
    }

    /// In the order of their names.
    pub(crate) fn iter_after(&self, name: Option<&str>) -> impl Iterator<Item = (&str, u64)> {
        let start = name.map_or(Bound::Unbounded, Bound::Excluded);
        self.entries
            .range::<_, str>((start, Bound::Unbounded))
            .map(|(name, entry)| (&**name, entry.value))
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn remove(&mut self, name: &str) {
        if let Some((name, entry)) = self.entries.remove_with_key(name) {
            self.oldest_first.remove(&(entry.written_at, name));
        }
    }

    pub(crate) fn evicted(&self) -> u64 {
        self.evicted
    }

    pub(crate) fn set(&mut self, name: &str, value: u64, written_at: u64) {
        let name = match self.entries.get_key_value(name) {
            Some((name, old)) => {
                self.oldest_first.remove(&(old.written_at, name.clone()));
                name.clone()
            }
            None => name.into(),
        };
        self.oldest_first.insert((written_at, name.clone()));
        self.entries.insert(name, Entry { value, written_at });
    }

    /// Returns the last name that was evicted, if any was.
    pub(crate) fn evict_excess(&mut self) -> Option<Arc<str>> {
        let mut last = None;
        while self.entries.len() > MAX_NAMES
            && let Some(oldest) = self.oldest_first.get_min().cloned()
        {
            self.oldest_first.remove(&oldest);
            self.entries.remove(&oldest.1);
            self.evicted += 1;
            last = Some(oldest.1);
        }
        last
    }
}
