//! The form-encoded requests of SQS's Query protocol.

/// At worst, one byte of a form is a name that JSON must escape, with an empty value.
const MAX_GROWTH: usize = 11;

/// The input is a request's body. Its JSON must be an object, and not much larger than it.
pub fn check(input: &[u8]) -> bool {
    let Some(json) = fairtail_sqs::query_to_json(b"Action=SendMessageBatch", input) else {
        return false;
    };
    assert!(json.starts_with('{') && json.len() <= MAX_GROWTH * (input.len() + 1), "{json}");
    true
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_check_reaches_the_decoder() {
        let form = b"DelaySeconds=5&Tag.1.Key=k&Tag.1.Value=a%2Bb&AttributeName.2=All";
        crate::assert_reaches_decoder(super::check, form);
    }
}
