//! A stream's state machine. The messages stay in the log, so its state is small: the settings,
//! publishers' sequences, and consumers' stored offsets and groups.

pub mod api;
mod groups;
mod machine;
mod names;
mod proto;
mod settings;
mod state;

pub use machine::{Config, StreamMachine, Task};
pub use proto::{Chunk, Evictions, Locator, RetentionLimits, Settings, StoredOffset, StoredState};
pub use settings::MAX_INITIAL_OFFSET;
pub use state::{State, first_state, settings_in};
