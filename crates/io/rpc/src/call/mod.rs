//! Typed calls, multiplexed on one connection so that none blocks another.
//!
//! A *unary* call has one request and one response. A *streaming* call carries ordered messages in
//! both directions. These rules keep calls apart:
//!
//! - Both ends always read the socket, and the callee runs each call on a task of its own.
//! - A large message goes in fragments, which take turns with other calls' frames.
//! - Each direction of a streaming call has its own flow-control window. There is no window for
//!   the connection, which stalled calls could use up. If they hold too much in all, the one that
//!   holds the most is ended.
//! - A message is queued only when the window allows it, so the send queue empties at the speed of
//!   the network, whatever any reader does.

mod callee;
mod caller;
mod error;
mod fragments;
mod method;
mod send_queue;
mod stream;
mod stream_table;

pub(crate) use callee::serve;
pub use callee::{IncomingCall, Responder};
pub use caller::Channel;
pub(crate) use fragments::Reassembler;
pub use method::{Method, StreamingMethod};
pub use stream::{StreamReceiver, StreamSender};
