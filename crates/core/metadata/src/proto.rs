//! The types that are generated from `proto/metadata/`.

#![allow(unreachable_pub)]

include!(concat!(env!("OUT_DIR"), "/fairtail.metadata.rs"));
