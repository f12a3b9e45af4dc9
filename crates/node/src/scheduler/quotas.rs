//! Counts what each user uses, and holds users to their quotas across the cluster.
//!
//! Each node has a token bucket with a user's whole quota, and takes from it both what the user
//! uses there and what the other nodes report. So the quota needs no dividing, and a node that is
//! cut off goes on by itself. What a user gains from a report's delay is paid back afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fairtail_machine::NodeId;
use fairtail_rpc::Method;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::catalogue::Catalogue;
pub(crate) use crate::proto::GetUsage;
use crate::proto::{MethodId, UsageReport, UserReport};
use crate::router::Router;

const EXCHANGE_INTERVAL: Duration = Duration::from_millis(250);
/// A bucket holds what its quota allows in this time.
const BURST: Duration = Duration::from_secs(1);

impl Method for GetUsage {
    const ID: u32 = MethodId::GetUsage as u32;
    type Request = Self;
    type Response = UsageReport;
}

/// The users who have logged in at this node, or have a quota and use another.
#[derive(Default)]
pub struct Usage(Mutex<BTreeMap<String, Arc<UserUsage>>>);

#[derive(Default)]
pub struct UserUsage {
    pub published: Meter,
    pub read: Meter,
    connections: AtomicU64,
    connections_elsewhere: AtomicU64,
}

/// Counts bytes in one direction. Each `quota` is in bytes a second, and zero is none.
#[derive(Default)]
pub struct Meter {
    total: AtomicU64,
    /// The part of `total` that was used under a quota.
    charged: AtomicU64,
    throttled: AtomicU64,
    /// The bytes that have been taken from the bucket and not yet refilled, and as of when.
    taken: Mutex<Option<(f64, Instant)>>,
}

/// One of a user's connections, which counts until this is dropped.
pub struct ConnectionSlot(Arc<UserUsage>);

impl Meter {
    /// The bytes on this node, since it started.
    pub fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }

    /// How often the quota has made the user wait on this node.
    pub fn throttled(&self) -> u64 {
        self.throttled.load(Relaxed)
    }

    /// How long the user must wait before it uses more.
    pub fn delay(&self, quota: u64) -> Duration {
        let delay = if quota == 0 { Duration::ZERO } else { self.take(0, quota) };
        if !delay.is_zero() {
            self.throttled.fetch_add(1, Relaxed);
        }
        delay
    }

    /// The bucket may go into debt, so that a message of any size passes in the end.
    pub fn charge(&self, bytes: usize, quota: u64) {
        self.total.fetch_add(bytes as u64, Relaxed);
        if quota > 0 {
            self.charged.fetch_add(bytes as u64, Relaxed);
            self.take(bytes as u64, quota);
        }
    }

    /// Returns the time until the bucket is out of debt.
    fn take(&self, bytes: u64, quota: u64) -> Duration {
        let (quota, now) = (quota as f64, Instant::now());
        let mut state = self.taken.lock();
        let (taken, at) = state.get_or_insert((0.0, now));
        let refill = quota * now.saturating_duration_since(*at).as_secs_f64();
        (*taken, *at) = ((*taken - refill).max(0.0) + bytes as f64, now.max(*at));
        Duration::try_from_secs_f64(*taken / quota).unwrap_or(Duration::MAX).saturating_sub(BURST)
    }
}

impl UserUsage {
    /// On this node.
    pub fn connections(&self) -> u64 {
        self.connections.load(Relaxed)
    }

    /// None if the user has `quota` connections in the cluster already. Zero is no quota.
    pub fn connect(self: &Arc<Self>, quota: u64) -> Option<ConnectionSlot> {
        let elsewhere = self.connections_elsewhere.load(Relaxed);
        let add =
            |here: u64| (quota == 0 || here.saturating_add(elsewhere) < quota).then_some(here + 1);
        self.connections.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(ConnectionSlot(self.clone()))
    }
}

impl ConnectionSlot {
    pub fn is_of(&self, user: &Arc<UserUsage>) -> bool {
        Arc::ptr_eq(&self.0, user)
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

impl Usage {
    pub fn of(&self, name: &str, catalogue: &Catalogue) -> Arc<UserUsage> {
        let mut users = self.0.lock();
        if let Some(known) = users.get(name) {
            return known.clone();
        }
        // Forgetting removed users only now and then keeps the cost for each one constant.
        if users.len().is_power_of_two() {
            users.retain(|name, _| catalogue.user(name).is_some());
        }
        users.entry(name.into()).or_default().clone()
    }

    /// In the order of their names.
    pub fn all(&self, catalogue: &Catalogue) -> Vec<(String, Arc<UserUsage>)> {
        let mut users = self.0.lock();
        users.retain(|name, _| catalogue.user(name).is_some());
        users.iter().map(|(name, usage)| (name.clone(), usage.clone())).collect()
    }
}

impl GetUsage {
    pub(crate) fn answer(&self, router: &Router) -> UsageReport {
        let report = |usage: &UserUsage| UserReport {
            published: usage.published.charged.load(Relaxed),
            read: usage.read.charged.load(Relaxed),
            connections: usage.connections(),
        };
        let users = router.usage.all(&router.catalogue).into_iter();
        let users = users.map(|(name, usage)| (name, report(&usage)));
        // A user whose quota is lifted stays in the report, or its old bytes would seem new later.
        let is_wanted = |(name, report): &(String, UserReport)| {
            report.published + report.read > 0
                || router.catalogue.user(name).is_some_and(|user| user.has_quota())
        };
        UsageReport { users: users.filter(is_wanted).collect() }
    }
}

/// For a member of a cluster. It makes no call while no user has a quota.
pub(crate) async fn exchange_usage(router: Arc<Router>) {
    let mut users = router.catalogue.watch_users();
    let mut last = BTreeMap::<NodeId, UsageReport>::new();
    loop {
        if !users.borrow_and_update().values().any(|user| user.has_quota()) {
            last.clear();
            let Ok(()) = users.changed().await else { return };
            continue;
        }
        let gathered =
            router.gather(&GetUsage {}, std::future::ready(UsageReport::default())).await;
        let mut connections = BTreeMap::<&str, u64>::new();
        for (node, report) in &gathered.answers {
            for (name, now) in &report.users {
                let count = connections.entry(name).or_default();
                *count = count.saturating_add(now.connections);
                // A node's first report only says where its counters stand.
                let (Some(earlier), Some(user)) = (last.get(node), router.catalogue.user(name))
                else {
                    continue;
                };
                let before = earlier.users.get(name).copied().unwrap_or_default();
                let usage = router.usage.of(name, &router.catalogue);
                for (meter, quota, bytes) in [
                    (
                        &usage.published,
                        user.publish_quota,
                        now.published.saturating_sub(before.published),
                    ),
                    (&usage.read, user.read_quota, now.read.saturating_sub(before.read)),
                ] {
                    if quota > 0 {
                        meter.take(bytes, quota);
                    }
                }
            }
        }
        for (name, usage) in router.usage.all(&router.catalogue) {
            let elsewhere = connections.get(&*name).copied().unwrap_or(0);
            usage.connections_elsewhere.store(elsewhere, Relaxed);
        }
        last = gathered.answers.into_iter().collect();
        sleep(EXCHANGE_INTERVAL).await;
    }
}
