//! Field types for requests. They borrow from the body, and keep only as much of a list or a map as
//! it takes to see that it is over its limit.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use fairtail_broker::queue::is_tenant;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use crate::error::{Error, invalid};

/// Replaces text that is not valid Unicode. SQS allows this character nowhere, so the field's own
/// check refuses it, and in a batch only that entry fails. U+FFFD would not do, since a message may
/// contain it.
pub(crate) const NOT_TEXT: &str = "\u{FFFF}";

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(transparent)]
pub(crate) struct Text<'a>(Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match RawText::deserialize(deserializer)?.0 {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).map_err(serde::de::Error::custom)?.into(),
            // The string had escapes, which may encode half a surrogate pair.
            Cow::Owned(bytes) => String::from_utf8(bytes).map_or(NOT_TEXT.into(), Cow::Owned),
        }))
    }
}

impl From<String> for Text<'_> {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A string that may not be valid Unicode, such as one with half a surrogate pair. In a message
/// that is the sender's error, not a malformed request.
pub(crate) struct RawText<'a>(pub Cow<'a, [u8]>);

impl<'de: 'a, 'a> Deserialize<'de> for RawText<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Raw;
        impl<'de> Visitor<'de> for Raw {
            type Value = RawText<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(RawText(bytes.into()))
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(RawText(bytes.to_vec().into()))
            }
        }
        deserializer.deserialize_bytes(Raw)
    }
}

/// Holds one item more than `MAX` if there were more. Null is empty.
pub(crate) struct List<T, const MAX: usize>(pub Vec<T>);

/// Holds one pair more than `MAX` if there were more. Null is empty.
pub(crate) struct Map<K, V, const MAX: usize>(pub BTreeMap<K, V>);

impl<T, const MAX: usize> Default for List<T, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K, V, const MAX: usize> Default for Map<K, V, MAX> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

struct Capped<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for Capped<List<T, MAX>> {
    type Value = List<T, MAX>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(List::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut kept = Vec::new();
        while kept.len() <= MAX {
            let Some(item) = items.next_element()? else { return Ok(List(kept)) };
            kept.push(item);
        }
        IgnoredAny.visit_seq(items).map(|_| List(kept))
    }
}

impl<'de, K, V, const MAX: usize> Visitor<'de> for Capped<Map<K, V, MAX>>
where
    K: Deserialize<'de> + Ord,
    V: Deserialize<'de>,
{
    type Value = Map<K, V, MAX>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Map::default())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Self::Value, A::Error> {
        let mut kept = BTreeMap::new();
        while kept.len() <= MAX {
            let Some((key, value)) = pairs.next_entry()? else { return Ok(Map(kept)) };
            kept.insert(key, value);
        }
        IgnoredAny.visit_map(pairs).map(|_| Map(kept))
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for List<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Capped::<Self>(PhantomData))
    }
}

impl<'de, K, V, const MAX: usize> Deserialize<'de> for Map<K, V, MAX>
where
    K: Deserialize<'de> + Ord,
    V: Deserialize<'de>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Capped::<Self>(PhantomData))
    }
}

/// Checks a FIFO queue's ids, and a tenant's name.
pub(crate) fn check_id<'a>(
    id: &'a Option<Text<'_>>,
    parameter: &str,
) -> Result<Option<&'a str>, Error> {
    // SQS has one rule for all its ids.
    if !id.as_deref().is_none_or(is_tenant) {
        return Err(invalid(parameter, "it is 1 to 128 letters, digits or punctuation marks"));
    }
    Ok(id.as_deref())
}
