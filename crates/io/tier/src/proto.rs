//! The types that are generated from `proto/tier/`.

#![allow(unreachable_pub)]

include!(concat!(env!("OUT_DIR"), "/fairtail.tier.rs"));
