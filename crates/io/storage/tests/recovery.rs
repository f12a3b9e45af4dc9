use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use fairtail_log::record::WriteMarks;
use fairtail_log::{Damage, Kind, LogId, PayloadBuilder, Position, Record};
use fairtail_storage::{Disk, Error, Log, LogDir, MemoryDisk, OsDisk, Target};

fn dir_on(disk: Arc<dyn Disk>, parent: &Path) -> LogDir {
    let dir = LogDir::new(disk, parent, LogId(7));
    dir.create().unwrap();
    dir
}

fn memory_dir() -> LogDir {
    dir_on(Arc::new(MemoryDisk::default()), Path::new("/logs"))
}

fn append(log: &mut Log, term: u64, kind: Kind, body: &[u8]) -> Record {
    let end = log.end();
    let mut payload = PayloadBuilder::default();
    if kind == Kind::Command {
        payload.push_body(body);
    }
    let record = Record {
        index: end.index + 1,
        term,
        kind,
        time: end.time + 1,
        first_offset: end.next_offset,
        payload: payload.finish(),
        command: Bytes::from_static(b"command"),
    };
    log.append(std::slice::from_ref(&record), WriteMarks { synced: 0, committed: end.index })
        .unwrap();
    record
}

fn sync(log: &mut Log) {
    if let Some(flush) = log.flush(log.end().index) {
        flush.run().unwrap();
        log.flushed(&flush);
    }
}

fn synced_log(dir: &LogDir, kinds: &[Kind]) -> Vec<Record> {
    let mut log = Log::empty(dir.clone(), Position::default());
    let written = kinds.iter().map(|&kind| {
        let record = append(&mut log, 1, kind, b"a message");
        sync(&mut log);
        record
    });
    written.collect()
}

fn recover(dir: &LogDir, durable: u64) -> Result<(Log, Vec<Record>), Error> {
    let mut records = Vec::new();
    let log = Log::recover(dir.clone(), Position::default(), durable, |record, _| {
        records.push(record);
        Ok(())
    })?;
    Ok((log, records))
}

fn contents(dir: &LogDir, segment: u64) -> Vec<u8> {
    dir.disk().open(&dir.segment_path(segment)).unwrap().read_all().unwrap().to_vec()
}

fn replace(dir: &LogDir, segment: u64, bytes: &[u8]) {
    let file = dir.disk().create(&dir.segment_path(segment)).unwrap();
    file.write_at(0, &mut [IoSlice::new(bytes)]).unwrap();
}

#[test]
fn a_segment_cut_at_any_byte_of_its_last_record_recovers() {
    for count in [1, 3] {
        let temp = tempfile::tempdir().unwrap();
        let dir = dir_on(Arc::new(OsDisk), temp.path());
        let written = synced_log(&dir, &vec![Kind::Command; count]);
        let whole = contents(&dir, 1);
        let start = if count == 1 { 0 } else { whole.len() - written[count - 1].size() as usize };
        for size in start..whole.len() {
            replace(&dir, 1, &whole[..size]);
            let (mut log, mut records) = recover(&dir, 0).unwrap();
            assert_eq!(records, written[..count - 1], "cut at {size}");
            records.push(append(&mut log, 2, Kind::Command, b"after the cut"));
            assert_eq!(recover(&dir, 0).unwrap().1, records, "cut at {size}");
        }
    }
}

#[test]
fn a_cut_footer_is_written_again() {
    let dir = memory_dir();
    let written = synced_log(&dir, &[Kind::Command, Kind::Seal]);
    let whole = contents(&dir, 1);
    for size in dir.read_sparse_index(1).unwrap().span.bytes as usize..whole.len() {
        replace(&dir, 1, &whole[..size]);
        assert_eq!(recover(&dir, 0).unwrap().1, written);
        assert_eq!(contents(&dir, 1), whole);
    }
}

#[test]
fn garbage_after_the_last_record_is_cut() {
    let dir = memory_dir();
    let written = synced_log(&dir, &[Kind::Command; 2]);
    let whole = contents(&dir, 1);
    for garbage in [[0; 300], [0xAB; 300]] {
        replace(&dir, 1, &[&whole[..], &garbage].concat());
        assert_eq!(recover(&dir, 0).unwrap().1, written);
        assert_eq!(contents(&dir, 1), whole);
    }
}

