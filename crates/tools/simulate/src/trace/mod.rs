//! Makes a workload from a trace: a CSV file with each job's time, tenant and duration.

mod cells;
mod header;

use std::collections::BTreeMap;

use csv::StringRecord;
use fairtail_queue::Millis;

use crate::text::{decode, grouped, line_of, nearest, quoted};
use crate::values::{MAX_JOB, MAX_JOBS, MAX_NAME_LEN, MAX_RUN, MAX_TENANTS};
use crate::workload::{Job, MAX_POLL, Tenant, default_tolerance};
use crate::{Options, Tags, Workload, noise};
use cells::{Durations, Times};
use header::{Column, Header};

pub const MAX_FILE_BYTES: u64 = 250_000_000;

pub fn read(name: &str, bytes: &[u8], options: &Options) -> Result<Workload, String> {
    let (workers, deadline) = options.workers.zip(options.deadline).ok_or(
        "a trace needs --workers and --deadline, such as --workers 16 --deadline 5m (a scenario's file ends in .toml)",
    )?;
    let (names, mut jobs) = rows(decode(bytes)?, &options.columns)?;
    // Tenants are numbered by name and jobs fully sorted, so the rows' order changes nothing.
    let mut ranks = vec![0; names.len()];
    names.values().enumerate().for_each(|(rank, &tenant)| ranks[tenant] = rank);
    let first =
        jobs.iter().map(|job| job.sent).min().ok_or("there are no jobs under the header")?;
    for job in &mut jobs {
        (job.sent, job.tenant) = (job.sent - first, ranks[job.tenant]);
    }
    jobs.sort_unstable();
    if let Some(name) = options.noisy.iter().find(|name| !names.contains_key(*name)) {
        let (name, nearest) =
            (quoted(name), quoted(nearest(name, names.keys().map(|name| &**name))));
        return Err(format!(
            "--noisy names {name}, which sends nothing; the nearest tenant is {nearest}"
        ));
    }
    let tenant = |name| Tenant { is_noisy: options.noisy.contains(&name), name, retry_after: None };
    let mut workload = Workload {
        name: name.into(),
        about: String::new(),
        workers,
        consumer: options.consumer.clone().unwrap_or_default(),
        deadline,
        tolerance: options.tolerance.unwrap_or(default_tolerance(deadline)),
        // The jobs of a trace were done, so none is to time out.
        visibility: MAX_JOB,
        attempts: 1,
        warm_up: 0,
        long_poll: MAX_POLL,
        duration: jobs.iter().map(|job| job.sent + job.takes).fold(1, Millis::max),
        tags: Tags::new(options.tags.iter().cloned())?,
        tenants: names.into_keys().map(tenant).collect(),
        quiet_means: "a tenant that --noisy does not name".into(),
        jobs,
    };
    workload.tags.check_tenants(workload.tenants.iter().map(|tenant| &*tenant.name))?;
    if options.noisy.is_empty() {
        noise::mark(&mut workload);
    }
    Ok(workload)
}

/// Each tenant's number, and the jobs.
fn rows(
    file: &str,
    headings: &[Option<String>; 3],
) -> Result<(BTreeMap<String, usize>, Vec<Job>), String> {
    let (header, mut reader) = Header::find(file, headings)?;
    let mut times = Times::new(&header);
    let mut durations = Durations::new(&header);
    let mut names = BTreeMap::new();
    let mut jobs = Vec::new();
    let mut row = StringRecord::new();
    let mut earliest = Millis::MAX;
    let mut latest = 0;
    while reader.read_record(&mut row).map_err(|error| error.to_string())? {
        if row.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        let start = row.position().map_or(0, csv::Position::byte);
        let end = reader.position().byte();
        let raw = file[start as usize..end as usize].trim_start_matches(['\r', '\n']);
        let line = || line_of(file.as_bytes(), end as usize - raw.len());
        // An unclosed quote would swallow the rows that follow.
        if raw.trim_end().contains(['\r', '\n']) && raw.matches('"').count() % 2 == 1 {
            return Err(format!("line {}: a quote is opened and never closed", line()));
        }
        if header.is_repeated_by(&row) {
            continue;
        }
        if row.iter().skip(header.width).any(|cell| !cell.trim().is_empty()) {
            return Err(format!(
                "line {}, column {}: there are more cells than in the header; put quotes around a value that holds {:?}",
                line(),
                header.width + 1,
                char::from(header.delimiter)
            ));
        }
        let cell = |column: Column| row.get(column.index).unwrap_or_default().trim();
        let refuse = |column: Column, rule: String| {
            let number = column.index + 1;
            let name = column.name;
            let value = quoted(cell(column));
            format!("line {}, column {number}: the {name} cannot be {value}; {rule}", line())
        };
        let sent = times.read(cell(header.time)).map_err(|rule| refuse(header.time, rule))?;
        (earliest, latest) = (earliest.min(sent), latest.max(sent));
        if latest - earliest > MAX_RUN {
            return Err(refuse(header.time, "a trace spans 3650 days at most".into()));
        }
        let takes =
            durations.read(cell(header.duration)).map_err(|rule| refuse(header.duration, rule))?;
        let tenant = number_of(cell(header.tenant), &mut names)
            .map_err(|rule| refuse(header.tenant, rule))?;
        if jobs.len() == MAX_JOBS {
            let max = grouped(MAX_JOBS as u64);
            return Err(format!(
                "line {}: a trace has at most {max} jobs; take a shorter period",
                line()
            ));
        }
        jobs.push(Job { sent, tenant, takes, fails: false });
    }
    if times.may_be_days(earliest, latest) {
        let number = header.time.index + 1;
        return Err(format!(
            "column {number}: the times look like a spreadsheet's day numbers; format them as \
             2026-03-01 09:30:00.250, or, if they are seconds, name the column time_s"
        ));
    }
    Ok((names, jobs))
}

fn number_of(name: &str, names: &mut BTreeMap<String, usize>) -> Result<usize, String> {
    if let Some(&number) = names.get(name) {
        return Ok(number);
    }
    if name.chars().count() > MAX_NAME_LEN {
        return Err(format!("a name has at most {MAX_NAME_LEN} characters"));
    }
    if name.contains(['\r', '\n']) {
        return Err("a name has no line break; look for a stray quote".into());
    }
    if names.len() == MAX_TENANTS {
        return Err(format!("a trace has at most {} tenants", grouped(MAX_TENANTS as u64)));
    }
    names.insert(name.into(), names.len());
    Ok(names.len() - 1)
}
