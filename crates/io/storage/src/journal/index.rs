//! Which of the journal's entries are still needed, and so which of its files.

use std::collections::BTreeMap;

use fairtail_log::LogId;

use super::format::FileName;

/// Where an entry's header is. Later entries compare greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub(super) file: u64,
    pub(super) position: u64,
}

#[derive(Clone, Copy)]
pub(super) struct LiveEntry {
    pub at: Location,
    pub has_vote: bool,
    /// False at the end of a file that an earlier process wrote, where a crash may have torn it.
    pub was_synced: bool,
}

struct IndexedFile {
    name: FileName,
    live_entries: usize,
}

#[derive(Default)]
pub(super) struct Index {
    files: BTreeMap<u64, IndexedFile>,
    /// Each log's entries that its own files do not yet hold durably, in order.
    logs: BTreeMap<LogId, Vec<LiveEntry>>,
}

impl Index {
    pub(super) fn add_file(&mut self, name: FileName) {
        self.files.insert(name.number, IndexedFile { name, live_entries: 0 });
    }

    pub(super) fn remove_file(&mut self, name: FileName) {
        self.files.remove(&name.number);
    }

    pub(super) fn file_name(&self, number: u64) -> FileName {
        self.files[&number].name
    }

    /// The files that no log needs.
    pub(super) fn unused_files(&self) -> impl Iterator<Item = FileName> {
        self.files.values().filter(|file| file.live_entries == 0).map(|file| file.name)
    }

    pub(super) fn files_in_use(&self) -> usize {
        self.files.values().filter(|file| file.live_entries > 0).count()
    }

    pub(super) fn insert(&mut self, log: LogId, entry: LiveEntry) {
        self.files.get_mut(&entry.at.file).expect("its file was added").live_entries += 1;
        self.logs.entry(log).or_default().push(entry);
    }

    pub(super) fn entries(&self, log: LogId) -> &[LiveEntry] {
        self.logs.get(&log).map_or(&[], Vec::as_slice)
    }

    /// The logs that have entries, in the order of their oldest.
    pub(super) fn logs(&self) -> Vec<LogId> {
        let mut logs: Vec<_> = self.logs.iter().map(|(&log, live)| (live[0].at, log)).collect();
        logs.sort_unstable();
        logs.into_iter().map(|(_, log)| log).collect()
    }

    pub(super) fn release(&mut self, log: LogId, is_released: impl Fn(&LiveEntry) -> bool) {
        let Some(entries) = self.logs.get_mut(&log) else { return };
        for entry in entries.extract_if(.., |entry| is_released(entry)) {
            self.files.get_mut(&entry.at.file).expect("its file is in use").live_entries -= 1;
        }
        if entries.is_empty() {
            self.logs.remove(&log);
        }
    }
}
