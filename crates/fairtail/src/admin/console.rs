//! The console's files, which are part of the binary.

/// Returns the file at `path`, after its content type.
pub(super) fn file(path: &str) -> Option<(&'static str, &'static [u8])> {
    (path == "/").then_some(("text/html; charset=utf-8", b"<!doctype html><title>fairtail</title>"))
}
