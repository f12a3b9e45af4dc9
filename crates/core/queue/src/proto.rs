//! The types that are generated from `proto/queue/`.

#![allow(unreachable_pub)]

include!(concat!(env!("OUT_DIR"), "/fairtail.queue.rs"));