#[test]
fn a_flipped_bit_in_any_record_is_an_error_and_cuts_nothing() {
    let dir = memory_dir();
    synced_log(&dir, &[Kind::Command; 3]);
    let whole = contents(&dir, 1);
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x10;
        replace(&dir, 1, &flipped);
        assert!(matches!(recover(&dir, 0), Err(Error::Damaged { .. })), "byte {at}");
        assert_eq!(contents(&dir, 1), flipped);
    }
}

#[test]
fn every_byte_of_a_sealed_segment_is_checked() {
    let dir = memory_dir();
    synced_log(&dir, &[Kind::Command, Kind::Command, Kind::Seal]);
    let (span, whole) = (dir.read_sparse_index(1).unwrap().span, contents(&dir, 1));
    assert_eq!(dir.read_sealed(span).unwrap(), whole);
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x01;
        replace(&dir, 1, &flipped);
        assert!(dir.read_sealed(span).is_err(), "flipped byte {at}");
        replace(&dir, 1, &whole[..at]);
        assert!(dir.read_sealed(span).is_err(), "cut at {at}");
    }
}

#[test]
fn synced_records_that_are_gone_are_an_error() {
    let kinds = [Kind::Command, Kind::Seal, Kind::Command, Kind::Command];
    let harms: [fn(&LogDir); 3] = [
        |dir| dir.remove_segment(1).unwrap(),
        |dir| replace(dir, 1, &contents(dir, 1)[..40]),
        |dir| replace(dir, 1, &vec![0; contents(dir, 1).len()]),
    ];
    for harm in harms {
        let dir = memory_dir();
        synced_log(&dir, &kinds);
        harm(&dir);
        assert!(matches!(recover(&dir, 0), Err(Error::Damaged { .. })));
    }

    let dir = memory_dir();
    synced_log(&dir, &kinds);
    dir.remove_segment(3).unwrap();
    assert!(matches!(recover(&dir, 4), Err(Error::Damaged { .. })));
}

#[test]
fn a_newer_format_is_named() {
    let dir = memory_dir();
    let mut header = b"FTSG\0\0\0\x02".to_vec();
    header.extend(crc32fast::hash(&header).to_be_bytes());
    replace(&dir, 1, &header);
    assert!(matches!(recover(&dir, 0), Err(Error::Damaged { damage: Damage::Version(2), .. })));
}

#[test]
fn a_power_cut_keeps_all_that_was_synced_and_only_what_was_written() {
    let mut lost = 0;
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let disk = Arc::new(MemoryDisk::default());
        let dir = dir_on(disk.clone(), Path::new("/logs"));
        let mut log = Log::empty(dir.clone(), Position::default());
        let (mut written, mut term) = (Vec::new(), 1);
        for _ in 0..100 {
            match rng.u8(..20) {
                0..=11 => {
                    let body = vec![rng.u8(1..); rng.usize(..1500)];
                    written.push(append(&mut log, term, Kind::Command, &body));
                }
                12..=13 => written.push(append(&mut log, term, Kind::Seal, b"")),
                14..=16 => sync(&mut log),
                17 => {
                    written.truncate(written.len().saturating_sub(rng.usize(..6)));
                    log.truncate(written.len() as u64).unwrap();
                    term += 1;
                }
                _ => {
                    let synced = log.synced() as usize;
                    disk.lose_power(&mut rng);
                    let records;
                    (log, records) = recover(&dir, 0).unwrap_or_else(|e| panic!("{seed}: {e}"));
                    assert!(records.len() >= synced && written.starts_with(&records), "{seed}");
                    lost += written.len() - records.len();
                    written = records;
                }
            }
        }
    }
    assert!(lost > 0, "the disk never lost anything");
}

#[test]
fn the_sparse_index_finds_every_index_offset_and_time() {
    let dir = memory_dir();
    let mut log = Log::empty(dir.clone(), Position::default());
    let kinds = [Kind::Command, Kind::Command, Kind::Empty].into_iter().cycle().take(90);
    let written: Vec<_> = kinds.map(|kind| append(&mut log, 1, kind, &[1; 20_000])).collect();
    append(&mut log, 1, Kind::Seal, b"");
    let sparse_index = dir.read_sparse_index(1).unwrap();
    let block = |target| dir.read_records(1, sparse_index.locate(target, 1)).unwrap();
    for record in &written {
        assert_eq!(&log.locate(record.index, 1).unwrap().run().unwrap()[0], record);
        let before = block(Target::Time(record.time));
        assert!(before.len() < 10 && before[0].index <= record.index);
        assert!(before.last().unwrap().index + 1 >= record.index);
        if record.kind == Kind::Command {
            assert!(block(Target::Offset(record.first_offset)).contains(record));
        }
    }
}

