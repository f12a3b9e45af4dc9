//! Why a command failed, and the exit code that tells a script. `docs/cli.md` lists the codes.

use std::process::ExitCode;

use super::output::note;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Exit {
    /// Whoever read the output has seen enough, as `head` has. That is no error.
    ReaderGone = 0,
    Failed = 1,
    /// The command line, a file or a value is wrong.
    BadInput = 2,
    NotFound = 3,
    NotAllowed = 4,
    /// The node cannot be reached, or cannot answer now.
    Unavailable = 5,
}

pub(crate) struct Failure {
    pub exit: Exit,
    pub cause: String,
    /// A request went out, and no refusal came back.
    pub may_have_acted: bool,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub(crate) fn new(exit: Exit, cause: impl Into<String>) -> Self {
        Self { exit, cause: cause.into(), may_have_acted: false }
    }

    pub(crate) fn bad_input(cause: impl Into<String>) -> Self {
        Self::new(Exit::BadInput, cause)
    }

    /// Says why in one line.
    pub(crate) fn report(self) -> ExitCode {
        if self.exit != Exit::ReaderGone {
            let words: Vec<_> = self.cause.split_whitespace().collect();
            note(format!("fairtail: {}", words.join(" ")));
        }
        ExitCode::from(self.exit as u8)
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::new(Exit::Failed, cause)
    }
}
