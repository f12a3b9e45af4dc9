//! Asks for confirmation before a command destroys something.

use std::io::{BufRead, IsTerminal, Read, Write};

use clap::Args;
use fairtail_simulate::printable;

use crate::failure::{Failure, Outcome};

const MAX_ANSWER_BYTES: u64 = 1024;

#[derive(Args)]
pub(crate) struct Confirm {
    /// Do not ask first; needed where there is no terminal
    #[arg(long, short)]
    yes: bool,
}

impl Confirm {
    /// `event` reads like "delete the queue jobs".
    pub(crate) fn ask(&self, event: &str) -> Outcome {
        if self.yes {
            return Ok(());
        }
        let input = std::io::stdin();
        let mut prompt = std::io::stderr();
        if !input.is_terminal() || !prompt.is_terminal() {
            return Err(Failure::bad_input(format!("this would {event}; add --yes to do that")));
        }
        let mut answer = String::new();
        write!(prompt, "This will {}. Go on? [y/N] ", printable(event))
            .and_then(|()| input.lock().take(MAX_ANSWER_BYTES).read_line(&mut answer))
            .map_err(|error| format!("cannot ask: {error}; add --yes"))?;
        match &*answer.trim().to_lowercase() {
            "y" | "yes" => Ok(()),
            _ => Err(String::from("nothing was changed").into()),
        }
    }
}
