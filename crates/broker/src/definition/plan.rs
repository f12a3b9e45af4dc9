//! A plan: a name, policy keys, and in the configuration file the tenants that have it.

use std::collections::BTreeMap;

pub use fairtail_metadata::MAX_PLANS;
pub use fairtail_queue::PLAN_KEYS as KEYS;
use fairtail_queue::{check_plan_setting, check_tenant_name};

use super::file_record::FileRecord;
use crate::tenants::{PlanEdit, TenantPolicyEdit};
use crate::{Broker, Error};

const MAX_NAME_LEN: usize = 64;
const MAX_VALUE_LEN: usize = 256;
/// Keeps one commit short.
const ASSIGNMENTS_PER_EDIT: usize = 2000;

pub fn check_name(name: &str) -> Result<(), String> {
    let is_valid = (1..=MAX_NAME_LEN).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let rule =
        || format!("a plan's name is 1 to {MAX_NAME_LEN} letters, digits, hyphens or underscores");
    is_valid.then_some(()).ok_or_else(rule)
}

pub fn check_setting(key: &str, value: &str) -> Result<(), String> {
    let checked = match value.len() {
        0..=MAX_VALUE_LEN => check_plan_setting(key, value),
        _ => Err("its value is too long"),
    };
    checked.map_err(|reason| format!("the key {:?} is refused: {reason}", shortened(key)))
}

pub fn check_tenant(name: &str) -> Result<(), String> {
    check_tenant_name(name)
        .map_err(|reason| format!("the tenant {:?} is refused: {reason}", shortened(name)))
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_VALUE_LEN)]
}

/// Its parts have passed the checks above.
#[derive(Clone, Default)]
pub struct PlanDefinition {
    pub name: String,
    pub settings: BTreeMap<String, String>,
    pub tenants: Vec<String>,
}

impl PlanDefinition {
    /// Creates the plans that are missing, and applies what is new in the file.
    pub async fn apply_all(all: &[Self], broker: &Broker) -> Result<(), Error> {
        let state = broker.tenants.read().await?;
        let mut record = FileRecord::new(state.declared(), broker.node());
        let (mut plans, mut assignments) = (Vec::new(), Vec::new());
        for Self { name, settings, tenants } in all {
            let is_missing = !state.policies().plans.contains_key(&**name);
            let mut settings = settings.clone();
            settings.retain(|key, value| record.is_new([name, key, value]) || is_missing);
            if is_missing || !settings.is_empty() {
                plans.push(PlanEdit { name: name.clone(), settings, removed_keys: Vec::new() });
            }
            let new = tenants.iter().filter(|tenant| record.is_new([name, tenant]));
            assignments.extend(new.map(|tenant| (tenant.clone(), name.clone())));
        }
        let assign = |some: &[(String, String)]| TenantPolicyEdit {
            assignments: some.iter().cloned().collect(),
            ..TenantPolicyEdit::default()
        };
        // The record comes last, so that a start that is cut short is made again in full.
        let edits = [TenantPolicyEdit { plans, ..TenantPolicyEdit::default() }]
            .into_iter()
            .chain(assignments.chunks(ASSIGNMENTS_PER_EDIT).map(assign))
            .chain([TenantPolicyEdit {
                declared: record.into_update(),
                ..TenantPolicyEdit::default()
            }]);
        for edit in edits.filter(|edit| *edit != TenantPolicyEdit::default()) {
            broker.tenants.edit(edit).await?;
        }
        Ok(())
    }
}
