//! Text that comes from a user's file, and text for people to read.

use fairtail_queue::Millis;

/// A file's text, without its byte-order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<&str, String> {
    const FIX: &str = "save it as UTF-8 text (in a spreadsheet, as \"CSV UTF-8\")";
    if bytes.contains(&0) {
        return Err(format!("it is UTF-16, a workbook or another binary format; {FIX}"));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        format!("{}: this is not UTF-8; {FIX}", place(bytes, error.valid_up_to()))
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// The line of a byte. A line ends with LF, CRLF or CR.
pub(crate) fn line_of(bytes: &[u8], position: usize) -> usize {
    let ends =
        |&n: &usize| bytes[n] == b'\n' || bytes[n] == b'\r' && bytes.get(n + 1) != Some(&b'\n');
    1 + (0..position.min(bytes.len())).filter(ends).count()
}

/// The line and column of a byte.
pub(crate) fn place(bytes: &[u8], position: usize) -> String {
    let before = &bytes[..position.min(bytes.len())];
    let start = before.rsplit(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let column = 1 + String::from_utf8_lossy(start).chars().count();
    format!("line {}, column {column}", line_of(bytes, position))
}

pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> &'a str {
    let word = shortened(word, 64).to_lowercase();
    let likeness = |known: &&str| (1e6 * strsim::jaro_winkler(known, &word)) as u32;
    known.into_iter().max_by_key(likeness).unwrap_or_default()
}

/// With escapes for the characters that could steer a terminal, or that XML forbids.
pub fn printable(text: &str) -> String {
    let mut out = String::new();
    for letter in text.chars() {
        let is_special = matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
        if letter.is_control() || is_special {
            out.extend(letter.escape_default());
        } else {
            out.push(letter);
        }
    }
    out
}

pub(crate) fn shortened(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text, 60))
}

pub(crate) fn time(millis: Millis) -> String {
    let units = [(86_400_000, 2, "d"), (3_600_000, 2, "h"), (60_000, 2, "min"), (1000, 1, "s")];
    match units.into_iter().find(|(length, min, _)| millis >= length * min) {
        Some((length, _, unit)) => {
            format!("{} {unit}", (millis as f64 / length as f64 * 10.0).round() / 10.0)
        }
        None => format!("{millis} ms"),
    }
}

/// Never rounds to 0% or 100%, which are kept for exactly none and all.
pub(crate) fn percent(share: Option<f64>) -> String {
    match share.map(|share| 100.0 * share) {
        None => "-".into(),
        Some(percent) if percent > 0.0 && percent < 1.0 => "<1%".into(),
        Some(percent) if percent > 99.0 && percent < 100.0 => ">99%".into(),
        Some(percent) => format!("{percent:.0}%"),
    }
}

pub(crate) fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub(crate) fn counted(number: u64, thing: &str) -> String {
    format!("{} {thing}{}", grouped(number), if number == 1 { "" } else { "s" })
}
