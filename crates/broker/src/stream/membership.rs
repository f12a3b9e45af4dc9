//! One consumer's membership of a group, as its own node keeps it up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fairtail_machine::Error;
use fairtail_node::{LogHandle, Node, Router, random_u64, stream};
use fairtail_stream::api::{GroupHeartbeat, Member, MemberState, Operation};

const RETRY_AFTER: Duration = Duration::from_millis(200);

/// Dropping it leaves the group, so its consumer must have stopped by then.
pub struct Membership {
    router: Arc<Router>,
    log: Arc<LogHandle>,
    group: String,
    member: Member,
}

impl Membership {
    pub(super) async fn join(
        node: &Node,
        log: Arc<LogHandle>,
        group: &str,
        partition: u32,
    ) -> Result<Self, Error> {
        let router = node.router.clone();
        let process = node.replicas.process();
        let member = Member { id: random_u64(), node: router.node_id(), process, partition };
        let membership = Self { router, log, group: group.into(), member };
        membership.heartbeat(MemberState::Joining).await.map(|()| membership)
    }

    fn operation(&self, state: MemberState) -> Operation {
        let (group, member) = (self.group.clone(), self.member);
        Operation::GroupHeartbeat(GroupHeartbeat { group, member, member_state: state.into() })
    }

    async fn heartbeat(&self, state: MemberState) -> Result<(), Error> {
        loop {
            tokio::select! {
                answer = stream::execute(&self.router, &self.log, self.operation(state)) => return answer.map(drop),
                // A leader that is stuck on its disk does not say that it has been deposed.
                Some(()) = leader_changes(&self.log) => {}
            }
        }
    }

    /// Returns when this member is to be active.
    pub async fn turn(&self) {
        while self.heartbeat(MemberState::Waiting).await.is_err() {
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// Returns when this member is to stop: another's turn has come, or the leader is out of reach.
    pub async fn end_of_turn(&self) {
        let _ = self.heartbeat(MemberState::Active).await;
    }

    /// Keeps the next member waiting, until this future is dropped for [`Self::turn`].
    pub async fn yielding(&self) -> Infallible {
        loop {
            let _ = self.heartbeat(MemberState::Yielding).await;
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

async fn leader_changes(log: &LogHandle) -> Option<()> {
    let mut leader = log.replica()?.leader;
    let before = *leader.wait_for(Option::is_some).await.ok()?;
    leader.wait_for(|now| now.is_some() && *now != before).await.ok().map(drop)
}

impl Drop for Membership {
    fn drop(&mut self) {
        let (router, log) = (self.router.clone(), self.log.clone());
        let leave = self.operation(MemberState::Leaving);
        // If this fails, the member's session times out.
        self.router.spawn(async move { stream::execute(&router, &log, leave).await });
    }
}
