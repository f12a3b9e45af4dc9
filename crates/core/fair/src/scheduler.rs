//! Start-time fair queuing. Each tenant has a virtual time: the worker time that it has used, over
//! its weight. A job is paid for in advance at its expected cost, which keeps a tenant of slow jobs
//! from taking every worker before the first one ends; the real cost replaces the advance as time
//! passes. Each call takes O(log tenants), amortised.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

use crate::meter::Meter;
use crate::tenant::{OVERHEAD, Tenant, Virtual, per_weight};
use crate::{Micros, TenantId, Weight, micros, trim};

/// What a job is expected to cost before any has ended.
const FIRST_GUESS: Micros = 50_000;
/// A debt halves in this time while its tenant is out of line.
const DEBT_HALF_LIFE: Micros = 10_000_000;
/// A debt is at most this much of the running jobs' time, beyond two jobs of the tenant's own.
const MAX_DEBT: Micros = 60_000_000;
/// How many tenants one decision may find to have overrun their advance.
const CORRECTIONS_A_DECISION: usize = 8;
/// A tenant whose backlog is younger is never noisy.
const NOISY_AFTER: Micros = 1_000_000;

/// Both lines are in one order. A decision can leave the second out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Line {
    Common,
    Apart,
}

/// Who may have a turn.
#[derive(Debug, Clone, Copy, Default)]
pub struct Turn {
    pub is_common_only: bool,
    pub is_quiet_only: bool,
}

/// What a tenant has lately had.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub worker_time: Duration,
    pub is_noisy: bool,
    /// It is noisy, and has had twice its share or half of all recent worker time.
    pub stands_out: bool,
}

/// By what they have been charged, and then by arrival.
type Places = BTreeSet<(Virtual, u64, TenantId)>;

#[derive(Default)]
pub struct Scheduler {
    /// Only those with jobs waiting or running.
    tenants: HashMap<TenantId, Tenant>,
    totals: Totals,
}

/// All that is not one tenant's.
#[derive(Default)]
struct Totals {
    now: Micros,
    /// For each line: the quiet tenants, and the noisy.
    lines: [[Places; 2]; 2],
    line_weight: u64,
    known_weight: u64,
    arrivals: u64,
    /// Where a tenant that was out of line joins: level with those being served.
    floor: Virtual,
    typical: Option<Micros>,
    all: Meter,
    /// A tenant's whole recent past leaves this when it is found noisy.
    quiet: Meter,
}

impl Scheduler {
    /// How many tenants it remembers.
    pub fn tenants(&self) -> usize {
        self.tenants.len()
    }

    pub fn running(&self, id: TenantId) -> u64 {
        self.tenants.get(&id).map_or(0, |tenant| tenant.meter.running)
    }

    pub fn all_running(&self) -> u64 {
        self.totals.all.running
    }

    /// Judges a tenant afresh, on copies of the meters, so that asking changes no decision.
    pub fn usage(&self, id: TenantId, now: Duration) -> Usage {
        self.tenants.get(&id).map(|tenant| self.usage_of(tenant, now)).unwrap_or_default()
    }

    /// The tenants that have had recent worker time, in no order. It passes over the others quickly.
    pub fn usages(&self, now: Duration) -> impl Iterator<Item = (TenantId, Usage)> {
        let served = self.tenants.iter().filter(|(_, t)| t.meter.running + t.meter.recent() > 0);
        let usages = served.map(move |(&id, tenant)| (id, self.usage_of(tenant, now)));
        usages.filter(|(_, usage)| !usage.worker_time.is_zero())
    }

    fn usage_of(&self, tenant: &Tenant, now: Duration) -> Usage {
        let now = micros(now).max(self.totals.now);
        let [own, all] = [tenant.meter, self.totals.all].map(|mut meter| {
            meter.advance(now);
            meter.recent()
        });
        let is_noisy = self.totals.has_had_of(tenant, 1, own, all, now);
        let stands_out =
            is_noisy && (self.totals.has_had_of(tenant, 4, own, all, now) || 2 * own >= all);
        Usage { worker_time: Duration::from_micros(own), is_noisy, stands_out }
    }

    /// How many workers quiet tenants have recently needed.
    pub fn quiet_workers(&mut self, now: Duration) -> u64 {
        self.totals.advance(now);
        self.totals.quiet.workers()
    }

