//! The promises of streams.

use std::collections::{BTreeMap, BTreeSet};

use crate::coverage::{Mark, mark, mark_if};
use crate::history::{Entry, StreamHistory};
use crate::violation::{Verdict, require};

pub(super) fn check(history: &StreamHistory) -> Verdict {
    let log = readers_see_one_log(history)?;
    messages_are_stored_once(&log)?;
    confirmed_messages_are_kept_in_order(history, &log)?;
    stored_offsets_do_not_go_back(history)?;
    one_member_is_active_at_a_time(history)
}

/// Returns the stream's messages.
fn readers_see_one_log(history: &StreamHistory) -> Verdict<Vec<Entry>> {
    let mut log = Vec::new();
    for &(offset, entry) in &history.read_back[0].entries {
        let entry = entry.filter(|entry| history.published.contains(entry));
        require!(Integrity, entry.is_some(), "nobody published what is at offset {offset}");
        log.extend(entry);
    }
    for subscription in history.read_back.iter().chain(&history.subscriptions) {
        // A reader starts with the whole chunk that holds its offset.
        let first = subscription.entries.first().map_or(0, |&(offset, _)| offset);
        for (expected, &(offset, entry)) in
            (first.min(subscription.start)..).zip(&subscription.entries)
        {
            require!(
                StreamOrder,
                offset == expected,
                "a reader got {offset} in place of {expected}"
            );
            let stored = log.get(offset as usize).copied();
            require!(
                StreamOrder,
                entry == stored,
                "offset {offset} had {entry:?}, and has {stored:?}"
            );
        }
    }
    Ok(log)
}

fn messages_are_stored_once(log: &[Entry]) -> Verdict {
    let mut seen = BTreeSet::new();
    for (offset, entry) in log.iter().enumerate() {
        require!(Deduplication, seen.insert(entry), "{entry:?} is stored again at offset {offset}");
    }
    Ok(())
}

fn confirmed_messages_are_kept_in_order(history: &StreamHistory, log: &[Entry]) -> Verdict {
    let stored: BTreeSet<_> = log.iter().copied().collect();
    let lost: Vec<_> = history.confirmed.difference(&stored).collect();
    require!(Durability, lost.is_empty(), "confirmed, and not in the stream: {lost:?}");
    let mut last = BTreeMap::new();
    for entry in log.iter().filter(|entry| history.confirmed.contains(entry)) {
        let before = last.insert(entry.publisher, entry.sequence);
        require!(StreamOrder, before < Some(entry.sequence), "{entry:?} comes after {before:?}");
    }
    Ok(())
}

/// A store has no acknowledgement. An offset that has been read back is committed, and only a store
/// that had not shown by the next read can still replace it.
fn stored_offsets_do_not_go_back(history: &StreamHistory) -> Verdict {
    let mut committed = None;
    let mut in_doubt = BTreeSet::new();
    for read in &history.offset_reads {
        let is_late = read.found.is_some_and(|found| in_doubt.contains(&found));
        let is_known = read.found == committed || read.found == Some(read.last_stored) || is_late;
        require!(StoredOffsets, is_known, "at {}, {committed:?} became {:?}", read.at, read.found);
        mark_if(read.found > committed, Mark::OffsetStored);
        committed = read.found;
        if read.found != Some(read.last_stored) {
            in_doubt.insert(read.last_stored);
        }
    }
    Ok(())
}

fn one_member_is_active_at_a_time(history: &StreamHistory) -> Verdict {
    let mut turns = history.turns.clone();
    turns.sort_by_key(|turn| (turn.start, turn.end));
    for [earlier, later] in turns.array_windows() {
        mark(Mark::ActiveConsumerChanged);
        let is_apart = earlier.end <= later.start;
        require!(
            SingleActiveConsumer,
            is_apart,
            "members were active in {earlier:?} and {later:?}"
        );
    }
    Ok(())
}
