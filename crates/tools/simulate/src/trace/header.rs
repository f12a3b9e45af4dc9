//! Finds a trace's header, and with it the delimiter and the columns.

use csv::{Reader, ReaderBuilder, StringRecord};

use crate::text::{line_of, nearest, quoted};

/// A title or notes may come first.
const ROWS_SEARCHED: usize = 50;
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
    pub(super) fn find(file: &str) -> Result<(Self, Reader<&[u8]>), String> {
        let mut closest = (0, "there is no header".to_string());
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
                let found = NAMES.map(|names| columns(&cells, names));
                if let [[time], [tenant], [duration]] = found.each_ref().map(Vec::as_slice) {
                    let time = *time;
                    let tenant = *tenant;
                    let duration = *duration;
                    let width = cells.len();
                    return Ok((Self { delimiter, width, time, tenant, duration, cells }, reader));
                }
                let known = found.iter().filter(|columns| !columns.is_empty()).count();
                if known > closest.0 {
                    closest = (known, format!("line {}: {}", line(), header_error(&cells, &found)));
                }
            }
        }
        Err(format!("{}; a trace starts with the headings time, tenant and duration", closest.1))
    }

    /// Whether the row repeats the header, as when several exports have been concatenated.
    pub(super) fn is_repeated_by(&self, row: &StringRecord) -> bool {
        *row == self.cells
    }
}

/// `Duration (ms)` and `duration_ms` are the same heading.
fn columns(cells: &StringRecord, names: &[&'static str]) -> Vec<Column> {
    let column = |(index, cell): (usize, &str)| {
        let letters = cell.chars().filter(|letter| letter.is_alphanumeric());
        let heading = letters.take(40).collect::<String>().to_lowercase();
        let unit = names.iter().find_map(|name| match heading.strip_prefix(name)? {
            "" | "utc" => Some(None),
            "s" | "sec" | "secs" | "seconds" => Some(Some(Unit::Seconds)),
            "ms" | "millis" | "milliseconds" => Some(Some(Unit::Millis)),
            _ => None,
        })?;
        Some(Column { name: names[0], index, unit })
    };
    cells.iter().enumerate().filter_map(column).collect()
}

fn header_error(cells: &StringRecord, found: &[Vec<Column>; 3]) -> String {
    if let Some([first, second, ..]) = found.iter().map(Vec::as_slice).find(|all| all.len() > 1) {
        let name = first.name;
        let first = first.index + 1;
        let second = second.index + 1;
        return format!("columns {first} and {second} are both the {name}; rename one");
    }
    let name = NAMES[found.iter().position(Vec::is_empty).unwrap_or(0)][0];
    let is_unknown = |index| found.iter().flatten().all(|column| column.index != index);
    let others = cells
        .iter()
        .enumerate()
        .take(1000)
        .filter(|&(index, cell)| is_unknown(index) && cell.len() < 200);
    match nearest(name, others.map(|(_, cell)| cell)) {
        "" => format!("there is no column {name:?}"),
        other => format!("there is no column {name:?} (the nearest is {})", quoted(other)),
    }
}
