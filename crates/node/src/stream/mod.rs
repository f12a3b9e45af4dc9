//! Takes stream operations to their leaders, and does the reads that a stream's machine cannot.

mod call;
mod forwarding;
mod overview;
mod read;
mod writer;

pub use call::{describe, execute};
pub(crate) use forwarding::serve_writes;
pub(crate) use overview::{Inspect, list_consumers};
pub use overview::{Inspection, Overview, dropped_by, overview};
pub use read::{FETCH_BYTES, FetchError, Start, fetch, seek, seek_here};
pub(crate) use read::{Fetch, Seek};
pub use writer::Writer;
