use fairtail_raft::DiskError;

/// What a group needs to know of a file's error.
pub(crate) fn disk_error(error: fairtail_storage::Error) -> DiskError {
    DiskError { message: error.to_string().into(), is_shortage: error.is_shortage() }
}
