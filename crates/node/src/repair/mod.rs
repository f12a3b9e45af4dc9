//! The nodes' part in repairs: they lend each other segments, and look for damage when asked.

mod lending;
mod scrub;

pub(crate) use lending::{OtherNodes, ReadSegment};
pub(crate) use scrub::AskScrub;
pub use scrub::{Scrub, Scrubber};
