//! All that a command prints. Names, bodies and a server's errors are untrusted, so only
//! [`print_raw`] lets terminal control characters through.

use std::fmt::Write as _;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use fairtail_simulate::printable;
use serde::Serialize;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::failure::{Exit, Failure, Outcome};

/// A wider cell does not widen its column, and so misaligns only its own row.
const MAX_COLUMN_WIDTH: usize = 130;
/// The end of the year 9999, past which a time cannot be formatted.
const LAST_MILLISECOND: u64 = 253_402_300_799_999;

/// Prints why a command failed, in one line, and returns its exit code.
pub fn report(failure: Failure) -> ExitCode {
    if failure.exit != Exit::BrokenPipe {
        let words: Vec<_> = failure.cause.split_whitespace().collect();
        note(format!("fairtail: {}", words.join(" ")));
    }
    ExitCode::from(failure.exit as u8)
}

/// One line on standard output.
pub fn print(line: impl AsRef<str>) -> Outcome {
    print_raw(printable(line.as_ref()) + "\n")
}

/// One line on standard error. A failure to write it is ignored.
pub fn note(line: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line.as_ref()));
}

pub fn print_raw(bytes: impl AsRef<[u8]>) -> Outcome {
    let mut out = std::io::stdout().lock();
    out.write_all(bytes.as_ref()).and_then(|()| out.flush()).map_err(|error| {
        let exit =
            if error.kind() == ErrorKind::BrokenPipe { Exit::BrokenPipe } else { Exit::Failed };
        Failure::new(exit, format!("cannot print: {error}"))
    })
}

/// Ignores a closed standard output, for a command that has more to do or whose exit code matters.
pub(crate) fn ignore_broken_pipe(printed: Outcome) -> Outcome {
    printed.or_else(|failure| if failure.exit == Exit::BrokenPipe { Ok(()) } else { Err(failure) })
}

pub(crate) fn print_json(value: &Value) -> Outcome {
    print_raw(safe_json(&format!("{value:#}\n")))
}

/// One record of JSON Lines.
pub(crate) fn print_json_line(value: &Value) -> Outcome {
    print_raw(safe_json(&format!("{value}\n")))
}

/// Escapes the characters that could control a terminal. JSON itself escapes only those below the
/// space.
pub(crate) fn safe_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for letter in json.chars() {
        if letter <= '~' || printable(letter.encode_utf8(&mut [0; 4])).starts_with(letter) {
            safe.push(letter);
            continue;
        }
        for unit in letter.encode_utf16(&mut [0; 2]) {
            let _ = write!(safe, "\\u{unit:04x}");
        }
    }
    safe
}

pub(crate) fn print_table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Outcome {
    print_columns([heading.map(String::from)].into_iter().chain(rows))
}

/// Prints one `label: value` a line, aligned.
pub(crate) fn print_fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> Outcome {
    print_columns(fields.into_iter().map(|(label, value)| [format!("{label}:"), value]))
}

fn print_columns<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> Outcome {
    let rows: Vec<_> = rows.map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].width());
        widths.filter(|&width| width <= MAX_COLUMN_WIDTH).max().unwrap_or(0)
    });
    let mut text = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(widths).take(N - 1) {
            text += cell;
            text += &" ".repeat(width.saturating_sub(cell.width()) + 2);
        }
        text += &row[N - 1];
        text.push('\n');
    }
    print_raw(text)
}

/// A field of the API's answer, for a table. Null and an empty list are a dash.
pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Bool(is_so) => if *is_so { "yes" } else { "no" }.into(),
        Value::String(text) if text.is_empty() => "\"\"".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// A field in bytes.
pub(crate) fn size_cell(bytes: &Value) -> String {
    bytes.as_u64().map_or_else(|| cell(bytes), |bytes| ByteSize(bytes).display().si().to_string())
}

/// A field in milliseconds, as one word.
pub(crate) fn time_cell(millis: &Value) -> String {
    let Some(millis) = millis.as_f64() else { return cell(millis) };
    let seconds = (millis / 1e3) as u64;
    match seconds {
        0 => format!("{millis:.0}ms"),
        1..60 => format!("{:.1}s", millis / 1e3),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// A field in milliseconds since 1970, in UTC.
pub(crate) fn instant_cell(millis: &Value) -> String {
    let millis = millis.as_u64().unwrap_or(0).min(LAST_MILLISECOND);
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis)).to_string()
}

/// The items of a list in the API's answer.
pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Each member of an object in the API's answer, as `key=value`.
pub(crate) fn key_values(object: &Value) -> impl Iterator<Item = String> {
    object.as_object().into_iter().flatten().map(|(key, value)| format!("{key}={}", cell(value)))
}

/// Such as "3 messages".
pub(crate) fn messages(count: impl Serialize) -> String {
    counted(count, "message", "messages")
}

/// Such as "3 queues and streams".
pub(crate) fn logs(count: impl Serialize) -> String {
    counted(count, "queue or stream", "queues and streams")
}

/// Such as "1 replica" or "2 replicas".
pub(crate) fn counted(count: impl Serialize, one: &str, many: &str) -> String {
    let count = json!(count);
    format!("{} {}", cell(&count), if count == 1 { one } else { many })
}
