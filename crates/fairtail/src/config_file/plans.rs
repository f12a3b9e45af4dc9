//! The `[[plans]]` of the configuration file.

use std::collections::BTreeSet;

use fairtail_broker::definition::plan::{self, PlanDefinition};
use fairtail_simulate::nearest;
use toml::Spanned;

use super::keys::{NodeKeys, Problem, TomlTable, spelt_as_flag};
use super::queues::text;

const NAME: &str = "name";
const TENANTS: &str = "tenants";
const MAX_TENANTS: usize = 100_000;

pub(super) fn known_keys<'a>() -> impl Iterator<Item = &'a str> {
    [NAME, TENANTS].into_iter().chain(plan::KEYS)
}

pub(super) fn read(
    tables: Vec<Spanned<TomlTable>>,
    flags: &NodeKeys<'_>,
) -> Result<Vec<PlanDefinition>, Problem> {
    let (mut names, mut assigned) = (BTreeSet::new(), BTreeSet::new());
    let mut plans = Vec::new();
    for table in tables {
        let here = |start, problem: &str| (start, format!("in [[plans]], {problem}"));
        let start = table.span().start;
        let mut plan = PlanDefinition::default();
        for (key, value) in table.into_inner() {
            set(&mut plan, &spelt_as_flag(key.get_ref()), &value, flags)
                .map_err(|problem| here(key.span().start, &problem))?;
        }
        if plan.name.is_empty() {
            return Err(here(start, "name is missing"));
        }
        if !names.insert(plan.name.clone()) {
            return Err(here(start, &format!("{:?} is declared twice; remove one", plan.name)));
        }
        if let Some(tenant) = plan.tenants.iter().find(|&tenant| !assigned.insert(tenant.clone())) {
            return Err(here(start, &format!("the tenant {tenant:?} is listed twice; remove one")));
        }
        if assigned.len() > MAX_TENANTS || names.len() > plan::MAX_PLANS {
            let max = plan::MAX_PLANS;
            return Err(here(
                start,
                &format!("a file has at most {max} plans and {MAX_TENANTS} tenants"),
            ));
        }
        plans.push(plan);
    }
    Ok(plans)
}

fn set(
    plan: &mut PlanDefinition,
    key: &str,
    value: &toml::Value,
    flags: &NodeKeys<'_>,
) -> Result<(), String> {
    match key {
        NAME => {
            plan.name = value.as_str().ok_or("name is a string")?.into();
            plan::check_name(&plan.name)
        }
        TENANTS => {
            let names = value
                .as_array()
                .and_then(|all| all.iter().map(|one| one.as_str().map(String::from)).collect());
            plan.tenants = names.ok_or(r#"tenants is a list of strings, such as ["acme"]"#)?;
            plan.tenants.iter().try_for_each(|tenant| plan::check_tenant(tenant))
        }
        _ if plan::KEYS.contains(&key) => {
            plan::check_setting(key, &text(value))?;
            match plan.settings.insert(key.into(), text(value)) {
                Some(_) => Err(format!("{key:?} is set twice; remove one")),
                None => Ok(()),
            }
        }
        _ => Err(flags.misplaced(key).unwrap_or_else(|| {
            format!(
                "unknown key {key:?}; the nearest known one is {:?}",
                nearest(key, known_keys())
            )
        })),
    }
}
