//! The members of a stream's group, of which one is active. They come and go.

use std::rc::Rc;

use fairtail_broker::stream::Membership;

use super::clients::Clients;
use super::streams::{open, record};
use crate::server::Connection;
use crate::time::{Millis, now, within};

const GROUP: &str = "group";

pub(super) fn start(clients: &Rc<Clients>) {
    for _ in 0..3 {
        clients.spawn(async |clients| {
            while clients.think(0..2000).await {
                let (connection, membership) = join(clients).await;
                let take_turns = connection.until_closed(take_turns(clients, &membership));
                let take_turns = clients.winding_down.run_until_cancelled(take_turns);
                within(fastrand::u64(..15_000), take_turns).await;
            }
        });
    }
}

async fn join(clients: &Clients) -> (Connection, Membership) {
    // As in a partition of a super stream, the active member may then change when another joins.
    let partition = 1;
    clients.retry(async |at| Ok((at.clone(), open(at).await?.join(GROUP, partition).await?))).await
}

/// Records a turn, however it ends.
struct Turn<'a> {
    clients: &'a Clients,
    began: Millis,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // A run that fails drops its tasks when there is no clock any more.
        if tokio::runtime::Handle::try_current().is_ok() {
            tracing::trace!(began = self.began, "a turn has ended");
            record(self.clients, |history| history.turns.push(self.began..now()));
        }
    }
}

async fn take_turns(clients: &Clients, membership: &Membership) {
    loop {
        membership.turn().await;
        let turn = Turn { clients, began: now() };
        membership.end_of_turn().await;
        drop(turn);
        within(fastrand::u64(..200), membership.yielding()).await;
    }
}

/// Returns when a new member has become active, which the members that have gone must not prevent.
pub(super) async fn await_turn(clients: &Clients) {
    join(clients).await.1.turn().await;
}
