//! The tenants' plans and pauses, which hold for every queue.

use std::sync::Arc;

use fairtail_machine::Error;
pub use fairtail_machine::{Paused, Plan, TenantPolicies};
use fairtail_metadata::{
    Change, ChangeStatus, LOG, MAX_ASSIGNMENTS, MAX_PAUSED_TENANTS, MAX_PAUSES_PER_TENANT,
    MAX_PLANS, TenantPolicyRefusal,
};
pub use fairtail_metadata::{PauseEdit, PlanEdit, TenantPolicyEdit, Tenants as TenantState};
use fairtail_node::Node;

pub struct Tenants {
    node: Arc<Node>,
}

impl Tenants {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self { node }
    }

    /// Has every change that was committed before the call.
    pub async fn read(&self) -> Result<TenantState, Error> {
        self.node.router.sync_catalogue().await?;
        Ok(self.node.router.catalogue().state().tenants().clone())
    }

    /// Every live node obeys the edit once this returns. Its names and values must have been checked.
    pub async fn edit(&self, edit: TenantPolicyEdit) -> Result<(), Error> {
        let outcome = self.node.router.change(Change::EditTenantPolicies(Box::new(edit))).await?;
        if outcome.status() != ChangeStatus::Refused {
            return self.node.replicas.broadcast(outcome.index, LOG).await.map(drop);
        }
        Err(match TenantPolicyRefusal::try_from(outcome.id as i32).unwrap_or_default() {
            TenantPolicyRefusal::NoSuchPlan => Error::NotFound,
            TenantPolicyRefusal::PlanInUse => {
                Error::Invalid("tenants have this plan; assign them another first".into())
            }
            TenantPolicyRefusal::TooManyPlans => {
                Error::OverLimit(format!("there can be {MAX_PLANS} plans"))
            }
            TenantPolicyRefusal::TooManyAssignments => {
                Error::OverLimit(format!("{MAX_ASSIGNMENTS} tenants can have a plan"))
            }
            TenantPolicyRefusal::TooManyPauses => Error::OverLimit(format!(
                "{MAX_PAUSED_TENANTS} tenants can be paused, each by {MAX_PAUSES_PER_TENANT} names or globs"
            )),
        })
    }
}
