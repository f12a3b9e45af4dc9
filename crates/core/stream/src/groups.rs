//! Groups of consumers of which one is active, as a stream's leader tracks them.
//!
//! The members and the active one are in the log, so a new leader goes on from there. Each member
//! keeps a heartbeat request waiting at the leader, and is removed a while after that ends. By then
//! it has found that it cannot reach a leader, and has stopped consuming.

use std::collections::{BTreeMap, BTreeSet};

use fairtail_log::Millis;
use fairtail_machine::{Error, RequestId};

use crate::api::{GroupHeartbeat, MemberState};
use crate::proto::{Group, Member};

/// Longer than a member takes to give up on its leader: 1.5 s to notice a dead link, 3 s of
/// searching, and a last attempt that can be held for 1 s.
const SESSION_TIMEOUT: Millis = 6000;
const MAX_MEMBERS: usize = 1000;
const MAX_GROUPS: usize = 10_000;

#[derive(Clone, Copy)]
enum Session {
    Waiting(MemberState, RequestId),
    /// Its answer waits for a commit, however long that takes, so the timeout cannot start yet.
    Answering(RequestId),
    ExpiresAt(Millis),
}

#[derive(Default)]
struct TrackedGroup {
    /// With the changes that have only been proposed.
    group: Group,
    /// By member id.
    sessions: BTreeMap<u64, Session>,
    next_expiry: Option<Millis>,
}

#[derive(Default)]
pub(crate) struct Groups {
    groups: BTreeMap<String, TrackedGroup>,
    /// The group and the member of each waiting heartbeat.
    heartbeats: BTreeMap<RequestId, (String, u64)>,
    /// The same, for the heartbeats whose answers wait for a commit.
    answering: BTreeMap<RequestId, (String, u64)>,
    expiries: BTreeSet<(Millis, String)>,
    /// The groups to log.
    pub changed: BTreeMap<String, Group>,
    /// The heartbeats to answer once `changed` is committed.
    pub due: Vec<RequestId>,
}

