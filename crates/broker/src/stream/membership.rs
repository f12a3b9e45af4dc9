//! One consumer's place in a group, from its own node.

use std::sync::Arc;
use std::time::Duration;

use fairtail_raft::Reply;

use super::Stream;
use super::groups::{GroupHeartbeat, Member, MemberState};
use super::machine::Request;
use crate::call::{Attempt, Call};
use crate::registry::Log;
use crate::{Broker, Error, random};

const RETRY_AFTER: Duration = Duration::from_millis(200);

impl Call for GroupHeartbeat {
    const NUMBER: u8 = 7;
    const TAKES_ROOM: bool = false;
    type Output = ();

    async fn run(self, broker: &Arc<Broker>, log: &Arc<Log>) -> Attempt<()> {
        let mut absence = Absence { broker, log, group: Some(self.group.clone()) };
        let (reply, answer) = Reply::new(None);
        broker.streams.submit(log.id, Request::GroupHeartbeat(self, reply));
        let answer = answer.await;
        absence.group = None;
        Ok(answer??)
    }
}

/// Tells the leader if a call is dropped before its answer.
struct Absence<'a> {
    broker: &'a Broker,
    log: &'a Log,
    group: Option<String>,
}

impl Drop for Absence<'_> {
    fn drop(&mut self) {
        if let Some(group) = self.group.take() {
            self.broker.streams.submit(self.log.id, Request::Review(group));
        }
    }
}

/// Dropping it leaves the group, so its consumer must have stopped by then.
pub struct Membership {
    stream: Stream,
    attend: GroupHeartbeat,
}

impl Stream {
    /// Of a super stream's partition `partition`, the member with that number is the active one,
    /// counting round. Otherwise the first is.
    pub async fn join(&self, group: &str, partition: u32) -> Result<Membership, Error> {
        let member =
            Member { id: u64::from_le_bytes(random()), partition, ..self.broker.as_member() };
        let membership = Membership {
            stream: self.clone(),
            attend: GroupHeartbeat { group: group.into(), member, member_state: 0 },
        };
        membership.attend(MemberState::Joining).await.map(|()| membership)
    }
}

impl Broker {
    pub(super) fn as_member(&self) -> Member {
        Member { node: self.host.node, process: self.process, ..Member::default() }
    }
}

impl Membership {
    async fn attend(&self, member_state: MemberState) -> Result<(), Error> {
        let Stream { broker, log } = &self.stream;
        loop {
            tokio::select! {
                answer = broker.call(log, GroupHeartbeat { member_state: member_state.into(), ..self.attend.clone() }) => return answer,
                // A leader that is stuck on its disk does not say that it has been deposed.
                Some(()) = leader_changes(log) => {}
            }
        }
    }

    /// Returns when this member is to be active.
    pub async fn turn(&self) {
        while self.attend(MemberState::Waiting).await.is_err() {
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// Returns when it is to stop: another's turn has come, or the leader is out of reach.
    pub async fn end_of_turn(&self) {
        let _ = self.attend(MemberState::Active).await;
    }

    /// Keeps the next member waiting, until this is dropped for [`Self::turn`].
    pub async fn yielding(&self) -> std::convert::Infallible {
        loop {
            let _ = self.attend(MemberState::Yielding).await;
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

async fn leader_changes(log: &Log) -> Option<()> {
    let mut leader = log.replica()?.leader;
    let before = *leader.wait_for(Option::is_some).await.ok()?;
    leader.wait_for(|now| now.is_some() && *now != before).await.ok().map(drop)
}

impl Drop for Membership {
    fn drop(&mut self) {
        let Stream { broker, log } = self.stream.clone();
        let leave =
            GroupHeartbeat { member_state: MemberState::Leaving.into(), ..self.attend.clone() };
        // If this fails, the leader drops it a little later.
        broker.runtime.clone().spawn(async move { broker.call(&log, leave).await });
    }
}
