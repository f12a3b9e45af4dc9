//! Carries out the calls that other nodes make.

use std::sync::Arc;

use bytes::Bytes;
use fairtail_metadata::Command;
use fairtail_raft::NodeId;
use fairtail_rpc::Service;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::call::{Attempt, Call, Failure, NOT_HERE, decode_head, encode_answer};
use crate::registry::{Kind, Log};
use crate::{Broker, Error, cluster, logs, queue, repair, shared_store, stream, table, users};

type Answer = BoxFuture<'static, Bytes>;

impl Service for Broker {
    fn admit(self: Arc<Self>, bytes: Bytes) -> BoxFuture<'static, Answer> {
        let refuse = |failure| std::future::ready(encode_answer(Err::<(), _>(failure))).boxed();
        self.dispatch(bytes).map(move |admitted| admitted.unwrap_or_else(refuse)).boxed()
    }

    fn has_removed(&self, node: NodeId) -> bool {
        Broker::has_removed(self, node)
    }
}

fn not_understood() -> Failure {
    Error::Unavailable("another node does not understand this request: finish the upgrade".into())
        .into()
}

impl Broker {
    async fn dispatch(self: Arc<Self>, mut bytes: Bytes) -> Attempt<Answer> {
        let (number, log) = decode_head(&mut bytes).ok_or_else(not_understood)?;
        let log = self.log(log).ok_or(NOT_HERE)?;
        macro_rules! by_number {
            ($($call:ty),*) => {
                match number {
                    $(<$call>::NUMBER => self.answer::<$call>(log, bytes),)*
                    _ => Err(not_understood()),
                }
            };
        }
        match log.kind {
            Kind::Catalogue => by_number!(
                Command,
                logs::CatchUp,
                cluster::Join,
                cluster::CountLed,
                table::ListQueues,
                table::ListStreams,
                stream::ListConsumers,
                cluster::ListLags,
                repair::Borrow,
                repair::AskScrub,
                users::ExchangeKeys,
                shared_store::FindProbe
            ),
            Kind::Queue => {
                use queue::calls::*;
                by_number!(
                    queue::Outgoing,
                    Receive,
                    Release,
                    Delete,
                    ChangeVisibility,
                    Purge,
                    Describe,
                    GetTenantStats,
                    Preview,
                    queue::tenants::DescribeTenant,
                    queue::tenants::Peek,
                    queue::tenants::PurgeTenant,
                    queue::SettingsChange
                )
            }
            // These keep their order.
            Kind::Stream if number == stream::calls::Write::NUMBER => {
                let write: stream::calls::Write =
                    prost::Message::decode(bytes).map_err(|_| not_understood())?;
                Ok(write.submit(&self, &log).await.map(encode_answer).boxed())
            }
            Kind::Stream => {
                use stream::calls::*;
                by_number!(
                    Query,
                    Describe,
                    Retain,
                    Seek,
                    Fetch,
                    stream::GroupHeartbeat,
                    stream::Inspect
                )
            }
        }
    }

    fn answer<C: Call>(self: Arc<Self>, log: Arc<Log>, bytes: Bytes) -> Attempt<Answer> {
        let call = C::decode(bytes).map_err(|_| not_understood())?;
        if call.is_fenced_off() {
            self.refuse_if_fenced()?;
        }
        let answer =
            async move {
                let attempt = call.run(&self, &log).await;
                encode_answer(attempt.map_err(|e| {
                    if log.deleted.is_cancelled() { Error::NotFound.into() } else { e }
                }))
            };
        Ok(answer.boxed())
    }
}
