//! The table of queues.

use std::cmp::Reverse;
use std::sync::Arc;

use fairtail_log::Millis;
use fairtail_metadata::LogKind;
use fairtail_queue::Report;
use fairtail_raft::LogStats;
use prost::Message;

use super::{Origin, Table, by_place, cut_to_page, ids, look_at, with_names};
use crate::call::{Attempt, Call};
use crate::queue::QueueMachine;
use crate::registry::Log;
use crate::{Broker, QueueMetrics};

/// Equals are in the order of their names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum QueueOrder {
    Name = 0,
    /// The most visible messages first.
    Backlog = 1,
    /// The oldest visible message first.
    Age = 2,
    /// Those with a noisy tenant first, and then by age.
    Noisy = 3,
}

#[derive(Clone, Message)]
pub struct QueueRow {
    #[prost(message, required, tag = "1")]
    origin: Origin,
    #[prost(string, tag = "2")]
    pub isolation: String,
    #[prost(uint64, tag = "3")]
    pub visible: u64,
    #[prost(uint64, tag = "4")]
    pub in_flight: u64,
    #[prost(uint64, tag = "5")]
    pub delayed: u64,
    #[prost(uint64, tag = "6")]
    pub oldest_age: Millis,
    #[prost(uint64, tag = "7")]
    pub quiet_oldest_age: Millis,
    #[prost(uint64, tag = "8")]
    pub tenants: u64,
    #[prost(uint64, tag = "9")]
    pub noisy_tenants: u64,
    #[prost(string, optional, tag = "10")]
    pub noisiest: Option<String>,
}

impl QueueRow {
    fn new(origin: Origin, log: LogStats<'_, QueueMachine>) -> Self {
        let QueueMetrics { report, isolation, .. } = log.machine.metrics(log.now);
        let Report { counts, tenants, tenant_stats, .. } = report;
        let noisiest = tenant_stats.top.first().filter(|tenant| tenant.is_noisy);
        Self {
            origin,
            isolation: isolation.into(),
            visible: counts.visible,
            in_flight: counts.in_flight,
            delayed: counts.delayed,
            oldest_age: tenant_stats.oldest_age,
            quiet_oldest_age: tenant_stats.quiet_oldest_age,
            tenants,
            noisy_tenants: tenant_stats.noisy_tenants,
            noisiest: noisiest.map(|tenant| tenant.name.clone()),
        }
    }
}

impl QueueOrder {
    fn keep_first(self, rows: &mut Vec<QueueRow>, most: usize) {
        let measure = |row: &QueueRow| match self {
            Self::Name => (false, 0),
            Self::Backlog => (false, row.visible),
            Self::Age => (false, row.oldest_age),
            Self::Noisy => (row.noisy_tenants > 0, row.oldest_age),
        };
        rows.sort_unstable_by_key(|row| (Reverse(measure(row)), row.origin.place));
        rows.truncate(most);
    }
}

#[derive(Clone, Message)]
pub(crate) struct ListQueues {
    #[prost(uint64, repeated, tag = "1")]
    logs: Vec<u64>,
    #[prost(enumeration = "QueueOrder", tag = "2")]
    order: i32,
    #[prost(uint64, tag = "3")]
    most: u64,
}

#[derive(Message)]
pub(crate) struct QueueRows {
    #[prost(message, repeated, tag = "1")]
    rows: Vec<QueueRow>,
}

impl Call for ListQueues {
    const NUMBER: u8 = 5;
    type Output = QueueRows;

    async fn run(self, broker: &Arc<Broker>, _: &Arc<Log>) -> Attempt<QueueRows> {
        let order = self.order();
        let mut rows = look_at(&broker.queues, self.logs, QueueRow::new).await;
        order.keep_first(&mut rows, self.most as usize);
        Ok(QueueRows { rows })
    }
}

impl Broker {
    /// Up to `most` queues whose names have a prefix. Only the order of names has further pages,
    /// and heeds `after`. In the others, queues with no figures come last.
    pub async fn queue_table(
        self: &Arc<Self>,
        prefix: &str,
        order: QueueOrder,
        after: &str,
        most: usize,
    ) -> Table<QueueRow> {
        let mut listings =
            self.catalogue.listings_named(LogKind::Queue, |name| name.starts_with(prefix));
        let (total, is_by_name) = (listings.len(), order == QueueOrder::Name);
        let next = if is_by_name { cut_to_page(&mut listings, after, most) } else { None };
        let call = ListQueues { logs: ids(&listings), order: order.into(), most: most as u64 };
        let gathered = self.gather(call).await;
        let answers = gathered.answers.into_iter().flat_map(|(_, answer)| answer.rows);
        let found = by_place(answers, |row| row.origin);
        let rows = if is_by_name {
            with_names(&listings, found)
        } else {
            // If there is room for these, no node has left a row out for want of it.
            let unknown = (0..total).filter(|place| !found.contains_key(place)).take(most);
            let unknown: Vec<_> = unknown.map(|place| (place, None)).collect();
            let mut known = found.into_values().collect();
            order.keep_first(&mut known, most);
            let known = known.into_iter().map(|row| (row.origin.place as usize, Some(row)));
            let name = |(place, row): (usize, _)| Some((listings.get(place)?.name.clone(), row));
            known.chain(unknown).filter_map(name).take(most).collect()
        };
        Table { rows, total, next, unreached: gathered.unreached }
    }
}
