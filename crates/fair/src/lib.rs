//! Decides whose job starts next, so that tenants get worker time in proportion to their weights.
//!
//! This is start-time fair queuing. Each tenant has a virtual time: the worker time that it has
//! used, over its weight. A job is paid for in advance at its expected cost, which keeps a tenant
//! of slow jobs from taking every worker before the first one ends; the real cost replaces the
//! advance as time passes. There is no I/O and no clock here, and each call takes O(log tenants).

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

pub type TenantId = u64;

/// Worker time in microseconds.
type Micros = u128;
/// Worker time over weight, in nanoseconds at a weight of one.
type Virtual = u128;

/// What a job is expected to cost before any has ended.
const FIRST_GUESS: Micros = 50_000;
/// Added to every job, so that instant ones are not free.
const OVERHEAD: Micros = 100;
/// A debt halves in this time while its tenant has nothing waiting.
const DEBT_HALF_LIFE: Micros = 10_000_000;
/// A debt is at most this much of the running jobs' time, beyond two jobs of the tenant's own.
const LONGEST_DEBT: Micros = 60_000_000;
/// How many tenants one decision may find to have overrun their advance.
const CORRECTIONS_A_DECISION: usize = 8;

/// A tenant's share, relative to the others'.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Weight {
    thousandths: u32,
}

impl Weight {
    pub const ONE: Self = Self { thousandths: 1000 };

    /// From 0.001 to 1,000,000.
    pub fn new(weight: f64) -> Option<Self> {
        let thousandths = (weight * 1000.0).round() as u32;
        (0.001..=1e6).contains(&weight).then_some(Self { thousandths })
    }
}

fn per_weight(time: Micros, thousandths: u64) -> Virtual {
    time * 1_000_000 / u128::from(thousandths)
}

struct Tenant {
    weight: Weight,
    /// Up to `settled_at`. It never falls, so no refund can become a credit.
    used: Virtual,
    settled_at: Micros,
    /// What is left of the advances for its running jobs.
    prepaid: Micros,
    running: u32,
    /// A moving mean of its finished jobs.
    typical: Option<Micros>,
    /// When a job last ended, or one started with none running.
    progress_at: Micros,
    /// Its key in `Scheduler::line`, while it has jobs waiting.
    place: Option<(Virtual, u64)>,
    drained_at: Micros,
}

impl Tenant {
    fn virtual_time(&self, time: Micros) -> Virtual {
        per_weight(time, self.weight.thousandths.into())
    }

    fn settle(&mut self, now: Micros) {
        let consumed = Micros::from(self.running) * now.saturating_sub(self.settled_at);
        self.settled_at = self.settled_at.max(now);
        self.used += self.virtual_time(consumed);
        self.prepaid = self.prepaid.saturating_sub(consumed);
    }

    fn charged(&self) -> Virtual {
        self.used + self.virtual_time(self.prepaid)
    }

    fn start(&mut self, guess: Micros, now: Micros) {
        if self.running == 0 {
            self.progress_at = now;
        }
        // Until one of its jobs ends, each costs more than the last: they may take any time,
        // and a worker cannot be taken back.
        let expected = self.typical.unwrap_or(guess * Micros::from(self.running + 1));
        // Jobs that run long raise the expectation before any of them ends.
        self.prepaid += expected.max(now.saturating_sub(self.progress_at));
        self.used += self.virtual_time(OVERHEAD);
        self.running += 1;
    }
}

#[derive(Default)]
pub struct Scheduler {
    /// Only those with jobs waiting or running.
    tenants: HashMap<TenantId, Tenant>,
    /// Those with jobs waiting, by what they have been charged and then by arrival.
    line: BTreeSet<((Virtual, u64), TenantId)>,
    line_weight: u64,
    arrivals: u64,
    running: u64,
    /// Where a tenant that had nothing waiting joins: level with those being served.
    floor: Virtual,
    typical: Option<Micros>,
}

impl Scheduler {
    /// How many tenants it remembers.
    pub fn tenants(&self) -> usize {
        self.tenants.len()
    }

    /// The tenant has jobs waiting.
    pub fn backlogged(&mut self, id: TenantId, weight: Weight, now: Duration) {
        let (now, floor) = (now.as_micros(), self.floor);
        let tenant = self.tenant(id, weight, now);
        if tenant.place.is_some() {
            return;
        }
        // Time away earns no credit, and lets a debt fade.
        let halvings = (now.saturating_sub(tenant.drained_at) / DEBT_HALF_LIFE).min(127);
        tenant.used = floor + (tenant.used.saturating_sub(floor) >> halvings);
        self.line_weight += u64::from(tenant.weight.thousandths);
        self.take_place(id);
    }

