//! The types that are generated from `proto/raft/`.

#![allow(unreachable_pub)]

include!(concat!(env!("OUT_DIR"), "/fairtail.raft.rs"));
