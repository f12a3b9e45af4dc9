//! The types that are generated from `proto/log/`.

#![allow(unreachable_pub)]

include!(concat!(env!("OUT_DIR"), "/fairtail.log.rs"));
