//! Reads a filter policy. Stored policies are read again at each start, so no later release may
//! refuse what this one takes.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Bound::{Excluded, Included, Unbounded};

use serde_json::{Map, Value};

use super::input::{Path, Scalar, scaled};
use super::rule::{Pattern, Rule};
use super::{Clause, Filter};

const MAX_POLICY_BYTES: usize = 256 * 1024;
const MAX_KEYS: usize = 5;
const MAX_COMBINATIONS: usize = 150;
const MAX_WILDCARDS: usize = 3;
const MAX_EXCLUDED_PATTERNS: usize = 20;
const OPERATORS: [&str; 8] = [
    "anything-but",
    "cidr",
    "equals-ignore-case",
    "exists",
    "numeric",
    "prefix",
    "suffix",
    "wildcard",
];

struct Parser {
    reads_body: bool,
    keys: BTreeSet<Path>,
}

impl Filter {
    /// None for a policy that is empty, and so lets everything pass.
    pub fn parse(policy: &str, reads_body: bool) -> Result<Option<Self>, String> {
        if policy.len() > MAX_POLICY_BYTES {
            return Err(format!("a policy has at most {MAX_POLICY_BYTES} bytes"));
        }
        let members: Map<_, _> = match policy {
            "" => Map::new(),
            _ => serde_json::from_str(policy)
                .map_err(|error| format!("it is not a JSON object: {error}"))?,
        };
        if members.is_empty() {
            return Ok(None);
        }
        let (mut parser, mut root) =
            (Parser { reads_body, keys: BTreeSet::new() }, Clause::default());
        parser.add(&mut root, members, Path::root(reads_body), 1)?;
        Ok(Some(Self { reads_body, root }))
    }
}

fn is_or(key: &str, items: &[Value]) -> bool {
    let is_branch = |item: &Value| {
        item.as_object()
            .is_some_and(|members| !members.keys().any(|key| OPERATORS.contains(&&**key)))
    };
    key == "$or" && items.len() >= 2 && items.iter().all(is_branch)
}

impl Parser {
    /// Returns how many combinations the members make.
    fn add(
        &mut self,
        clause: &mut Clause,
        members: Map<String, Value>,
        path: Path,
        depth: usize,
    ) -> Result<usize, String> {
        if members.is_empty() {
            return Err("an object in it is empty".into());
        }
        let mut combinations = 1;
        for (key, value) in members {
            combinations *= match value {
                Value::Object(nested) if self.reads_body => {
                    self.add(clause, nested, path.join(&key), depth + 1)?
                }
                Value::Object(_) => {
                    return Err(format!(
                        "{key:?} is nested, which needs the FilterPolicyScope MessageBody; rules go in an array"
                    ));
                }
                Value::Array(items) if is_or(&key, &items) => {
                    self.add_or(clause, items, path, depth)?
                }
                Value::Array(items) if !items.is_empty() => {
                    let rules: Vec<_> = items
                        .into_iter()
                        .map(rule)
                        .collect::<Result<_, _>>()
                        .map_err(|cause| format!("in {key:?}, {cause}"))?;
                    let (path, count) = (path.join(&key), rules.len());
                    self.keys.insert(path);
                    clause.keys.push((path, rules));
                    count * depth
                }
                _ => {
                    return Err(format!(
                        "{key:?} must be an object, or an array that is not empty"
                    ));
                }
            };
            if self.keys.len() > MAX_KEYS {
                return Err(format!("a policy has at most {MAX_KEYS} keys"));
            }
            if combinations > MAX_COMBINATIONS {
                return Err(format!(
                    "it is too complex: its rules make over {MAX_COMBINATIONS} combinations"
                ));
            }
        }
        Ok(combinations)
    }

    fn add_or(
        &mut self,
        clause: &mut Clause,
        items: Vec<Value>,
        path: Path,
        depth: usize,
    ) -> Result<usize, String> {
        let (mut branches, mut combinations) = (Vec::new(), 0);
        for item in items {
            let (Value::Object(members), mut branch) = (item, Clause::default()) else { continue };
            combinations += self.add(&mut branch, members, path, depth)?;
            branches.push(branch);
        }
        clause.ors.push(branches);
        Ok(combinations)
    }
}

