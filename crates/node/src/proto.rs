//! The types that are generated from `proto/node/`.

#![allow(unreachable_pub)]

include!(concat!(env!("OUT_DIR"), "/fairtail.node.rs"));
