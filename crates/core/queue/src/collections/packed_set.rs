//! A sorted set of rows of numbers, at a few bytes a row. A clone takes constant time.
//!
//! Neighbouring rows differ little, so a page holds only their differences, as varints. A change
//! encodes one page again, and leaves the old one to any clone that has it.

use std::sync::Arc;

use imbl::OrdMap;
use prost::encoding::{decode_varint, encode_varint};

const MAX_PAGE_ROWS: usize = 64;

#[derive(Clone)]
pub(crate) struct PackedSet<const N: usize> {
    /// By their first rows. A page holds the rows after that one.
    pages: OrdMap<[u64; N], Arc<[u8]>>,
}

impl<const N: usize> Default for PackedSet<N> {
    fn default() -> Self {
        Self { pages: OrdMap::new() }
    }
}

fn decode<const N: usize>(
    (first, page): (&[u64; N], &Arc<[u8]>),
) -> impl Iterator<Item = [u64; N]> {
    let mut bytes = &page[..];
    let mut row = *first;
    let rest = std::iter::from_fn(move || {
        for number in &mut row {
            let zigzag = decode_varint(&mut bytes).ok()?;
            *number = number.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        }
        Some(row)
    });
    std::iter::once(*first).chain(rest)
}

impl<const N: usize> PackedSet<N> {
    pub(crate) fn first(&self) -> Option<[u64; N]> {
        self.pages.get_min().map(|&(first, _)| first)
    }

    /// The greatest row that is not above `row`.
    pub(crate) fn floor(&self, row: [u64; N]) -> Option<[u64; N]> {
        decode(self.pages.get_prev(&row)?).take_while(|&other| other <= row).last()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = [u64; N]> {
        self.pages.iter().flat_map(decode)
    }

    pub(crate) fn iter_from(&self, row: [u64; N]) -> impl Iterator<Item = [u64; N]> {
        let start = self.pages.get_prev(&row).map_or(row, |(&first, _)| first);
        self.pages.range(start..).flat_map(decode).skip_while(move |&other| other < row)
    }

    pub(crate) fn insert(&mut self, row: [u64; N]) {
        let page = self.pages.get_prev(&row).map(|(&first, _)| first).or(self.first());
        let mut rows = page.map(|first| self.take_page(first)).unwrap_or_default();
        let found = rows.binary_search(&row);
        if let Err(position) = found {
            rows.insert(position, row);
        }
        // Rows mostly come in order, and a page that nothing more goes into should stay full.
        let split_at = if found == Err(MAX_PAGE_ROWS) { MAX_PAGE_ROWS } else { MAX_PAGE_ROWS / 2 };
        let (front, back) = rows.split_at(if rows.len() > MAX_PAGE_ROWS { split_at } else { 0 });
        self.put_page(front);
        self.put_page(back);
    }

    pub(crate) fn remove(&mut self, row: [u64; N]) {
        let Some((&first, _)) = self.pages.get_prev(&row) else { return };
        let mut rows = self.take_page(first);
        rows.retain(|&other| other != row);
        // Otherwise a few rows that stay could keep a page each.
        if rows.len() < MAX_PAGE_ROWS / 8
            && let Some((&next, _)) = self.pages.get_next(&row)
        {
            rows.extend(self.take_page(next));
        }
        let (front, back) =
            rows.split_at(if rows.len() > MAX_PAGE_ROWS { rows.len() / 2 } else { 0 });
        self.put_page(front);
        self.put_page(back);
    }

    fn take_page(&mut self, first: [u64; N]) -> Vec<[u64; N]> {
        let page = self.pages.remove(&first).expect("the caller found it");
        let mut rows = Vec::with_capacity(MAX_PAGE_ROWS + 1);
        rows.extend(decode((&first, &page)));
        rows
    }

    fn put_page(&mut self, rows: &[[u64; N]]) {
        let Some(&first) = rows.first() else { return };
        let mut bytes = Vec::with_capacity(3 * N * rows.len());
        for [before, row] in rows.array_windows() {
            for (&before, &number) in before.iter().zip(row) {
                let difference = number.wrapping_sub(before) as i64;
                encode_varint(((difference << 1) ^ (difference >> 63)) as u64, &mut bytes);
            }
        }
        self.pages.insert(first, bytes.into());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_acts_as_a_plain_set_and_keeps_few_pages() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut set, mut model) = (PackedSet::default(), BTreeSet::new());
        for round in 0..6 {
            let (clone, cloned) = (set.clone(), model.clone());
            for _ in 0..3000 {
                let row =
                    [rng.u64(..20), [0, 1, u64::MAX / 2, u64::MAX][rng.usize(..4)], rng.u64(..40)];
                if round % 3 < 2 && rng.u8(..4) > 0 {
                    set.insert(row);
                    model.insert(row);
                } else {
                    let row = model.range(row..).next().copied().unwrap_or(row);
                    set.remove(row);
                    model.remove(&row);
                }
                assert_eq!(set.floor(row), model.range(..=row).next_back().copied());
                assert!(set.iter_from(row).take(3).eq(model.range(row..).take(3).copied()));
            }
            assert!(clone.iter().eq(cloned) && set.iter().eq(model.iter().copied()));
            assert!(
                set.first() == model.first().copied() && set.pages.len() <= 2 + model.len() / 6
            );
        }
    }
}
