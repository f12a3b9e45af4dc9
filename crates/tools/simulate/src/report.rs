//! One workload's figures in several modes, as data and as a table.

use fairtail_queue::Millis;
use serde::Serialize;

use crate::outcome::NEVER;
use crate::text::{counted, grouped, percent, printable, shortened, time};
use crate::{Consumers, Mode, Outcome, Tags, Workload, run};

const NAMES_SHOWN: usize = 5;
const WIDTH: usize = 96;

#[derive(Serialize)]
pub struct Report {
    name: String,
    about: String,
    workers: u32,
    consumer: Consumers,
    duration_ms: Millis,
    pub(crate) deadline_ms: Millis,
    tolerance_ms: Millis,
    tags: Tags,
    jobs: u64,
    quiet_tenants: u64,
    noisy_tenants: Vec<String>,
    quiet_means: String,
    shuffle: ShardOverlapOdds,
    pub(crate) modes: Vec<ModeRow>,
}

#[derive(Serialize)]
pub(crate) struct ModeRow {
    pub mode: &'static str,
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// The odds that two tenants have all their shards in common.
#[derive(Serialize)]
struct ShardOverlapOdds {
    shards: u32,
    shards_per_tenant: u32,
    same_shards_one_in: f64,
}

impl ShardOverlapOdds {
    fn new((shards, each): (u32, u32)) -> Self {
        let ways = (0..each).fold(1.0, |ways, n| ways * f64::from(shards - n) / f64::from(n + 1));
        Self { shards, shards_per_tenant: each, same_shards_one_in: ways.round() }
    }

    fn sentence(&self) -> String {
        let Self { shards, shards_per_tenant: each, same_shards_one_in: ways } = *self;
        let ways = if ways < 1e15 { grouped(ways as u64) } else { format!("{ways:.1e}") };
        format!(
            "with {each} of {shards} shards each, 1 tenant in {ways} has the same ones as a given noisy tenant"
        )
    }
}

impl Report {
    pub fn new(workload: &Workload, modes: &[Mode]) -> Self {
        let row = |&mode: &Mode| ModeRow { mode: mode.name(), outcome: run(workload, mode) };
        let noisy = workload.tenants.iter().filter(|tenant| tenant.is_noisy);
        let noisy_tenants: Vec<_> = noisy.map(|tenant| tenant.name.clone()).collect();
        Self {
            name: workload.name.clone(),
            about: workload.about.clone(),
            workers: workload.workers,
            consumer: workload.consumer.clone(),
            duration_ms: workload.duration,
            deadline_ms: workload.deadline,
            tolerance_ms: workload.tolerance,
            tags: workload.tags.clone(),
            jobs: workload.jobs.len() as u64,
            quiet_tenants: (workload.tenants.len() - noisy_tenants.len()) as u64,
            noisy_tenants,
            quiet_means: workload.quiet_means.clone(),
            shuffle: ShardOverlapOdds::new(workload.tags.shards()),
            modes: modes.iter().map(row).collect(),
        }
    }

    pub(crate) fn title(&self) -> String {
        let colon = if self.about.is_empty() { "" } else { ": " };
        format!("{}{colon}{}", self.name, self.about)
    }

    pub(crate) fn setting(&self) -> String {
        let consumer = self.consumer.description();
        format!(
            "{} ({consumer}); {} in {}; {}, {} noisy; deadline {}; tolerance {}",
            counted(self.workers.into(), "worker"),
            counted(self.jobs, "job"),
            time(self.duration_ms),
            counted(self.quiet_tenants, "quiet tenant"),
            grouped(self.noisy_tenants.len() as u64),
            time(self.deadline_ms),
            time(self.tolerance_ms),
        )
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.title(), self.setting()];
        let shown =
            |name: &String| if name.is_empty() { "(no name)".into() } else { shortened(name, 40) };
        lines.extend(listed("noisy", self.noisy_tenants.iter().map(shown)));
        lines.extend(listed("tags", self.tags.iter().map(|(key, value)| format!("{key}={value}"))));
        lines.push(String::new());
        lines.push(format!(
            "{:16}{:^30}{:8}{:>16}{:>16}",
            "", "     quiet tenants' wait", "", "missed", "fleet use"
        ));
        let headings = ["p50", "p90", "p99", "harmed", "quiet", "noisy", "all", "noisy"];
        lines.push(line("mode", headings.map(String::from)));
        for ModeRow { mode, outcome } in &self.modes {
            let [p50, p90, p99] =
                outcome.waits().map_or(["-"; 3].map(String::from), |all| all.map(wait));
            let [harmed, quiet, noisy, all, by_noisy] = [
                outcome.harmed_share,
                outcome.quiet_missed_share,
                outcome.noisy_missed_share,
                Some(outcome.fleet_use),
                Some(outcome.noisy_fleet_use),
            ]
            .map(percent);
            let mut line = line(mode, [p50, p90, p99, harmed, quiet, noisy, all, by_noisy]);
            for (count, what) in [(outcome.throttled, "throttled"), (outcome.shed, "shed")] {
                if count > 0 {
                    line += &format!("  {} {what}", grouped(count));
                }
            }
            lines.push(line);
        }
        lines.push(String::new());
        lines
    }
}

pub(crate) fn wait(wait: Millis) -> String {
    if wait == NEVER { "never".into() } else { time(wait) }
}

fn line(mode: &str, cells: [String; 8]) -> String {
    let widths = [10, 10, 10, 8, 8, 8, 8, 8];
    let cells = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:>width$}"));
    format!("{mode:16}{}", cells.collect::<String>())
}

fn listed(label: &str, mut items: impl Iterator<Item = String>) -> Option<String> {
    let shown: Vec<_> = items.by_ref().take(NAMES_SHOWN).collect();
    let more = match items.count() {
        0 => String::new(),
        more => format!(" and {} more", grouped(more as u64)),
    };
    (!shown.is_empty()).then(|| format!("{label}: {}{more}", shown.join(", ")))
}

/// The reports' tables, followed by a legend that is based on the first report.
pub fn table(reports: &[Report]) -> String {
    let mut lines: Vec<_> = reports.iter().flat_map(Report::lines).collect();
    let Some(first) = reports.first() else { return String::new() };
    let terms = [
        ("quiet", first.quiet_means.as_str()),
        (
            "wait",
            "from a job's send until a worker first starts it; \"never\" if it was throttled or shed",
        ),
        ("harmed", "the quiet tenants with a job that waited longer than the tolerance"),
        ("missed", "the jobs not done by the deadline: late, failed or never served"),
        ("fleet use", "the workers' time spent on jobs, during the time in which jobs are sent"),
        ("shuffle", &first.shuffle.sentence()),
    ];
    for (term, meaning) in terms {
        let mut line = format!("{term:10}");
        for word in meaning.split(' ') {
            if line.len() + word.len() >= WIDTH {
                lines.push(std::mem::replace(&mut line, " ".repeat(10)));
            }
            line += &format!(" {word}");
        }
        lines.push(line);
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}