    /// Settles the tenant's account, and says whether it [stands out](Usage::stands_out).
    pub fn stands_out(&mut self, id: TenantId, now: Duration) -> bool {
        let settled_at = self.totals.advance(now);
        let Some(tenant) = self.tenants.get_mut(&id) else { return false };
        tenant.settle(settled_at);
        self.usage(id, now).stands_out
    }

    /// The tenant has jobs waiting. With no line, they cannot start now or are started elsewhere.
    pub fn backlogged(&mut self, id: TenantId, weight: Weight, line: Option<Line>, now: Duration) {
        let (tenant, totals) = self.enter(id, weight, now);
        tenant.backlog_since.get_or_insert(totals.now);
        if tenant.is_noisy {
            totals.take_place(id, tenant);
        }
        totals.change_line(id, tenant, line);
    }

    /// The tenant has no more jobs waiting.
    pub fn drained(&mut self, id: TenantId, now: Duration) {
        self.totals.advance(now);
        let Some(tenant) = self.tenants.get_mut(&id) else { return };
        tenant.backlog_since = None;
        self.totals.change_line(id, tenant, None);
        if tenant.meter.running == 0 {
            self.forget(id);
        }
    }

    /// Finds the tenant that is furthest behind, and starts a job of it if that `can_start`. Says
    /// which tenant, and whether it did. The tenant stays in line.
    pub fn start_next(
        &mut self,
        turn: Turn,
        now: Duration,
        mut can_start: impl FnMut(TenantId) -> bool,
    ) -> Option<(TenantId, bool)> {
        let (now, totals) = (self.totals.advance(now), &mut self.totals);
        let lines = if turn.is_common_only { 1 } else { 2 };
        for line in (0..lines).filter(|_| turn.is_quiet_only) {
            // The first to have calmed is likely the one that has been charged least.
            let Some(&(.., id)) = totals.lines[line][1].first() else { continue };
            let tenant = self.tenants.get_mut(&id).expect("a tenant in line is known");
            tenant.settle(now);
            totals.take_place(id, tenant);
        }
        let (kinds, mut corrections) = (if turn.is_quiet_only { 1 } else { 2 }, 0);
        loop {
            let open = totals.lines[..lines].iter().flat_map(|line| &line[..kinds]);
            let &(charged, _, id) = open.filter_map(Places::first).min()?;
            let tenant = self.tenants.get_mut(&id).expect("a tenant in line is known");
            tenant.settle(now);
            let is_barred = turn.is_quiet_only && totals.has_had(tenant, 1);
            let is_next = !is_barred
                && (tenant.charged() <= charged || corrections >= CORRECTIONS_A_DECISION);
            let starts = is_next && can_start(id);
            if starts {
                // An overrun that was only now counted must not lift the floor above the line.
                totals.floor = totals.floor.max(tenant.used.min(charged));
                totals.start(tenant);
            }
            totals.take_place(id, tenant);
            if is_next {
                return Some((id, starts));
            }
            corrections += 1;
        }
    }

    /// Counts a job that is running although [`Self::start_next`] did not start it.
    pub fn resume(&mut self, id: TenantId, weight: Weight, now: Duration) {
        let (tenant, totals) = self.enter(id, weight, now);
        totals.start(tenant);
        totals.take_place(id, tenant);
    }

    /// A job has ended, in whatever way, after holding a worker for `took`.
    pub fn finish(&mut self, id: TenantId, took: Duration, now: Duration) {
        let Some(tenant) = self.tenants.get_mut(&id).filter(|tenant| tenant.meter.running > 0)
        else {
            return;
        };
        let (now, took, totals) = (self.totals.advance(now), micros(took), &mut self.totals);
        let blend = |mean: Option<Micros>| mean.map_or(took, |mean| (7 * mean + took) / 8);
        let (own, overall) = (blend(tenant.typical), blend(totals.typical));
        (tenant.typical, totals.typical) = (Some(own), Some(overall));
        tenant.settle(now);
        // Workers that died holding many of its jobs must not shut a tenant out for hours.
        let most_debt = tenant.virtual_time(MAX_DEBT * totals.all.running + 2 * took);
        tenant.used = tenant.used.min(totals.floor + most_debt);
        totals.all.running -= 1;
        totals.quiet.running -= u64::from(!tenant.is_noisy);
        tenant.meter.running -= 1;
        tenant.progress_at = now;
        tenant.prepaid = tenant.prepaid.min(own * tenant.meter.running);
        if tenant.backlog_since.is_some() {
            totals.take_place(id, tenant);
        } else if tenant.meter.running == 0 {
            // Its use is forgotten with it, so the floor moves instead. Otherwise tenants that
            // come and go would stay ahead of a backlogged one for ever.
            let weight = totals.line_weight + tenant.weight.thousandths();
            let lead = tenant.used.saturating_sub(totals.floor);
            totals.floor += per_weight(took.min(overall) + OVERHEAD, weight).min(lead);
            self.forget(id);
        }
    }

