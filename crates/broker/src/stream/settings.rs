//! What a stream was created with. Of these only its retention can change.

use fairtail_log::Millis;
use fairtail_tier::Retention;
use prost::Message;

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Settings {
    #[prost(uint64, optional, tag = "1")]
    pub max_age: Option<Millis>,
    #[prost(uint64, optional, tag = "2")]
    pub max_bytes: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub segment_bytes: Option<u64>,
    #[prost(uint32, optional, tag = "4")]
    pub replicas: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub filter_bytes: Option<u32>,
    #[prost(enumeration = "Locator", optional, tag = "6")]
    pub locator: Option<i32>,
}

impl Settings {
    pub fn retention(&self) -> Retention {
        Retention { max_age: self.max_age, max_bytes: self.max_bytes }
    }
}

/// Where its first leader is. Placement may move it later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Locator {
    Balanced = 0,
    ClientLocal = 1,
}
