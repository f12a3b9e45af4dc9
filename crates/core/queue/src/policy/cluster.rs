//! The cluster's plans and pauses, as they apply to one queue. They are not in the queue's log, so
//! only its leader's decisions may depend on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use fairtail_machine::{Paused, TenantPolicies};
use imbl::ordmap::DiffItem;

use super::rules::{Rule, Rules};

pub(crate) struct ClusterPolicy {
    pub shared: Arc<TenantPolicies>,
    queue: String,
    plans: Arc<BTreeMap<Arc<str>, Vec<Rule>>>,
    pub(super) sheds: bool,
}

impl ClusterPolicy {
    pub(super) fn new(shared: Arc<TenantPolicies>, queue: String, earlier: Option<&Self>) -> Self {
        let parse = |(key, value): (&String, &String)| {
            Rule::parse(key, &value.trim().to_ascii_lowercase()).ok()
        };
        let plans = match earlier
            .filter(|earlier| Arc::ptr_eq(&earlier.shared.plans, &shared.plans))
        {
            Some(earlier) => earlier.plans.clone(),
            None => {
                let plans = shared.plans.iter();
                Arc::new(
                    plans
                        .map(|(name, plan)| (name.clone(), plan.iter().filter_map(parse).collect()))
                        .collect(),
                )
            }
        };
        let sheds = plans.values().flatten().any(|rule| matches!(rule, Rule::MaxAge(Some(_))));
        Self { shared, queue, plans, sheds }
    }

    pub(super) fn apply(&self, tenant: &str, defaults: Rules) -> Rules {
        let plan = self.shared.assignments.get(tenant).and_then(|plan| self.plans.get(plan));
        Rules {
            is_paused: self.shared.is_paused(tenant, &self.queue, Paused::Delivery),
            are_sends_paused: self.shared.is_paused(tenant, &self.queue, Paused::Sends),
            ..plan.into_iter().flatten().copied().fold(defaults, Rules::with)
        }
    }

    /// The tenants whose plans or pauses differ. None if a plan itself does, or more than `max` do.
    pub(super) fn changed_since(
        &self,
        earlier: &TenantPolicies,
        max: usize,
    ) -> Option<Vec<String>> {
        fn name<V>(item: DiffItem<'_, '_, String, V>) -> String {
            match item {
                DiffItem::Add(name, _) | DiffItem::Remove(name, _) => name.clone(),
                DiffItem::Update { new: (name, _), .. } => name.clone(),
            }
        }
        if !earlier.assignments.is_empty() && !Arc::ptr_eq(&earlier.plans, &self.shared.plans) {
            return None;
        }
        let assigned = earlier.assignments.diff(&self.shared.assignments).map(name);
        let paused = earlier.pauses.diff(&self.shared.pauses).map(name);
        let names: Vec<_> = assigned.chain(paused).take(max + 1).collect();
        (names.len() <= max).then_some(names)
    }
}
