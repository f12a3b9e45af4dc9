//! What one tenant has used, and what it has been charged in advance.

use crate::meter::Meter;
use crate::units::{Micros, VirtualTime, Weight, virtual_time};

/// Added to the cost of every job, so that instant jobs are not free.
pub(crate) const JOB_OVERHEAD: Micros = 100;

/// Both classes share one fair order, but a decision can leave the dedicated tenants out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TenantClass {
    Common,
    Dedicated,
}

pub(crate) struct TenantState {
    pub weight: Weight,
    /// Counted up to the meter's time. Unused advances are not refunded here, so they cannot
    /// become a credit.
    pub used: VirtualTime,
    /// What is left of the advances for the running jobs.
    pub prepaid: Micros,
    pub meter: Meter,
    /// A moving average of the finished jobs.
    pub mean_job_time: Option<Micros>,
    /// When a job last ended, or a job started while none was running.
    pub progress_at: Micros,
    pub backlog_since: Option<Micros>,
    /// Jobs that have been delivered, and wait inside a consumer.
    pub deferred: u64,
    /// Its backlog is so deep that it is paced from its first job.
    pub is_flood: bool,
    /// The result of the last classification.
    pub is_paced: bool,
    /// When a job last started, or the tenant became runnable.
    pub served_at: Micros,
    /// How many jobs have started out of turn since one last ended.
    pub starts_out_of_turn: u32,
    /// Set while the tenant is runnable, which means that it is in a run queue.
    pub class: Option<TenantClass>,
    /// These two are the tenant's sort key in its run queue.
    pub queued_charge: VirtualTime,
    pub enqueue_number: u64,
    /// When the tenant last stopped being runnable.
    pub dequeued_at: Micros,
}

impl TenantState {
    pub(crate) fn new(weight: Weight, used: VirtualTime, now: Micros) -> Self {
        Self {
            weight,
            used,
            prepaid: 0,
            meter: Meter::default(),
            mean_job_time: None,
            progress_at: now,
            backlog_since: None,
            deferred: 0,
            is_flood: false,
            is_paced: false,
            served_at: now,
            starts_out_of_turn: 0,
            class: None,
            queued_charge: 0,
            enqueue_number: 0,
            dequeued_at: now,
        }
    }

    /// Running or deferred.
    pub(crate) fn jobs(&self) -> u64 {
        self.meter.running + self.deferred
    }

    pub(crate) fn virtual_time(&self, worker_time: Micros) -> VirtualTime {
        virtual_time(worker_time, self.weight.thousandths())
    }

    /// Charges the running jobs' time up to `now`.
    pub(crate) fn charge_until(&mut self, now: Micros) {
        let consumed = self.meter.running.saturating_mul(now - self.meter.at);
        self.meter.advance(now);
        self.used += self.virtual_time(consumed);
        self.prepaid = self.prepaid.saturating_sub(consumed);
    }

    pub(crate) fn charged(&self) -> VirtualTime {
        self.used + self.virtual_time(self.prepaid)
    }

    /// `estimate` is the expected cost of a job while none of this tenant's has ended.
    pub(crate) fn start_job(&mut self, estimate: Micros, now: Micros) {
        self.served_at = now;
        if self.jobs() == 0 {
            self.progress_at = now;
        }
        // Until a job ends, each costs more than the last: they may take any time, and a worker
        // cannot be taken back.
        let expected = self.mean_job_time.unwrap_or(estimate.saturating_mul(self.jobs() + 1));
        // Jobs that run long raise the expectation before any of them ends.
        self.prepaid = self.prepaid.saturating_add(expected.max(now - self.progress_at));
        self.used += self.virtual_time(JOB_OVERHEAD);
        self.meter.start(JOB_OVERHEAD);
    }
}
