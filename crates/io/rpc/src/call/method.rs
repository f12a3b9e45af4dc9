//! The types of a call, which its caller and its callee share.

use prost::Message;

pub trait Method: 'static {
    /// Once released, an id keeps its meaning.
    const ID: u32;
    /// What the caller sends: one in a unary call, any number in a streaming call.
    type Request: Message + Default;
    /// What the callee sends.
    type Response: Message + Default + 'static;
}

pub trait StreamingMethod: Method {
    /// How many unread bytes one direction may hold before its sender waits. A message can start
    /// while any of the window is left, so none is too large for it.
    const WINDOW: u32;
}
