//! Writes the Query protocol's XML responses. A list's items repeat with no wrapper.

use fairtail_broker::definition::queue::is_allowed_char;
use serde_json::Value;

use crate::query::MAPS;

const START: &str = r#"<?xml version="1.0"?>"#;
const NAMESPACE: &str = r#"xmlns="http://queue.amazonaws.com/doc/2012-11-05/""#;

pub(crate) fn response(action: &str, result: Option<&Value>, request_id: &str) -> Vec<u8> {
    let mut xml = format!("{START}<{action}Response {NAMESPACE}>");
    if let Some(result) = result {
        element(&mut xml, action, &format!("{action}Result"), result);
    }
    xml += &format!(
        "<ResponseMetadata><RequestId>{request_id}</RequestId></ResponseMetadata></{action}Response>"
    );
    xml.into()
}

pub(crate) fn error(fault: &str, code: &str, message: &str, request_id: &str) -> Vec<u8> {
    let mut xml =
        format!("{START}<ErrorResponse {NAMESPACE}><Error><Type>{fault}</Type><Code>{code}</Code>");
    wrap(&mut xml, "Message", |xml| text(xml, message));
    xml += &format!("<Detail/></Error><RequestId>{request_id}</RequestId></ErrorResponse>");
    xml.into()
}

fn wrap(xml: &mut String, name: &str, content: impl FnOnce(&mut String)) {
    xml.extend(["<", name, ">"]);
    content(xml);
    xml.extend(["</", name, ">"]);
}

/// A parser would turn a bare carriage return into a line feed. Only an error can quote a
/// character that XML lacks.
fn text(xml: &mut String, text: &str) {
    let escaped = quick_xml::escape::escape(text).replace('\r', "&#xD;");
    xml.extend(
        escaped.chars().map(|c| if is_allowed_char(c) { c } else { char::REPLACEMENT_CHARACTER }),
    );
}

/// `name` needs no escaping: user input appears only in map keys, which are written as content.
fn element(xml: &mut String, action: &str, name: &str, value: &Value) {
    match (value, MAPS.iter().find(|map| map.1 == name)) {
        (Value::Object(entries), Some(&(entry, _, key_name))) => {
            for (key, value) in entries {
                wrap(xml, entry, |xml| {
                    wrap(xml, key_name, |xml| text(xml, key));
                    element(xml, action, "Value", value);
                });
            }
        }
        (Value::Object(members), _) if members.is_empty() => xml.extend(["<", name, "/>"]),
        (Value::Object(members), _) => wrap(xml, name, |xml| {
            members.iter().for_each(|(name, value)| element(xml, action, name, value));
        }),
        (Value::Array(items), _) => {
            let item = match name {
                "Messages" => "Message",
                "Failed" => "BatchResultErrorEntry",
                "Successful" | "Results" => &format!("{action}ResultEntry"),
                _ => "QueueUrl",
            };
            items.iter().for_each(|value| element(xml, action, item, value));
        }
        (Value::String(string), _) => wrap(xml, name, |xml| text(xml, string)),
        (plain, _) => wrap(xml, name, |xml| *xml += &plain.to_string()),
    }
}
