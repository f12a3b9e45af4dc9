//! Lets a simulation plant bugs, to show that its checks catch them. The shipped binary has none of
//! this.

use std::cell::RefCell;

use fairtail_log::LogId;

/// Returns the command to propose in place of a state machine's, if any.
pub type CommandEditor = Box<dyn Fn(LogId, &[u8]) -> Option<Vec<u8>>>;

thread_local! {
    static EDITOR: RefCell<Option<CommandEditor>> = const { RefCell::new(None) };
}

/// Affects the leaders that run on this thread.
pub fn edit_commands(editor: Option<CommandEditor>) {
    EDITOR.set(editor);
}

pub(crate) fn edited(log: LogId, command: &[u8]) -> Option<Vec<u8>> {
    EDITOR.with_borrow(|editor| editor.as_ref()?(log, command))
}
