//! Traces a later error back to the line of the configuration file that caused it.
//!
//! Such an error comes from anywhere in the node, and names a flag or a queue in its text.

use std::path::{Path, PathBuf};

#[derive(Default)]
pub(crate) struct Origins {
    path: PathBuf,
    line_ends: Vec<usize>,
    /// How an error would name each setting, and its place in the text.
    mentions: Vec<(String, usize)>,
}

impl Origins {
    pub(super) fn new(path: &Path, text: &[u8]) -> Self {
        let line_ends = (0..text.len()).filter(|&position| text[position] == b'\n').collect();
        Self { path: path.into(), line_ends, mentions: Vec::new() }
    }

    pub(super) fn add_flag(&mut self, flag: &str, position: usize) {
        self.mentions.push((format!("--{flag}"), position));
    }

    /// With no key, the position is that of the queue as a whole.
    pub(super) fn add_queue(&mut self, name: &str, key: Option<&str>, position: usize) {
        self.mentions.push((format!("the queue {name:?}: {}", key.unwrap_or_default()), position));
    }

    /// Forgets a flag whose value in the file is overridden.
    pub(crate) fn forget(&mut self, flag: &str) {
        self.mentions.retain(|(mention, _)| mention.strip_prefix("--") != Some(flag));
    }

    /// Adds the file and the line of the first setting that `problem` names, if the file has any.
    pub(crate) fn locate(&self, problem: String) -> String {
        let found = self.mentions.iter().filter_map(|(mention, position)| {
            Some((problem.find(mention)?, std::cmp::Reverse(mention.len()), *position))
        });
        let Some((.., position)) = found.min() else { return problem };
        self.at(position, &problem)
    }

    pub(super) fn at(&self, position: usize, problem: &str) -> String {
        let line = 1 + self.line_ends.partition_point(|&end| end < position);
        format!("{}, line {line}: {problem}", self.path.display())
    }
}
