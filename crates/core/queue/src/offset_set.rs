//! The offsets of one tenant's messages. Most tenants have a few, and a bitmap costs some
//! hundred bytes however empty, so a small set is a sorted list.

use std::collections::BTreeMap;
use std::ops::Range;

use roaring::RoaringTreemap;

use crate::Offset;
pub(crate) use crate::proto::SavedOffsets;

const MAX_LISTED: u64 = 64;

#[derive(Clone)]
pub(crate) enum OffsetSet {
    List(Vec<Offset>),
    Bitmap(RoaringTreemap),
}

impl Default for OffsetSet {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl OffsetSet {
    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::List(list) => list.len() as u64,
            Self::Bitmap(bitmap) => bitmap.len(),
        }
    }

    pub(crate) fn first(&self) -> Option<Offset> {
        match self {
            Self::List(list) => list.first().copied(),
            Self::Bitmap(bitmap) => bitmap.min(),
        }
    }

    pub(crate) fn first_after(&self, offset: Offset) -> Option<Offset> {
        match self {
            Self::List(list) => list.get(list.partition_point(|&listed| listed <= offset)).copied(),
            Self::Bitmap(bitmap) => bitmap.select(bitmap.rank(offset)),
        }
    }

    pub(crate) fn contains(&self, offset: Offset) -> bool {
        match self {
            Self::List(list) => list.binary_search(&offset).is_ok(),
            Self::Bitmap(bitmap) => bitmap.contains(offset),
        }
    }

    /// Adds offsets that are not in the set.
    pub(crate) fn insert(&mut self, offsets: Range<Offset>) {
        match self {
            Self::List(list) if list.len() as u64 + (offsets.end - offsets.start) <= MAX_LISTED => {
                let at = list.partition_point(|&listed| listed < offsets.start);
                list.splice(at..at, offsets);
            }
            Self::List(list) => *self = Self::Bitmap(list.iter().copied().chain(offsets).collect()),
            Self::Bitmap(bitmap) => bitmap.extend(offsets),
        }
    }

    pub(crate) fn remove(&mut self, offset: Offset) -> bool {
        match self {
            Self::List(list) => list.binary_search(&offset).map(|at| list.remove(at)).is_ok(),
            Self::Bitmap(bitmap) => bitmap.remove(offset),
        }
    }

    pub(crate) fn iter(&self) -> Box<dyn Iterator<Item = Offset> + '_> {
        match self {
            Self::List(list) => Box::new(list.iter().copied()),
            Self::Bitmap(bitmap) => Box::new(bitmap.iter()),
        }
    }

    pub(crate) fn add_to(&self, all: &mut RoaringTreemap) {
        match self {
            Self::List(list) => all.extend(list),
            Self::Bitmap(bitmap) => *all |= bitmap,
        }
    }

    pub(crate) fn count_below(&self, bound: Offset) -> u64 {
        match self {
            Self::List(list) => list.partition_point(|&listed| listed < bound) as u64,
            Self::Bitmap(bitmap) => bound.checked_sub(1).map_or(0, |last| bitmap.rank(last)),
        }
    }

    /// A copy of the part below `bound`.
    pub(crate) fn below(&self, bound: Offset) -> Self {
        let mut part = self.clone();
        match &mut part {
            Self::List(list) => list.retain(|&listed| listed < bound),
            Self::Bitmap(bitmap) => drop(bitmap.remove_range(bound..)),
        }
        part
    }

    /// Those that are keys of the map, in order. It walks the smaller of the two.
    pub(crate) fn among<T>(&self, map: &BTreeMap<Offset, T>) -> Vec<Offset> {
        if self.len() < map.len() as u64 {
            self.iter().filter(|offset| map.contains_key(offset)).collect()
        } else {
            map.keys().copied().filter(|&offset| self.contains(offset)).collect()
        }
    }

    /// Returns how many it removed.
    pub(crate) fn remove_below(&mut self, bound: Offset) -> u64 {
        match self {
            Self::List(list) => list.drain(..list.partition_point(|&o| o < bound)).len() as u64,
            Self::Bitmap(bitmap) => bitmap.remove_range(..bound),
        }
    }

    /// The same offsets give the same bytes, however the set came to hold them.
    pub(crate) fn save(&self) -> SavedOffsets {
        let mut saved = SavedOffsets::default();
        match self {
            Self::List(list) => saved.list.clone_from(list),
            Self::Bitmap(bitmap) if bitmap.len() <= MAX_LISTED => saved.list.extend(bitmap),
            Self::Bitmap(bitmap) => {
                let plain = bitmap.bitmaps().map(|(high, part)| {
                    let mut part = part.clone();
                    part.remove_run_compression();
                    (high, part)
                });
                let plain = RoaringTreemap::from_bitmaps(plain);
                plain.serialize_into(&mut saved.bitmap).expect("a vector grows");
            }
        }
        saved
    }

    pub(crate) fn restore(saved: SavedOffsets) -> Option<Self> {
        if saved.bitmap.is_empty() {
            return saved.list.is_sorted().then_some(Self::List(saved.list));
        }
        RoaringTreemap::deserialize_from(&saved.bitmap[..]).ok().map(Self::Bitmap)
    }
}
