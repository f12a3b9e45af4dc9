//! Back pressure: each tenant's `send-rate` and `max-backlog`.

use foldhash::HashMap;

use super::Dispatcher;
use crate::ledger::Ledger;
use crate::rates::Rates;
use crate::{Millis, Sends};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Throttled {
    #[error("this tenant is sending faster than the queue's send-rate")]
    Rate,
    #[error("this tenant has {0} messages waiting, which is the queue's max-backlog")]
    Backlog(u32),
}

#[derive(Default)]
pub(super) struct Admission {
    pub rates: Rates,
    /// Of the tenants that have a `max-backlog`: their messages that are not yet committed.
    uncommitted: HashMap<Box<str>, u32>,
}

impl Admission {
    pub(super) fn committed(&mut self, sends: &Sends) {
        let Some(left) = self.uncommitted.get_mut(&*sends.tenant) else { return };
        *left = left.saturating_sub(sends.count);
        if *left == 0 {
            self.uncommitted.remove(&*sends.tenant);
            fairtail_fair::trim(&mut self.uncommitted);
        }
    }
}

impl Dispatcher {
    pub(crate) fn admit(
        &mut self,
        ledger: &Ledger,
        tenant: &str,
        now: Millis,
    ) -> Result<(), Throttled> {
        let (rules, Admission { rates, uncommitted }) =
            (ledger.policy.rules(tenant), &mut self.admission);
        if rules.send_rate.is_some_and(|rate| rates.allows_at(tenant, rate) > now) {
            return Err(Throttled::Rate);
        }
        if let Some(most) = rules.max_backlog {
            let waiting = |id| ledger.count_of(id).saturating_sub(self.visible.running(id));
            let on_their_way = uncommitted.get(tenant).copied().unwrap_or(0);
            if ledger.tenant_id(tenant).map_or(0, waiting) + u64::from(on_their_way) >= most.into()
            {
                return Err(Throttled::Backlog(most));
            }
            *uncommitted.entry(tenant.into()).or_default() += 1;
        }
        if let Some(rate) = rules.send_rate {
            rates.spend(tenant, rate, now);
        }
        Ok(())
    }
}
