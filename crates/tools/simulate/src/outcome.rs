//! Turns what happened to each job into the figures of a run.

use fairtail_queue::Millis;
use serde::Serialize;

use crate::Workload;

/// The wait of a job that never started.
pub(crate) const NEVER: Millis = Millis::MAX;

/// Shares are from 0 to 1. A figure is None where there is nothing to measure.
#[derive(Debug, PartialEq, Serialize)]
pub struct Outcome {
    /// The quiet tenants' waits. None also where that rank falls on a job that never started.
    pub quiet_p50_ms: Option<Millis>,
    pub quiet_p90_ms: Option<Millis>,
    pub quiet_p99_ms: Option<Millis>,
    pub quiet_never_served: u64,
    /// The share of harmed tenants, among the quiet ones that sent anything.
    pub harmed_share: Option<f64>,
    pub harmed_tenants: Vec<String>,
    pub quiet_missed_share: Option<f64>,
    pub noisy_missed_share: Option<f64>,
    pub fleet_use: f64,
    pub noisy_fleet_use: f64,
    pub throttled: u64,
    pub shed: u64,
    #[serde(skip)]
    pub tenants: Vec<TenantOutcome>,
}

#[derive(Debug, Default, PartialEq)]
pub struct TenantOutcome {
    pub is_noisy: bool,
    pub jobs: u64,
    pub missed: u64,
    pub is_harmed: bool,
    /// From the warm-up to the end of the workload's duration.
    pub worker_time: Millis,
}

pub(crate) struct Tally<'a> {
    workload: &'a Workload,
    /// Each job's wait until its first attempt started.
    waits: Vec<Millis>,
    worker_time: Vec<Millis>,
    pub throttled: u64,
    pub shed: u64,
}

impl<'a> Tally<'a> {
    pub(crate) fn new(workload: &'a Workload) -> Self {
        let (waits, worker_time) =
            (vec![NEVER; workload.jobs.len()], vec![0; workload.tenants.len()]);
        Self { workload, waits, worker_time, throttled: 0, shed: 0 }
    }

    pub(crate) fn attempt(&mut self, number: usize, start: Millis) {
        let job = self.workload.jobs[number];
        self.waits[number] = self.waits[number].min(start - job.sent);
        let end = (start + job.takes).min(self.workload.duration);
        self.worker_time[job.tenant] += end.saturating_sub(start.max(self.workload.warm_up));
    }

    pub(crate) fn outcome(self) -> Outcome {
        let Self { workload, waits, worker_time, throttled, shed } = self;
        let mut tenants = Vec::new();
        for (tenant, worker_time) in workload.tenants.iter().zip(worker_time) {
            tenants.push(TenantOutcome {
                is_noisy: tenant.is_noisy,
                worker_time,
                ..Default::default()
            });
        }
        let mut quiet_waits = Vec::new();
        for (job, wait) in
            workload.jobs.iter().zip(waits).filter(|(job, _)| job.sent >= workload.warm_up)
        {
            let tenant = &mut tenants[job.tenant];
            tenant.jobs += 1;
            tenant.missed +=
                u64::from(job.fails || wait.saturating_add(job.takes) > workload.deadline);
            if !tenant.is_noisy {
                tenant.is_harmed |= wait > workload.tolerance;
                quiet_waits.push(wait);
            }
        }
        quiet_waits.sort_unstable();
        let percentile = |percent: usize| {
            let rank = (quiet_waits.len() * percent).div_ceil(100).checked_sub(1)?;
            Some(quiet_waits[rank]).filter(|&wait| wait != NEVER)
        };
        let sum = |is_noisy, part: fn(&TenantOutcome) -> u64| -> u64 {
            tenants.iter().filter(|tenant| tenant.is_noisy == is_noisy).map(part).sum()
        };
        let share = |part: u64, all: u64| (all > 0).then(|| part as f64 / all as f64);
        let missed = |is_noisy| share(sum(is_noisy, |t| t.missed), sum(is_noisy, |t| t.jobs));
        let capacity = (workload.duration - workload.warm_up) as f64 * f64::from(workload.workers);
        let quiet_work = sum(false, |t| t.worker_time);
        let noisy_work = sum(true, |t| t.worker_time);
        let harmed = tenants.iter().zip(&workload.tenants).filter(|(own, _)| own.is_harmed);
        Outcome {
            quiet_p50_ms: percentile(50),
            quiet_p90_ms: percentile(90),
            quiet_p99_ms: percentile(99),
            quiet_never_served: quiet_waits.iter().filter(|&&wait| wait == NEVER).count() as u64,
            harmed_share: share(sum(false, |t| t.is_harmed.into()), sum(false, |t| t.jobs.min(1))),
            harmed_tenants: harmed.map(|(_, tenant)| tenant.name.clone()).collect(),
            quiet_missed_share: missed(false),
            noisy_missed_share: missed(true),
            fleet_use: (quiet_work + noisy_work) as f64 / capacity,
            noisy_fleet_use: noisy_work as f64 / capacity,
            throttled,
            shed,
            tenants,
        }
    }
}

impl Outcome {
    /// The p50, p90 and p99, with [`NEVER`] among them. None with no quiet job.
    pub(crate) fn waits(&self) -> Option<[Millis; 3]> {
        let waits = [self.quiet_p50_ms, self.quiet_p90_ms, self.quiet_p99_ms];
        self.harmed_share.map(|_| waits.map(|wait| wait.unwrap_or(NEVER)))
    }
}
