//! Real drivers joined in memory. The network, the disks, the store, the clock and the order of
//! slow work all follow from one seed.

mod archiving;
mod replicas;
mod tape;
mod world;