    /// The tenant has no more jobs waiting.
    pub fn drained(&mut self, id: TenantId, now: Duration) {
        let Some(tenant) = self.tenants.get_mut(&id) else { return };
        if let Some(place) = tenant.place.take() {
            tenant.drained_at = now.as_micros();
            self.line.remove(&(place, id));
            self.line_weight -= u64::from(tenant.weight.thousandths);
        }
        if tenant.running == 0 {
            self.forget(id);
        }
    }

    /// Starts a job of the tenant that is furthest behind, and says which that is. The tenant
    /// stays in line until [`Self::drained`].
    pub fn start_next(&mut self, now: Duration) -> Option<TenantId> {
        self.start_next_if(now, |_| true).map(|(id, _)| id)
    }

    /// The same, if that tenant's job `can_start`. Says also whether it did.
    pub fn start_next_if(
        &mut self,
        now: Duration,
        mut can_start: impl FnMut(TenantId) -> bool,
    ) -> Option<(TenantId, bool)> {
        let (now, guess) = (now.as_micros(), self.typical.unwrap_or(FIRST_GUESS));
        let mut corrections = 0;
        loop {
            let &((charged, _), id) = self.line.first()?;
            let tenant = self.tenants.get_mut(&id).expect("a tenant in line is known");
            tenant.settle(now);
            let is_next = tenant.charged() <= charged || corrections == CORRECTIONS_A_DECISION;
            let starts = is_next && can_start(id);
            if starts {
                self.running += 1;
                // An overrun that was only now counted must not lift the floor above the line.
                self.floor = self.floor.max(tenant.used.min(charged));
                tenant.start(guess, now);
            }
            self.take_place(id);
            if is_next {
                return Some((id, starts));
            }
            corrections += 1;
        }
    }

    /// Counts a job that is running although [`Self::start_next`] did not start it.
    pub fn resume(&mut self, id: TenantId, weight: Weight, now: Duration) {
        let (now, guess) = (now.as_micros(), self.typical.unwrap_or(FIRST_GUESS));
        self.running += 1;
        let tenant = self.tenant(id, weight, now);
        tenant.start(guess, now);
        if tenant.place.is_some() {
            self.take_place(id);
        }
    }

    /// A job has ended, in whatever way, after holding a worker for `took`.
    pub fn finish(&mut self, id: TenantId, took: Duration, now: Duration) {
        let Some(tenant) = self.tenants.get_mut(&id).filter(|tenant| tenant.running > 0) else {
            return;
        };
        let (now, took) = (now.as_micros(), took.as_micros());
        let blend = |mean: Option<Micros>| mean.map_or(took, |mean| (7 * mean + took) / 8);
        let (own, overall) = (blend(tenant.typical), blend(self.typical));
        (tenant.typical, self.typical) = (Some(own), Some(overall));
        tenant.settle(now);
        // Workers that died holding many of its jobs must not shut a tenant out for hours.
        let most_debt = tenant.virtual_time(LONGEST_DEBT * Micros::from(self.running) + 2 * took);
        tenant.used = tenant.used.min(self.floor + most_debt);
        self.running -= 1;
        tenant.running -= 1;
        tenant.progress_at = now;
        tenant.prepaid = tenant.prepaid.min(own * Micros::from(tenant.running));
        if tenant.place.is_some() {
            self.take_place(id);
        } else if tenant.running == 0 {
            // Its use is forgotten with it, so the floor moves instead. Otherwise tenants that
            // come and go would stay ahead of a backlogged one for ever.
            let weight = self.line_weight + u64::from(tenant.weight.thousandths);
            let lead = tenant.used.saturating_sub(self.floor);
            self.floor += per_weight(took.min(overall) + OVERHEAD, weight).min(lead);
            self.forget(id);
        }
    }

    fn tenant(&mut self, id: TenantId, weight: Weight, now: Micros) -> &mut Tenant {
        let tenant = self.tenants.entry(id).or_insert(Tenant {
            weight,
            used: self.floor,
            settled_at: now,
            prepaid: 0,
            running: 0,
            typical: None,
            progress_at: now,
            place: None,
            drained_at: now,
        });
        tenant.settle(now);
        tenant
    }

    fn take_place(&mut self, id: TenantId) {
        let tenant = self.tenants.get_mut(&id).expect("the caller found the tenant");
        self.arrivals += 1;
        let place = (tenant.charged(), self.arrivals);
        if let Some(old) = tenant.place.replace(place) {
            self.line.remove(&(old, id));
        }
        self.line.insert((place, id));
    }

    fn forget(&mut self, id: TenantId) {
        self.tenants.remove(&id);
        if self.tenants.capacity() > 64 + 8 * self.tenants.len() {
            self.tenants.shrink_to(2 * self.tenants.len());
        }
    }
}
