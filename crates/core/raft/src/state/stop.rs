//! How far one replica's clean stop has come.

use fairtail_log::Millis;

/// How long a replica waits for an upload that the others can finish without it.
const OPTIONAL_UPLOAD_TIMEOUT: Millis = 5000;

pub(crate) struct StopState {
    /// The index of the last command that the store must have.
    pub upload_through: u64,
    /// Where the log ended when the stop began.
    pub last_index: Option<u64>,
    pub optional_upload_deadline: Millis,
    /// When to ask the leader for the upload again. None while the log waits for an upload slot.
    pub ask_at: Option<Millis>,
    /// The replica has had nothing left to wait for. Only a new command makes it wait again.
    pub is_ready: bool,
    /// The replica takes no further part in the log.
    pub has_closed: bool,
}

impl StopState {
    pub(crate) fn new(upload_through: u64, now: Millis) -> Self {
        Self {
            upload_through,
            last_index: None,
            optional_upload_deadline: now + OPTIONAL_UPLOAD_TIMEOUT,
            ask_at: None,
            is_ready: false,
            has_closed: false,
        }
    }

    pub(crate) fn deadline(&self) -> Option<Millis> {
        self.ask_at.filter(|_| !self.is_ready && !self.has_closed)
    }
}
