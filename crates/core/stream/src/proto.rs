//! The types that are generated from `proto/stream/`.

#![allow(unreachable_pub)]

include!(concat!(env!("OUT_DIR"), "/fairtail.stream.rs"));
