//! A super stream: a name for several streams, its partitions, each with a routing key.

use prost::Message;

use crate::Creation;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SuperStream {
    /// In the order of creation. One that has been deleted on its own is passed over.
    #[prost(message, repeated, tag = "1")]
    pub partitions: Vec<Partition>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Partition {
    #[prost(uint64, tag = "1")]
    pub log: u64,
    #[prost(string, tag = "2")]
    pub key: String,
}

/// Creates all of it, or nothing. The partitions get consecutive ids.
#[derive(Clone, PartialEq, Message)]
pub struct SuperCreation {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub partitions: Vec<Creation>,
    #[prost(string, repeated, tag = "3")]
    pub keys: Vec<String>,
}
