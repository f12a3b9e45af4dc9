//! Why a queue's definition, or a change to it, was refused.

use std::fmt::Display;

use fairtail_queue::SettingsError;

use crate::Error;

/// A message may quote its request, and must not grow with it.
const MAX_MESSAGE_LEN: usize = 500;

#[derive(Debug, thiserror::Error)]
pub enum DefinitionError {
    /// An attribute is unknown, or this queue cannot have it.
    #[error("{}", truncated(.0))]
    AttributeName(String),
    #[error("{}", truncated(.0))]
    AttributeValue(String),
    #[error("A queue of this name exists, with other attributes.")]
    Conflict,
    /// Any other invalid value, or a failure to carry the definition out.
    #[error("{}", broker_message(.0))]
    Broker(#[from] Error),
}

impl DefinitionError {
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Broker(Error::Unavailable(_)))
    }

    pub fn unknown_attribute(name: &str) -> Self {
        Self::AttributeName(format!("Unknown attribute {name:?}."))
    }

    pub(super) fn invalid_attribute(name: &str, reason: impl Display) -> Self {
        Self::AttributeValue(format!("The value of {name} is invalid: {reason}."))
    }

    pub(super) fn invalid(parameter: &str, reason: impl Display) -> Self {
        Error::Invalid(format!("The value of {parameter} is invalid: {reason}.")).into()
    }
}

impl From<SettingsError> for DefinitionError {
    fn from(error: SettingsError) -> Self {
        Self::Broker(error.into())
    }
}

fn broker_message(error: &Error) -> String {
    match error {
        Error::NotFound => "The specified queue does not exist.".into(),
        other => truncated(&other.to_string()).into(),
    }
}

fn truncated(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE_LEN)]
}
