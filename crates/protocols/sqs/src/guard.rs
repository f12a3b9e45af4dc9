//! Authorization. A denial comes before the queue is looked up, so it does not reveal which queues
//! exist.

use std::collections::BTreeMap;

use fairtail_broker::definition::queue::attribute_names::REDRIVE_POLICY;
use fairtail_broker::definition::queue::parse_redrive_policy;
use fairtail_broker::queue::{DEDICATED, Lane, SHED_TO, tenant_in_key};
use fairtail_broker::users::Verb;

use crate::caller::Caller;
use crate::error::{Error, ErrorKind, invalid};
use crate::lane_url;

pub(crate) fn denied(what: &str) -> Error {
    ErrorKind::AccessDenied.with(format!("This user may not {what}."))
}

impl Caller<'_> {
    /// Checks that the caller has the action's permission on this queue.
    pub(crate) fn check(&self, queue: &str) -> Result<(), Error> {
        if self.access.allows_queue(self.verb, queue) {
            return Ok(());
        }
        Err(denied(match self.verb {
            Verb::Send => "send to this queue",
            Verb::Receive => "receive from this queue",
            Verb::Manage => "manage this queue",
            Verb::Look | Verb::Consumer => "use this queue",
        }))
    }

    /// Checks the queue, and then its lane.
    pub(crate) fn check_lane(
        &self,
        queue: &str,
        lane: Option<&str>,
    ) -> Result<Option<Lane>, Error> {
        self.check(queue)?;
        let Some(lane) = lane.map(lane_url::parse).transpose()? else { return Ok(None) };
        if self.verb == Verb::Manage {
            return Err(invalid(
                "QueueUrl",
                "it names a lane, and this action takes a whole queue",
            ));
        }
        match (&lane, self.access.tenant()) {
            (Lane::Tenant(named), Some(own)) if **named != *own => {
                Err(denied("use another tenant's lane"))
            }
            _ => Ok(Some(lane)),
        }
    }

    /// Having messages moved to a queue is a way to send to it.
    pub(crate) fn check_destination(&self, queue: &str) -> Result<(), Error> {
        let is_allowed =
            [Verb::Send, Verb::Manage].iter().any(|&verb| self.access.allows_queue(verb, queue));
        is_allowed
            .then_some(())
            .ok_or_else(|| denied("send to the queue that messages would move to"))
    }

    pub(crate) fn check_attributes(
        &self,
        attributes: &BTreeMap<String, String>,
    ) -> Result<(), Error> {
        // A malformed policy is refused later, when all the attributes are parsed.
        match attributes.get(REDRIVE_POLICY).and_then(|text| parse_redrive_policy(text).ok()) {
            Some(to) if !to.target.is_empty() => self.check_destination(&to.target),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_tags(&self, tags: &BTreeMap<String, String>) -> Result<(), Error> {
        tags.get(SHED_TO).map_or(Ok(()), |target| self.check_destination(target.trim()))
    }

    /// For a user who is bound to a tenant, removes the tags that name other tenants.
    pub(crate) fn hide_other_tenants(&self, tags: &mut BTreeMap<String, String>) {
        let Some(own) = self.access.tenant() else { return };
        tags.retain(|key, value| {
            if key == DEDICATED {
                return std::mem::replace(value, own.into())
                    .split_whitespace()
                    .any(|one| one == own);
            }
            tenant_in_key(key).is_none_or(|tenant| tenant == own)
        });
    }

    /// Returns once the caller has lost the action's permission.
    pub(crate) async fn revoked(&self, queue: &str) -> Error {
        let mut access = self.access.clone();
        while let Some(next) = self.service.broker.auth.next_access(&access).await {
            if !next.allows_queue(self.verb, queue) || next.tenant() != access.tenant() {
                break;
            }
            access = next;
        }
        ErrorKind::AccessDenied.with("The access that this request began with has been revoked.")
    }
}
