//! Finds a trace's header, and with it the delimiter and the columns.

use csv::{Reader, ReaderBuilder, StringRecord};

use crate::text::{line_of, nearest, quoted};

/// A title or notes may come first.
const ROWS_SEARCHED: usize = 50;
const MAX_HEADING_LEN: usize = 100;
const MAX_HEADINGS_LISTED: usize = 30;
/// Each column's name, and the others that it goes by.
const NAMES: [&[&str]; 3] =
    [&["time", "timestamp"], &["tenant", "tenantid", "messagegroupid"], &["duration"]];

#[derive(Clone, Copy)]
pub(super) struct Column {
    pub name: &'static str,
    pub index: usize,
    /// The unit of its plain numbers, if the heading gives one.
    pub unit: Option<Unit>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    /// From a heading's last letters, in lower case.
    fn of(suffix: &str) -> Option<Self> {
        Some(match suffix {
            "s" | "sec" | "secs" | "seconds" => Self::Seconds,
            "ms" | "millis" | "milliseconds" => Self::Millis,
            "us" | "µs" | "μs" | "micros" | "microseconds" => Self::Micros,
            "ns" | "nanos" | "nanoseconds" => Self::Nanos,
            _ => return None,
        })
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Millis => "milliseconds",
            Self::Micros => "microseconds",
            Self::Nanos => "nanoseconds",
        }
    }

    pub(super) fn to_millis(self, number: f64) -> f64 {
        match self {
            Self::Seconds => number * 1e3,
            Self::Millis => number,
            Self::Micros => number / 1e3,
            Self::Nanos => number / 1e6,
        }
    }
}

pub(super) struct Header {
    pub delimiter: u8,
    pub width: usize,
    pub time: Column,
    pub tenant: Column,
    pub duration: Column,
    cells: StringRecord,
}

impl Header {
    /// Returns the header, and a reader that is at the row after it.
    /// `headings` are those that flags give for the time, the tenant and the duration.
    pub(super) fn find<'a>(
        file: &'a str,
        headings: &[Option<String>; 3],
    ) -> Result<(Self, Reader<&'a [u8]>), String> {
        // The likeliest header has the most known headings, and then the most cells.
        let mut closest = ((0, 0), "there is no header".to_string());
        for delimiter in *b",;\t|" {
            let mut reader = ReaderBuilder::new()
                .has_headers(false)
                .flexible(true)
                .delimiter(delimiter)
                .from_reader(file.as_bytes());
            let mut cells = StringRecord::new();
            for _ in 0..ROWS_SEARCHED {
                if !reader.read_record(&mut cells).map_err(|error| error.to_string())? {
                    break;
                }
                let line = || line_of(file.as_bytes(), reader.position().byte() as usize - 1);
                let found = std::array::from_fn(|at| match &headings[at] {
                    Some(heading) => columns_headed(&cells, NAMES[at][0], heading),
                    None => columns(&cells, NAMES[at]),
                });
                if let [[time], [tenant], [duration]] = found.each_ref().map(Vec::as_slice) {
                    let time = *time;
                    let tenant = *tenant;
                    let duration = *duration;
                    let width = cells.len();
                    return Ok((Self { delimiter, width, time, tenant, duration, cells }, reader));
                }
                let known = found.iter().filter(|columns| !columns.is_empty()).count();
                let likeness = (known, cells.iter().filter(|cell| !cell.trim().is_empty()).count());
                if likeness > closest.0 {
                    let error = header_error(&cells, &found, headings);
                    closest = (likeness, format!("line {}: {error}", line()));
                }
            }
        }
        Err(format!(
            "{}; a trace starts with the headings time, tenant and duration, or those in --time-column, --tenant-column and --duration-column",
            closest.1
        ))
    }

    /// Whether the row repeats the header, as when several exports have been concatenated.
    pub(super) fn is_repeated_by(&self, row: &StringRecord) -> bool {
        *row == self.cells
    }
}

/// `Duration (ms)` and `duration_ms` are the same heading.
fn columns(cells: &StringRecord, names: &[&'static str]) -> Vec<Column> {
    let column = |(index, cell): (usize, &str)| {
        let heading = letters(cell);
        let unit = names.iter().find_map(|name| match heading.strip_prefix(name)? {
            "" | "utc" => Some(None),
            suffix => Unit::of(suffix).map(Some),
        })?;
        Some(Column { name: names[0], index, unit })
    };
    cells.iter().enumerate().filter_map(column).collect()
}

fn letters(heading: &str) -> String {
    let letters = heading.chars().filter(|letter| letter.is_alphanumeric());
    letters.take(MAX_HEADING_LEN).collect::<String>().to_lowercase()
}

/// The heading's last word may give its unit, as in `took_ms` and `tookMs`.
fn columns_headed(cells: &StringRecord, name: &'static str, heading: &str) -> Vec<Column> {
    let column = |(index, cell): (usize, &str)| {
        let last_word = cell.split(|c: char| !c.is_alphanumeric()).rfind(|word| !word.is_empty());
        let last_word = last_word.unwrap_or_default();
        let last_capital =
            last_word.rfind(char::is_uppercase).filter(|_| last_word.contains(char::is_lowercase));
        let unit = Unit::of(&last_word[last_capital.unwrap_or(0)..].to_lowercase());
        Column { name, index, unit }
    };
    let wanted = letters(heading);
    cells.iter().enumerate().filter(|(_, cell)| letters(cell) == wanted).map(column).collect()
}

fn header_error(
    cells: &StringRecord,
    found: &[Vec<Column>; 3],
    headings: &[Option<String>; 3],
) -> String {
    if let Some([first, second, ..]) = found.iter().map(Vec::as_slice).find(|all| all.len() > 1) {
        let name = first.name;
        let first = first.index + 1;
        let second = second.index + 1;
        return format!("columns {first} and {second} are both the {name}; rename one");
    }
    let missing = found.iter().position(Vec::is_empty).unwrap_or(0);
    let name = headings[missing].as_deref().unwrap_or(NAMES[missing][0]);
    let is_unknown = |index| found.iter().flatten().all(|column| column.index != index);
    let others = cells
        .iter()
        .enumerate()
        .take(1000)
        .filter(|&(index, cell)| is_unknown(index) && cell.len() < 200);
    let hint = match nearest(name, others.map(|(_, cell)| cell)) {
        "" => String::new(),
        other => format!(" (the nearest is {})", quoted(other)),
    };
    let listed: Vec<_> =
        cells.iter().take(MAX_HEADINGS_LISTED).map(|cell| quoted(cell.trim())).collect();
    let more = if cells.len() > listed.len() { " and more" } else { "" };
    format!(
        "there is no column {}{hint}; the headings are {}{more}",
        quoted(name),
        listed.join(", ")
    )
}