#[test]
fn what_a_failed_sync_left_only_in_the_cache_is_written_again() {
    for seed in 0..20 {
        let disk = Arc::new(MemoryDisk::default());
        let dir = dir_on(disk.clone(), Path::new("/logs"));
        let mut written = synced_log(&dir, &vec![Kind::Command; seed as usize % 3]);
        let (mut log, _) = recover(&dir, 0).unwrap();
        written.push(append(&mut log, 1, Kind::Command, &[1; 5000]));
        disk.fail_next_sync();
        assert!(log.flush(log.end().index).unwrap().run().is_err());

        let (mut log, _) = recover(&dir, 0).unwrap();
        written.push(append(&mut log, 2, Kind::Command, b"acknowledged"));
        sync(&mut log);
        disk.lose_power(&mut fastrand::Rng::with_seed(seed));
        assert_eq!(recover(&dir, 0).unwrap().1, written);
    }
}

#[test]
fn a_full_disk_at_any_write_keeps_all_that_was_synced() {
    let kinds = [Kind::Command, Kind::Command, Kind::Seal].repeat(3);
    let written = synced_log(&memory_dir(), &kinds);
    for writes in 0..kinds.len() as u64 + 3 {
        let disk = Arc::new(MemoryDisk::default());
        let dir = dir_on(disk.clone(), Path::new("/logs"));
        let mut log = Log::empty(dir.clone(), Position::default());
        disk.run_out_of_space_after(writes);
        let outcome = written.chunks(1).try_for_each(|record| {
            log.append(record, WriteMarks::default()).map(|()| sync(&mut log))
        });
        assert!(outcome.unwrap_err().is_shortage());

        let (mut revived, kept) = recover(&dir, log.synced()).unwrap();
        revived.append(&written[kept.len()..], WriteMarks::default()).unwrap();
        sync(&mut revived);
        disk.lose_power(&mut fastrand::Rng::with_seed(writes));
        assert_eq!(recover(&dir, 0).unwrap().1, written);
    }
}

/// After an eviction of its inode, a file shows what the disk holds, and no sync reports an error.
fn lose_write_back(dir: &LogDir, segment: u64) {
    let mut bytes = contents(dir, segment);
    let lost = bytes.windows(4).rposition(|window| window == b"lost").unwrap();
    bytes[lost..lost + 4].fill(0);
    replace(dir, segment, &bytes);
}

#[test]
fn a_write_back_that_failed_while_the_file_was_closed_fails_the_sync() {
    for later in [None, Some(Kind::Command), Some(Kind::Seal)] {
        let dir = memory_dir();
        let mut log = Log::empty(dir.clone(), Position::default());
        append(&mut log, 1, Kind::Command, b"synced");
        sync(&mut log);
        append(&mut log, 1, Kind::Command, b"lost");
        log.close_files();
        lose_write_back(&dir, 1);
        later.map(|kind| append(&mut log, 1, kind, b"through a new descriptor"));
        let error = log.flush(log.end().index).unwrap().run().unwrap_err();
        assert!(error.is_damage(), "{error}");
    }
}

#[test]
fn a_sealed_segment_is_synced_through_the_descriptor_that_wrote_it() {
    let disk = Arc::new(MemoryDisk::default());
    let dir = dir_on(disk.clone(), Path::new("/logs"));
    let mut log = Log::empty(dir.clone(), Position::default());
    append(&mut log, 1, Kind::Command, b"a message");
    append(&mut log, 1, Kind::Seal, b"");
    // Without its name, only that descriptor reaches the file.
    dir.remove_segment(1).unwrap();
    disk.fail_next_sync();
    let error = log.flush(2).unwrap().run().unwrap_err();
    assert!(error.to_string().contains(".segment"), "{error}");
}

#[test]
fn a_truncation_during_a_sync_is_not_taken_for_a_failed_write_back() {
    let mut log = Log::empty(memory_dir(), Position::default());
    append(&mut log, 1, Kind::Command, b"kept");
    append(&mut log, 1, Kind::Command, b"replaced");
    log.close_files();
    let flush = log.flush(2).unwrap();
    log.truncate(1).unwrap();
    flush.run().unwrap();
}
