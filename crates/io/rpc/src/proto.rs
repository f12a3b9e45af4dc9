//! The types that are generated from `proto/rpc/`.

#![allow(unreachable_pub)]

include!(concat!(env!("OUT_DIR"), "/fairtail.rpc.rs"));
