//! The response to a change of limits, which may be a dry run so that a client can ask its user
//! first.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(super) enum Changed<T> {
    Made(T),
    /// With `dry-run=true`.
    Tried {
        /// The messages that are past the new limits now.
        #[serde(rename = "would-drop")]
        would_drop: u64,
    },
}
