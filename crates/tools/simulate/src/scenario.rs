//! Makes a workload from a scenario: a TOML file that describes a fleet and groups of tenants.

use std::collections::BTreeSet;

use fairtail_queue::Millis;
use fastrand::Rng;
use toml::de::{DeTable, DeValue};

use crate::fields::{TableReader, scalar};
use crate::text::{decode, grouped, place, quoted};
use crate::values::{self, MAX_JOBS, MAX_NAME_LEN, MAX_TENANTS, number, whole};
use crate::workload::{Job, MAX_POLL, Tenant, default_tolerance};
use crate::{Options, Tags, Workload};

pub const MAX_FILE_BYTES: u64 = 1_000_000;
const MAX_DELIVERIES: usize = 5_000_000;

/// The name and the text of each built-in scenario.
pub const BUILT_IN: [(&str, &str); 4] = [
    ("flood", include_str!("../scenarios/flood.toml")),
    ("slow-dependency", include_str!("../scenarios/slow-dependency.toml")),
    ("failing-jobs", include_str!("../scenarios/failing-jobs.toml")),
    ("many-noisy", include_str!("../scenarios/many-noisy.toml")),
];

const KEYS: [&str; 14] = [
    "name",
    "about",
    "workers",
    "consumer",
    "duration",
    "deadline",
    "tolerance",
    "visibility-timeout",
    "attempts",
    "warm-up",
    "long-poll",
    "seed",
    "tags",
    "tenants",
];
const GROUP_KEYS: [&str; 11] = [
    "name",
    "count",
    "noisy",
    "rate",
    "burst",
    "start",
    "end",
    "job-time",
    "spread",
    "failing",
    "retry-after",
];

/// Tenants that behave alike. The rate and the burst are per tenant.
struct TenantGroup {
    name: String,
    count: usize,
    is_noisy: bool,
    rate: f64,
    burst: usize,
    start: Millis,
    end: Millis,
    job_time: Millis,
    spread: f64,
    failing: f64,
    retry_after: Option<Millis>,
}

/// `name` is for a scenario that gives none.
pub fn read(name: &str, bytes: &[u8], options: &Options) -> Result<Workload, String> {
    let file = decode(bytes)?;
    let table = DeTable::parse(file).map_err(|error| {
        let position = error.span().map_or(0, |span| span.start);
        format!("{}: {}", place(file.as_bytes(), position), error.message())
    })?;
    let top = TableReader::new(file, None, table.get_ref(), &KEYS)?;
    let period = |key| top.get(key, values::period);
    let workers = options.workers.or(top.get("workers", values::workers)?);
    let deadline =
        options.deadline.or(period("deadline")?).ok_or_else(|| top.missing("deadline"))?;
    let seed = options.seed.or(top.get("seed", |text| whole(text, 0..=u64::MAX))?).unwrap_or(1);
    let mut workload = Workload {
        name: top.get("name", words)?.filter(|name| !name.is_empty()).unwrap_or(name.into()),
        about: top.get("about", words)?.unwrap_or_default(),
        workers: workers.ok_or_else(|| top.missing("workers"))?,
        consumer: options.consumer.clone().or(top.get("consumer", str::parse)?).unwrap_or_default(),
        deadline,
        tolerance: options
            .tolerance
            .or(period("tolerance")?)
            .unwrap_or(default_tolerance(deadline)),
        visibility: top.get("visibility-timeout", values::visibility)?.unwrap_or(30_000),
        attempts: top.get("attempts", |text| whole(text, 1..=1000))?.unwrap_or(3) as u32,
        duration: period("duration")?.ok_or_else(|| top.missing("duration"))?,
        warm_up: top.get("warm-up", values::moment)?.unwrap_or(0),
        long_poll: top.get("long-poll", values::long_poll)?.unwrap_or(MAX_POLL),
        tags: Tags::new(tags(&top)?.into_iter().chain(options.tags.iter().cloned()))?,
        tenants: Vec::new(),
        quiet_means: "a tenant that the scenario does not mark as noisy".into(),
        jobs: Vec::new(),
    };
    if workload.warm_up >= workload.duration {
        return Err(top.about("warm-up", "must be shorter than \"duration\""));
    }
    let groups = top.value("tenants").ok_or("there are no tenants; add a [[tenants]] table")?;
    let not_tables = || top.about("tenants", "takes tables, each under [[tenants]]");
    let mut seeds = Rng::with_seed(seed);
    let mut names = BTreeSet::new();
    for table in groups.as_array().ok_or_else(not_tables)? {
        let keys = table.get_ref().as_table().ok_or_else(not_tables)?;
        let fields = TableReader::new(file, Some(table.span().start), keys, &GROUP_KEYS)?;
        let group = TenantGroup::read(&fields, workload.duration)?;
        let first = workload.tenants.len();
        if first + group.count > MAX_TENANTS {
            let max = grouped(MAX_TENANTS as u64);
            return Err(fields.about("count", &format!("makes more than {max} tenants in all")));
        }
        for name in group.names() {
            if !names.insert(name.clone()) {
                return Err(
                    fields.about("name", &format!("makes a second tenant {}", quoted(&name)))
                );
            }
            workload.tenants.push(Tenant {
                name,
                is_noisy: group.is_noisy,
                retry_after: group.retry_after,
            });
        }
        // Each group has its own generator, so changing one leaves the others' jobs as they were.
        let room = MAX_JOBS - workload.jobs.len();
        workload.jobs.extend(group.jobs(first, room, seeds.fork()).ok_or_else(|| {
            let key = if group.count * group.burst > room { "burst" } else { "rate" };
            fields.about(key, &format!("makes more than {} jobs in all", grouped(MAX_JOBS as u64)))
        })?);
    }
    workload.tags.check_tenants(workload.tenants.iter().map(|tenant| &*tenant.name))?;
    if workload.jobs.is_empty() {
        return Err("no job is sent; raise a \"rate\" or a \"burst\"".into());
    }
    if max_deliveries(&workload) > MAX_DELIVERIES {
        let max = grouped(MAX_DELIVERIES as u64);
        let problem = format!(
            "allows more than {max} deliveries of jobs that fail or time out; lower it, or raise \"visibility-timeout\""
        );
        return Err(top.about("attempts", &problem));
    }
    workload.jobs.sort_by_key(|job| job.sent);
    Ok(workload)
}

