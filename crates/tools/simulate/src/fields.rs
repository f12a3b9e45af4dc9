//! Reads the keys of one TOML table, so that every complaint has a key, a line and a column.

use std::collections::BTreeMap;

use toml::de::{DeTable, DeValue};

use crate::text::{nearest, place, quoted};

pub(crate) struct TableReader<'a> {
    file: &'a str,
    /// None for the top of the file.
    start: Option<usize>,
    /// Each key's position in the file, and its value.
    values: BTreeMap<String, (usize, &'a DeValue<'a>)>,
}

impl<'a> TableReader<'a> {
    /// Letter case, and `_` for `-`, make no difference.
    pub(crate) fn new(
        file: &'a str,
        start: Option<usize>,
        table: &'a DeTable<'a>,
        known: &[&str],
    ) -> Result<Self, String> {
        let mut fields = Self { file, start, values: BTreeMap::new() };
        for (key, value) in table {
            let position = key.span().start;
            let name = key.get_ref().to_lowercase().replace('_', "-");
            if !known.contains(&name.as_str()) {
                let key = quoted(key.get_ref());
                let nearest = nearest(&name, known.iter().copied());
                let table = if start.is_some() { " in [[tenants]]" } else { "" };
                let problem =
                    format!("unknown key {key}{table}; the nearest known one is {nearest:?}");
                return Err(fields.at(position, &problem));
            }
            if fields.values.insert(name.clone(), (position, value.get_ref())).is_some() {
                return Err(fields.at(position, &format!("{name:?} is set twice; remove one")));
            }
        }
        Ok(fields)
    }

    pub(crate) fn value(&self, key: &str) -> Option<&'a DeValue<'a>> {
        self.values.get(key).map(|&(_, value)| value)
    }

    pub(crate) fn get<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let Some(value) = self.value(key) else { return Ok(None) };
        let text = scalar(value).map_err(|problem| self.about(key, &problem))?;
        let refusal = |rule| self.about(key, &format!("cannot be {}; {rule}", quoted(&text)));
        parse(&text).map(Some).map_err(refusal)
    }

    pub(crate) fn missing(&self, key: &str) -> String {
        self.about(key, "is missing")
    }

    /// An error at the key's position, or at its table's if the key is missing.
    pub(crate) fn about(&self, key: &str, problem: &str) -> String {
        let problem = format!("{key:?} {problem}");
        match self.values.get(key).map(|&(position, _)| position).or(self.start) {
            Some(position) => self.at(position, &problem),
            None => problem,
        }
    }

    pub(crate) fn at(&self, position: usize, problem: &str) -> String {
        format!("{}: {problem}", place(self.file.as_bytes(), position))
    }
}

/// A value means the same with and without quotes, as a tag's does.
pub(crate) fn scalar(value: &DeValue) -> Result<String, String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(flag) => Ok(flag.to_string()),
        other => Err(format!("takes a string or a number, not this {}", other.type_str())),
    }
}
