//! Real drivers joined in memory. The network, the disks, the store, the clock and the order of
//! slow work all follow from one seed.

mod archiving;
mod checks;
mod disk;
mod elections;
mod fuzzer;
mod journal;
mod many_logs;
mod moves;
mod network;
mod replicas;
mod retention;
mod steps;
mod stops;
mod store_faults;
mod test_machine;
mod uploads;
mod witness;
mod world;

/// `FAIRTAIL_SEEDS` asks for a longer run.
fn seeds(usual: u64) -> u64 {
    std::env::var("FAIRTAIL_SEEDS").map_or(usual, |seeds| seeds.parse().unwrap())
}