fn only_member(members: Map<String, Value>) -> Result<(String, Value), String> {
    let mut members = members.into_iter();
    members.next().filter(|_| members.len() == 0).ok_or("a rule has exactly one operator".into())
}

fn rule(value: Value) -> Result<Rule, String> {
    let Value::Object(members) = value else {
        return Scalar::of(value).map(Rule::Equals).ok_or("a rule cannot be an array".into());
    };
    let (operator, operand) = only_member(members)?;
    let text = || operand.as_str().ok_or_else(|| format!("{operator} takes a string"));
    match &*operator {
        "prefix" | "suffix" | "wildcard" => pattern(&operator, text()?).map(Rule::Matches),
        "equals-ignore-case" => Ok(Rule::EqualsIgnoringCase(text()?.chars().flat_map(char::to_lowercase).collect())),
        "cidr" => block(text()?).ok_or("cidr takes a block such as 10.0.0.0/24".into()),
        "exists" => operand.as_bool().map(Rule::Exists).ok_or("exists takes true or false".into()),
        "numeric" => range(&operand).ok_or(r#"numeric takes a comparison such as [">", 5], or a range such as [">=", 1, "<", 5] whose bottom is less than its top"#.into()),
        "anything-but" => anything_but(operand),
        _ => Err(format!("{operator:?} is not an operator; these are: {}", OPERATORS.join(", "))),
    }
}

fn pattern(operator: &str, text: &str) -> Result<Pattern, String> {
    let parts = match operator {
        "prefix" => vec![text, ""],
        "suffix" => vec!["", text],
        "wildcard" if text.matches('*').count() <= MAX_WILDCARDS => text.split('*').collect(),
        "wildcard" => return Err(format!("a wildcard has at most {MAX_WILDCARDS} stars")),
        _ => {
            return Err(format!(
                "anything-but takes prefix, suffix or wildcard, and not {operator:?}"
            ));
        }
    };
    Ok(Pattern(parts.into_iter().map(String::from).collect()))
}

fn one_or_more(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) if !items.is_empty() => items,
        one => vec![one],
    }
}

fn anything_but(operand: Value) -> Result<Rule, String> {
    if let Value::Object(members) = operand {
        let (operator, texts) = only_member(members)?;
        let texts = Some(one_or_more(texts)).filter(|texts| texts.len() <= MAX_EXCLUDED_PATTERNS);
        let texts = texts.ok_or_else(|| {
            format!("anything-but takes at most {MAX_EXCLUDED_PATTERNS} patterns")
        })?;
        let parse = |text: &Value| {
            pattern(
                &operator,
                text.as_str()
                    .ok_or_else(|| format!("in anything-but, {operator} takes a string"))?,
            )
        };
        return texts.iter().map(parse).collect::<Result<_, _>>().map(Rule::AnythingButMatches);
    }
    let excluded = one_or_more(operand)
        .into_iter()
        .map(|value| Scalar::of(value).ok_or("anything-but takes a value, or a list of values"));
    let mut excluded = excluded.collect::<Result<Vec<_>, _>>()?;
    excluded.sort_unstable();
    Ok(Rule::AnythingBut(excluded))
}

fn block(text: &str) -> Option<Rule> {
    let (address, bits) = text.split_once('/')?;
    let (address, bits): (IpAddr, u32) = (address.parse().ok()?, bits.parse().ok()?);
    (bits <= if address.is_ipv4() { 32 } else { 128 }).then_some(Rule::InBlock(address, bits))
}

fn range(operand: &Value) -> Option<Rule> {
    let (pairs, []) = operand.as_array()?.as_chunks() else { return None };
    let terms = pairs
        .iter()
        .map(|[operator, number]| Some((operator.as_str()?, scaled(number.as_number()?))));
    let bound = |(operator, number): (&str, i128)| {
        if operator.ends_with('=') { Included(number) } else { Excluded(number) }
    };
    Some(match terms.collect::<Option<Vec<_>>>()?[..] {
        [("=", number)] => Rule::Equals(Scalar::Number(number)),
        [low @ (">" | ">=", _)] => Rule::Between(bound(low), Unbounded),
        [high @ ("<" | "<=", _)] => Rule::Between(Unbounded, bound(high)),
        [low @ (">" | ">=", bottom), high @ ("<" | "<=", top)] if bottom < top => {
            Rule::Between(bound(low), bound(high))
        }
        _ => return None,
    })
}
