//! The message groups of a FIFO queue, where they are not its tenants.
//!
//! By default a group is a tenant, and its order is that tenant's: such messages are not listed here.
//! Any other message is a *member* of a named group. A group's order holds across tenants, and across
//! a change of the tags that name the tenant. Two rules see to the second:
//!
//! - Once a group or a tenant has a member, its later messages are members too. So a tenant's own
//!   group is always the start of its messages.
//! - A group's members wait behind what is left of the tenant's own group of the same name.

use std::collections::BTreeMap;

use imbl::OrdMap;
use sha2::{Digest, Sha256};

use crate::ids::{Offset, Priority, TenantId};
use crate::proto::{MessageKey, MessageRun, SavedGroupMember};

/// A hash of a group's name. Two groups that collide are only ordered more strictly.
pub(crate) type GroupId = u64;

pub(crate) fn group_id(name: &str) -> GroupId {
    u64::from_be_bytes(Sha256::digest(name).as_chunks().0[0])
}

#[derive(Clone, Copy)]
struct Member {
    tenant: TenantId,
    priority: Priority,
}

/// A clone takes constant time.
#[derive(Clone, Default)]
pub(crate) struct Groups {
    members: OrdMap<(GroupId, Offset), Member>,
    by_message: OrdMap<MessageKey, GroupId>,
    /// The groups that wait behind a tenant's own.
    behind: OrdMap<GroupId, TenantId>,
}

impl Groups {
    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(crate) fn is_member(&self, message: MessageKey) -> bool {
        self.by_message.contains_key(&message)
    }

    pub(crate) fn members_in(&self, range: MessageRun) -> impl Iterator<Item = MessageKey> {
        self.by_message.range(range.keys()).map(|(&message, _)| message)
    }

    /// The next message of a member's group.
    pub(crate) fn after(&self, message: MessageKey) -> Option<MessageKey> {
        Some(self.first_from(*self.by_message.get(&message)?, message.offset + 1)?.0)
    }

    pub(super) fn has(&self, group: GroupId) -> bool {
        self.first_from(group, 0).is_some()
    }

    /// The member that may be delivered, if any.
    pub(super) fn head(&self, group: GroupId) -> Option<(MessageKey, Priority)> {
        self.first_from(group, 0).filter(|_| !self.behind.contains_key(&group))
    }

    fn first_from(&self, group: GroupId, from: Offset) -> Option<(MessageKey, Priority)> {
        let (&(found, offset), member) = self.members.get_next(&(group, from))?;
        (found == group).then_some((MessageKey { offset, tenant: member.tenant }, member.priority))
    }

    pub(super) fn insert(&mut self, group: GroupId, message: MessageKey, priority: Priority) {
        self.members.insert((group, message.offset), Member { tenant: message.tenant, priority });
        self.by_message.insert(message, group);
    }

    /// Returns the message's group, if it was a member.
    pub(super) fn remove(&mut self, message: MessageKey) -> Option<GroupId> {
        let group = self.by_message.remove(&message)?;
        self.members.remove(&(group, message.offset));
        if self.is_any_behind() && !self.has(group) {
            self.behind.remove(&group);
        }
        Some(group)
    }

    pub(super) fn is_any_behind(&self) -> bool {
        !self.behind.is_empty()
    }

    pub(super) fn put_behind(&mut self, group: GroupId, tenant: TenantId) {
        self.behind.insert(group, tenant);
    }

    /// Returns whether the group was waiting.
    pub(super) fn stop_waiting(&mut self, group: GroupId) -> bool {
        self.behind.remove(&group).is_some()
    }

    pub(super) fn save(&self) -> (Vec<SavedGroupMember>, BTreeMap<GroupId, TenantId>) {
        let members = self.members.iter().map(|(&(group, offset), member)| SavedGroupMember {
            group,
            message: MessageKey { offset, tenant: member.tenant },
            priority: member.priority.into(),
        });
        (members.collect(), self.behind.clone().into_iter().collect())
    }

    pub(super) fn restore(
        members: Vec<SavedGroupMember>,
        behind: BTreeMap<GroupId, TenantId>,
    ) -> Self {
        let mut groups = Self { behind: behind.into_iter().collect(), ..Self::default() };
        for SavedGroupMember { group, message, priority } in members {
            groups.insert(group, message, priority as Priority);
        }
        groups
    }
}
