//! The types that are generated from `proto/storage/`.

#![allow(unreachable_pub)]

include!(concat!(env!("OUT_DIR"), "/fairtail.storage.rs"));
