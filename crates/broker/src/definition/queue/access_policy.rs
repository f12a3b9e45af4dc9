//! The `Policy` attribute: an IAM policy document, which is stored and not enforced.

use serde_json::Value;

pub const MAX_STATEMENTS: usize = 20;
/// The version of a policy that names none.
pub const DEFAULT_VERSION: &str = "2008-10-17";

/// A policy may write a list of one statement as that statement alone.
pub fn statements(policy: &Value) -> &[Value] {
    match &policy["Statement"] {
        Value::Array(all) => all,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

pub(super) fn is_valid(text: &str) -> bool {
    let policy = serde_json::from_str(text).ok().filter(Value::is_object);
    policy.is_some_and(|policy| statements(&policy).len() <= MAX_STATEMENTS)
}

/// Two policies mean the same if their canonical forms are equal.
pub(super) fn canonical(text: &str) -> Option<Value> {
    let mut policy: serde_json::Map<String, Value> = serde_json::from_str(text).ok()?;
    policy.entry("Version").or_insert_with(|| DEFAULT_VERSION.into());
    Some(normalized(policy.into()))
}

/// Every list in a policy is a set, and a set of one can be written as its item.
fn normalized(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().map(|(key, value)| (key, normalized(value))).collect()
        }
        Value::Array(items) => {
            let mut items: Vec<_> = items.into_iter().map(normalized).collect();
            items.sort_by_cached_key(Value::to_string);
            items.dedup();
            if items.len() == 1 { items.remove(0) } else { items.into() }
        }
        other => other,
    }
}