    fn enter(&mut self, id: TenantId, weight: Weight, now: Duration) -> (&mut Tenant, &mut Totals) {
        let (now, totals) = (self.totals.advance(now), &mut self.totals);
        let tenant = self.tenants.entry(id).or_insert_with(|| {
            totals.known_weight += weight.thousandths();
            Tenant::new(weight, totals.floor, now)
        });
        tenant.settle(now);
        (tenant, totals)
    }

    fn forget(&mut self, id: TenantId) {
        if let Some(tenant) = self.tenants.remove(&id) {
            self.totals.known_weight -= tenant.weight.thousandths();
            trim(&mut self.tenants);
        }
    }
}

impl Totals {
    /// Returns the time, which never goes back.
    fn advance(&mut self, now: Duration) -> Micros {
        if micros(now) > self.now {
            self.now = micros(now);
            self.all.advance(self.now);
            self.quiet.advance(self.now);
        }
        self.now
    }

    /// Whether a tenant has had a backlog for a while, and so many halves of its share of recent
    /// worker time. One half makes it noisy: were the whole share the test, a backlogged tenant
    /// just under it would take the headroom, and weights would stop working.
    fn has_had(&self, tenant: &Tenant, halves: u128) -> bool {
        self.has_had_of(tenant, halves, tenant.meter.recent(), self.all.recent(), self.now)
    }

    fn has_had_of(
        &self,
        tenant: &Tenant,
        halves: u128,
        own: Micros,
        all: Micros,
        now: Micros,
    ) -> bool {
        let (own, all) = (u128::from(own), u128::from(all));
        tenant.backlog_since.is_some_and(|since| now - since > NOISY_AFTER)
            && own > 0
            && 2 * own * u128::from(self.known_weight)
                >= halves * all * u128::from(tenant.weight.thousandths())
    }

    fn start(&mut self, tenant: &mut Tenant) {
        tenant.start(self.typical.unwrap_or(FIRST_GUESS), self.now);
        self.all.start(OVERHEAD);
        if !tenant.is_noisy {
            self.quiet.start(OVERHEAD);
        }
    }

    fn change_line(&mut self, id: TenantId, tenant: &mut Tenant, line: Option<Line>) {
        if tenant.line == line {
            return;
        }
        self.leave_place(id, tenant);
        match (std::mem::replace(&mut tenant.line, line), line) {
            (None, _) => {
                // Time away earns no credit, and lets a debt fade.
                let halvings = ((self.now - tenant.left_line_at) / DEBT_HALF_LIFE).min(127);
                tenant.used = self.floor + (tenant.used.saturating_sub(self.floor) >> halvings);
                self.line_weight += tenant.weight.thousandths();
            }
            (_, None) => {
                tenant.left_line_at = self.now;
                self.line_weight -= tenant.weight.thousandths();
            }
            _ => {}
        }
        self.join_line(id, tenant);
    }

    /// Judges a settled tenant afresh, and moves it to where that and its charges put it.
    fn take_place(&mut self, id: TenantId, tenant: &mut Tenant) {
        self.leave_place(id, tenant);
        let is_noisy = self.has_had(tenant, 1);
        match (std::mem::replace(&mut tenant.is_noisy, is_noisy), is_noisy) {
            (false, true) => self.quiet.remove(&tenant.meter),
            (true, false) => self.quiet.add(&tenant.meter),
            _ => {}
        }
        self.join_line(id, tenant);
    }

    fn places(&mut self, tenant: &Tenant) -> Option<&mut Places> {
        Some(&mut self.lines[tenant.line? as usize][usize::from(tenant.is_noisy)])
    }

    fn leave_place(&mut self, id: TenantId, tenant: &Tenant) {
        if let Some(places) = self.places(tenant) {
            places.remove(&(tenant.charged_then, tenant.arrival, id));
        }
    }

    fn join_line(&mut self, id: TenantId, tenant: &mut Tenant) {
        self.arrivals += 1;
        (tenant.charged_then, tenant.arrival) = (tenant.charged(), self.arrivals);
        if let Some(places) = self.places(tenant) {
            places.insert((tenant.charged_then, tenant.arrival, id));
        }
    }
}
