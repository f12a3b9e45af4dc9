//! What the three batch actions share. A malformed batch is refused whole; a bad entry fails alone.

use fairtail_broker::definition::queue::is_name;
use fairtail_broker::queue::Refusal;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, required};
use crate::fields::{List, Text};

const MAX_ENTRIES: usize = 10;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", bound = "E: Deserialize<'de>, 'de: 'a")]
pub(crate) struct BatchRequest<'a, E> {
    pub queue_url: Option<Text<'a>>,
    #[serde(default)]
    pub entries: List<E, MAX_ENTRIES>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct BatchResult<'a, T> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    successful: Vec<SuccessfulEntry<'a, T>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failed: Vec<FailedEntry<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct SuccessfulEntry<'a, T> {
    id: Text<'a>,
    #[serde(flatten)]
    result: T,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct FailedEntry<'a> {
    id: Text<'a>,
    code: &'static str,
    message: String,
    sender_fault: bool,
}

pub(crate) fn check_ids<'a>(
    ids: impl ExactSizeIterator<Item = Option<Text<'a>>>,
) -> Result<Vec<Text<'a>>, Error> {
    match ids.len() {
        0 => return Err(ErrorKind::EmptyBatchRequest.with("A batch needs at least one entry.")),
        1..=MAX_ENTRIES => {}
        _ => {
            return Err(
                ErrorKind::TooManyEntriesInBatchRequest.with("A batch has at most 10 entries.")
            );
        }
    }
    let mut checked = Vec::with_capacity(ids.len());
    for id in ids {
        let id = required(id, "Id")?;
        if !is_name(&id) {
            return Err(ErrorKind::InvalidBatchEntryId
                .with("An entry's id is 1 to 80 letters, digits, hyphens or underscores."));
        }
        if checked.contains(&id) {
            return Err(
                ErrorKind::BatchEntryIdsNotDistinct.with(format!("The id {} is repeated.", &*id))
            );
        }
        checked.push(id);
    }
    Ok(checked)
}

/// Returns the valid entries, for the broker, and a provisional outcome for every entry.
pub(crate) fn split<A, T>(
    entries: impl Iterator<Item = Result<(A, T), Error>>,
) -> (Vec<A>, Vec<Result<T, Error>>) {
    let mut accepted = Vec::with_capacity(entries.size_hint().0);
    let mut keep = |(entry, result)| {
        accepted.push(entry);
        result
    };
    let outcomes = entries.map(|entry| entry.map(&mut keep)).collect();
    (accepted, outcomes)
}

/// Fails the entries that the broker refused. Its positions count only the entries that it was
/// given.
pub(crate) fn refuse<T>(outcomes: &mut [Result<T, Error>], refused: Vec<Refusal>) {
    for refusal in refused.into_iter().rev() {
        let mut given = outcomes.iter_mut().filter(|outcome| outcome.is_ok());
        if let Some(outcome) = given.nth(refusal.position as usize) {
            *outcome = Err(refusal.into());
        }
    }
}

/// The outcome of an action that is a batch of one.
pub(crate) fn only<T>(mut outcomes: Vec<Result<T, Error>>) -> Result<T, Error> {
    outcomes.pop().expect("each entry has an outcome")
}

impl<'a, T> BatchResult<'a, T> {
    pub(crate) fn new(ids: Vec<Text<'a>>, outcomes: Vec<Result<T, Error>>) -> Self {
        let mut batch = Self { successful: Vec::with_capacity(ids.len()), failed: Vec::new() };
        for (id, outcome) in ids.into_iter().zip(outcomes) {
            match outcome {
                Ok(result) => batch.successful.push(SuccessfulEntry { id, result }),
                Err(Error { kind, message }) => {
                    let (_, code, status) = kind.names();
                    batch.failed.push(FailedEntry {
                        id,
                        code,
                        message,
                        sender_fault: status < 500,
                    });
                }
            }
        }
        batch
    }
}