impl Groups {
    /// Gives every committed member time to reach the new leader, unless it is known to be dead.
    pub(crate) fn lead<'a>(
        committed: impl Iterator<Item = (&'a String, &'a Group)>,
        is_dead: impl Fn(&Member) -> bool,
        now: Millis,
    ) -> Self {
        let session = |member: &Member| {
            let timeout = if is_dead(member) { 0 } else { SESSION_TIMEOUT };
            (member.id, Session::ExpiresAt(now + timeout))
        };
        let mut groups = Self::default();
        for (name, group) in committed {
            let sessions = group.members.iter().map(session).collect();
            let tracked = TrackedGroup { group: group.clone(), sessions, next_expiry: Some(now) };
            groups.groups.insert(name.clone(), tracked);
            groups.expiries.insert((now, name.clone()));
        }
        groups
    }

    pub(crate) fn into_requests(self) -> impl Iterator<Item = RequestId> {
        self.heartbeats.into_keys().chain(self.due)
    }

    pub(crate) fn deadline(&self) -> Option<Millis> {
        self.expiries.first().map(|&(at, _)| at)
    }

    /// Returns the member's earlier heartbeat, if this one replaces it.
    pub(crate) fn heartbeat(
        &mut self,
        id: RequestId,
        heartbeat: GroupHeartbeat,
        now: Millis,
    ) -> Result<Option<RequestId>, Error> {
        let state = heartbeat.member_state();
        let GroupHeartbeat { group: name, member, .. } = heartbeat;
        let is_full = match self.groups.get(&name) {
            Some(TrackedGroup { sessions, .. }) => {
                sessions.len() >= MAX_MEMBERS && !sessions.contains_key(&member.id)
            }
            None => self.groups.len() >= MAX_GROUPS,
        };
        if is_full && state != MemberState::Leaving {
            let cause =
                format!("a stream has up to {MAX_GROUPS} groups of {MAX_MEMBERS} consumers");
            return Err(Error::OverLimit(cause));
        }
        let tracked = self.groups.entry(name.clone()).or_default();
        let before = tracked.group.clone();
        let mut replaced = None;
        match tracked.sessions.insert(member.id, Session::Waiting(state, id)) {
            None => tracked.group.members.push(member),
            Some(Session::Waiting(_, earlier)) => {
                self.heartbeats.remove(&earlier);
                replaced = Some(earlier);
            }
            Some(Session::Answering(_) | Session::ExpiresAt(_)) => {}
        }
        self.heartbeats.insert(id, (name.clone(), member.id));
        self.rebalance(&name, &before, now);
        Ok(replaced)
    }

    /// Starts the session timeout of a member whose heartbeat has been dropped. Returns whether the
    /// heartbeat was waiting.
    pub(crate) fn cancel(&mut self, id: RequestId, now: Millis) -> bool {
        let Some((name, member)) = self.heartbeats.remove(&id) else { return false };
        let tracked = self.groups.get_mut(&name).expect("a waiting member has a group");
        tracked.sessions.insert(member, Session::ExpiresAt(now + SESSION_TIMEOUT));
        let before = tracked.group.clone();
        self.rebalance(&name, &before, now);
        true
    }

    /// Starts the session timeout of a member whose heartbeat has been answered.
    pub(crate) fn answered(&mut self, id: RequestId, now: Millis) {
        let Some((name, member)) = self.answering.remove(&id) else { return };
        let Some(tracked) = self.groups.get_mut(&name) else { return };
        if let Some(session) = tracked.sessions.get_mut(&member)
            && matches!(*session, Session::Answering(latest) if latest == id)
        {
            *session = Session::ExpiresAt(now + SESSION_TIMEOUT);
            let before = tracked.group.clone();
            self.rebalance(&name, &before, now);
        }
    }

    pub(crate) fn expire_sessions(&mut self, now: Millis) {
        while let Some((_, name)) = self.expiries.first().filter(|&&(at, _)| at <= now).cloned() {
            let before = self.groups[&name].group.clone();
            self.rebalance(&name, &before, now);
        }
    }

    /// Removes the members that have gone, picks the active one, and finds whom to tell.
    fn rebalance(&mut self, name: &str, before: &Group, now: Millis) {
        let tracked = self.groups.get_mut(name).expect("the caller found it");
        let answered = tracked.rebalance(now);
        self.answering.extend(answered.iter().filter_map(|id| self.heartbeats.remove_entry(id)));
        self.due.extend(answered);

        let expiry = |session: &Session| match *session {
            Session::ExpiresAt(at) => Some(at),
            Session::Waiting(..) | Session::Answering(_) => None,
        };
        let next_expiry = tracked.sessions.values().filter_map(expiry).min();
        if let Some(at) = std::mem::replace(&mut tracked.next_expiry, next_expiry) {
            self.expiries.remove(&(at, name.into()));
        }
        self.expiries.extend(next_expiry.map(|at| (at, name.into())));
        if tracked.group != *before {
            self.changed.insert(name.into(), tracked.group.clone());
        }
        if tracked.group.members.is_empty() {
            self.groups.remove(name);
        }
    }
}

impl TrackedGroup {
    /// Returns the heartbeats that are to be answered.
    fn rebalance(&mut self, now: Millis) -> Vec<RequestId> {
        let Self { group, sessions, .. } = self;
        let mut answered = Vec::new();
        sessions.retain(|_, session| match *session {
            Session::Waiting(MemberState::Leaving, id) => {
                answered.push(id);
                false
            }
            Session::Waiting(..) | Session::Answering(_) => true,
            Session::ExpiresAt(at) => now < at,
        });
        group.members.retain(|member| sessions.contains_key(&member.id));

        let partition = group.members.last().map_or(0, |member| member.partition as usize);
        let wanted =
            group.members.get(partition % group.members.len().max(1)).map(|member| member.id);
        let may_be_consuming = |id: &u64| match sessions.get(id) {
            Some(Session::Waiting(state, _)) => {
                matches!(state, MemberState::Active | MemberState::Yielding)
            }
            Some(Session::Answering(_) | Session::ExpiresAt(_)) => true,
            None => false,
        };
        group.active = group.active.filter(may_be_consuming).or(wanted);

        for (&member, session) in sessions {
            let Session::Waiting(state, id) = *session else { continue };
            let is_chosen = Some(member) == wanted && wanted == group.active;
            let is_due = match state {
                MemberState::Joining | MemberState::Leaving => true,
                MemberState::Waiting => is_chosen,
                // This also stops a member that was removed while it was active, and has come back.
                MemberState::Active => !is_chosen,
                MemberState::Yielding => false,
            };
            if is_due {
                answered.push(id);
                *session = Session::Answering(id);
            }
        }
        answered
    }
}