fn words(text: &str) -> Result<String, String> {
    Ok(text.into())
}

fn tags(top: &TableReader) -> Result<Vec<(String, String)>, String> {
    let table = match top.value("tags") {
        None => return Ok(Vec::new()),
        Some(DeValue::Table(table)) => table,
        Some(_) => return Err(top.about("tags", "takes a table, under [tags]")),
    };
    let mut tags = Vec::new();
    for (key, value) in table {
        let here = |problem: String| top.at(key.span().start, &problem);
        let key = key.get_ref();
        let value =
            scalar(value.get_ref()).map_err(|rule| here(format!("{} {rule}", quoted(key))))?;
        Tags::check(key, &value).map_err(here)?;
        tags.push((key.to_string(), value));
    }
    Ok(tags)
}

fn max_deliveries(workload: &Workload) -> usize {
    let ahead = workload.consumer.max_ahead();
    let held_up = ahead * workload.jobs.iter().map(|job| job.takes).max().unwrap_or(0);
    let may_return = |job: &Job| job.fails || job.takes + held_up >= workload.visibility;
    let deliveries = |job| if may_return(job) { workload.attempts as usize } else { 1 };
    workload.jobs.iter().map(deliveries).sum()
}

impl TenantGroup {
    fn read(fields: &TableReader, duration: Millis) -> Result<Self, String> {
        let name = |text: &str| match text.chars().count() {
            1..=MAX_NAME_LEN => words(text),
            _ => Err(format!("give 1 to {MAX_NAME_LEN} characters")),
        };
        let flag =
            |text: &str| text.to_lowercase().parse().map_err(|_| "give true or false".into());
        let share = |key| fields.get(key, |text| number(text, 1));
        let rate = fields.get("rate", |text| number(text.trim_end_matches("/s"), 10_000_000))?;
        let burst = fields.get("burst", |text| whole(text, 0..=MAX_JOBS as u64))?;
        let group = Self {
            name: fields.get("name", name)?.ok_or_else(|| fields.missing("name"))?,
            count: fields.get("count", |text| whole(text, 1..=MAX_TENANTS as u64))?.unwrap_or(1)
                as usize,
            is_noisy: fields.get("noisy", flag)?.unwrap_or(false),
            rate: rate.unwrap_or(0.0),
            burst: burst.unwrap_or(0) as usize,
            start: fields.get("start", values::moment)?.unwrap_or(0),
            end: fields.get("end", values::moment)?.unwrap_or(duration),
            job_time: fields
                .get("job-time", values::job_time)?
                .ok_or_else(|| fields.missing("job-time"))?,
            spread: share("spread")?.unwrap_or(0.0),
            failing: share("failing")?.unwrap_or(0.0),
            retry_after: fields.get("retry-after", values::visibility)?,
        };
        if rate.is_none() && burst.is_none() {
            Err(fields.about("rate", "or \"burst\" is needed"))
        } else if group.end > duration {
            Err(fields.about("end", "is after the scenario's \"duration\""))
        } else if group.start >= group.end {
            Err(fields.about("start", "must be before \"end\" and the scenario's \"duration\""))
        } else {
            Ok(group)
        }
    }

    fn names(&self) -> impl Iterator<Item = String> {
        (1..=self.count).map(|n| match self.count {
            1 => self.name.clone(),
            _ => format!("{}-{n}", self.name),
        })
    }

    /// The group's jobs, with its tenants numbered from `first`. None if there are more than
    /// `room`.
    fn jobs(&self, first: usize, room: usize, mut random: Rng) -> Option<Vec<Job>> {
        let length = (self.end - self.start) as f64;
        let bursts = self.count * self.burst;
        let per_milli = self.rate * self.count as f64 / 1000.0;
        if bursts as f64 + per_milli * length > room as f64 {
            return None;
        }
        let job = |after: Millis, tenant: usize, random: &mut Rng| {
            let takes = self.job_time as f64 * (1.0 + self.spread * (2.0 * random.f64() - 1.0));
            let takes = takes.round() as Millis;
            let fails = random.f64() < self.failing;
            Job { sent: self.start + after, tenant: first + tenant, takes, fails }
        };
        let mut jobs: Vec<_> = (0..bursts).map(|n| job(0, n % self.count, &mut random)).collect();
        // One Poisson process for the whole group, so that a silent tenant costs no time.
        let gap = |random: &mut Rng| -(1.0 - random.f64()).ln() / per_milli;
        let mut after = gap(&mut random);
        while per_milli > 0.0 && after < length {
            let tenant = random.u32(..self.count as u32) as usize;
            jobs.push(job(after as Millis, tenant, &mut random));
            after += gap(&mut random);
        }
        (jobs.len() <= room).then_some(jobs)
    }
}
