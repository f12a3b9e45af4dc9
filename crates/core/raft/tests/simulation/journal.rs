//! Faults of the journal's own files. The other tests cut the power with the journal in use.

use std::io::IoSlice;
use std::path::{Path, PathBuf};

use fairtail_raft::Durability;
use fairtail_storage::Disk;

use crate::test_machine::{Shape, TestMachine};
use crate::world::{LOG, World};

const MESSAGES: usize = 3;

/// A lone node whose last messages are durable only in the journal.
fn with_journaled_messages() -> World {
    let shape = Shape { segment_bytes: 1 << 30, message_bytes: 40, ..Shape::default() };
    let mut world = World::new(1, 1, Durability::Fsync, shape);
    world.upload_interval = 60_000;
    world.makes_checkpoints = false;
    world.crash(0, false);
    world.write(0, 1);
    world.nodes[0].host.checkpoint(LOG).unwrap();
    world.nodes[0].host.journal.files().close_file();
    world.nodes[0].host.journal.files().remove_unused_files().unwrap();
    (1..MESSAGES).for_each(|_| world.write(0, 1));
    assert_eq!(world.acknowledged(), MESSAGES);
    world
}

fn only_file(disk: &dyn Disk, directory: &Path, suffix: &str) -> PathBuf {
    let mut names = disk.list(directory).unwrap();
    names.retain(|name| name.ends_with(suffix));
    let [name] = &names[..] else { panic!("there is not one file: {names:?}") };
    directory.join(name)
}

#[test]
fn a_failed_sync_of_the_journal_stops_no_log_and_loses_nothing() {
    let mut world = with_journaled_messages();
    world.nodes[0].disk.fail_next_sync();
    world.write(0, 3);
    assert!(world.nodes[0].disk.has_failed());
    assert_eq!(world.acknowledged(), MESSAGES + 3);
    world.crash(0, true);
    assert_eq!(world.read(0).len(), MESSAGES + 3);
}

#[test]
fn what_a_failed_checkpoint_has_lost_comes_back_from_the_journal() {
    let mut world = with_journaled_messages();
    world.nodes[0].disk.fail_next_sync();
    assert!(world.nodes[0].host.checkpoint(LOG).is_err());
    // A second fsync would succeed, and write nothing.
    assert!(world.nodes[0].host.checkpoint(LOG).is_err());
    world.nodes[0].files = None;
    world.nodes[0].host.checkpoint(LOG).unwrap();
    let host = world.nodes[0].host.clone();
    host.journal.files().close_file();
    host.journal.files().remove_unused_files().unwrap();
    host.disk.sync_dir("/journal".as_ref()).unwrap();
    assert_eq!(host.disk.list("/journal".as_ref()).unwrap(), [""; 0]);
    world.crash(0, true);
    assert_eq!(world.read(0).len(), MESSAGES);
}

#[test]
fn a_flipped_bit_in_the_journal_loses_nothing_in_silence_before_its_last_commit() {
    let (mut repaired, mut reported) = (0, 0);
    for (at, has_lost_segment) in (0..330).step_by(7).flat_map(|at| [(at, false), (at, true)]) {
        let world = with_journaled_messages();
        let (disk, host) = (world.nodes[0].disk.clone(), world.nodes[0].host.clone());
        let journal = disk.open(&only_file(&*disk, "/journal".as_ref(), ".journal")).unwrap();
        let flipped = [journal.read_at(at, 1).unwrap()[0] ^ 4];
        journal.write_at(at, &mut [IoSlice::new(&flipped)]).unwrap();
        let segment = disk.open(&only_file(&*disk, host.dir(LOG).path(), ".segment")).unwrap();
        let whole = segment.read_all().unwrap();
        if has_lost_segment {
            segment.truncate(whole.len() as u64 - 2 * 124).unwrap();
        }
        let host = fairtail_replica::Host { journal: disk.open_journal(at), ..(*host).clone() };
        let machine = TestMachine::new(world.shape, Default::default());
        match host.open(LOG, machine, world.now) {
            Ok(_) => {
                let length = segment.size().unwrap() as usize;
                // Damage to the last commit cannot be told from a torn write.
                let is_in_last_commit = at >= 190 && has_lost_segment;
                assert!(length == whole.len() || is_in_last_commit, "byte {at}");
                repaired += usize::from(has_lost_segment && length == whole.len());
            }
            Err(error) => {
                assert!(has_lost_segment && error.to_string().contains("good copy"), "{error}");
                reported += 1;
            }
        }
    }
    assert!(repaired > 5 && reported > 5, "{repaired} repaired, {reported} reported");
}
