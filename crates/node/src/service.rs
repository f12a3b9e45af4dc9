//! Answers the requests of other nodes.

use std::sync::Arc;

use bytes::Bytes;
use fairtail_machine::{Error, Failure, NodeId};
use fairtail_metadata::Command;
use fairtail_rpc::Service;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prost::Message;

use crate::cluster::membership::{self, Join};
use crate::cluster::shared_store::FindProbe;
use crate::cluster::status::CountLed;
use crate::consumers::ListConsumers;
use crate::keyring::ExchangeKeys;
use crate::node::Node;
use crate::pool::PoolKind;
use crate::registry::LogHandle;
use crate::repair::{AskScrub, ReadSegment};
use crate::replicas::CatchUp;
use crate::router::codec::{decode_head, encode_answer};
use crate::router::{Attempt, Call, Method, Output, Router, not_understood};
use crate::stats::{ListLags, ListQueues, ListStreams};
use crate::stream;

type Answer = BoxFuture<'static, Bytes>;

impl Service for Node {
    fn admit(self: Arc<Self>, bytes: Bytes) -> BoxFuture<'static, Answer> {
        let refuse = |failure| std::future::ready(pack(Err::<(), _>(failure))).boxed();
        dispatch(self, bytes).map(move |admitted| admitted.unwrap_or_else(refuse)).boxed()
    }

    fn has_removed(&self, node: NodeId) -> bool {
        self.router.catalogue.has_removed(node)
    }
}

fn pack(attempt: Attempt<impl Output>) -> Bytes {
    encode_answer(attempt.map(|output| |bytes: &mut Vec<u8>| output.pack(bytes)))
}

async fn dispatch(node: Arc<Node>, mut bytes: Bytes) -> Attempt<Answer> {
    use fairtail_queue::api as queue_api;
    use fairtail_stream::api as stream_api;

    let (number, log) = decode_head(&mut bytes).ok_or_else(not_understood)?;
    let router = node.router.clone();
    let log = router.log(log).ok_or(Failure::NOT_LEADER)?;
    match (log.kind, number) {
        (PoolKind::Catalogue, Command::NUMBER) => run::<Command>(router, log, bytes),
        (PoolKind::Catalogue, _) => dispatch_method(node, number, bytes),
        (PoolKind::Queue, queue_api::Request::NUMBER) => {
            run::<queue_api::Request>(router, log, bytes)
        }
        (PoolKind::Queue, queue_api::Receive::NUMBER) => {
            run::<queue_api::Receive>(router, log, bytes)
        }
        (PoolKind::Stream, stream_api::Request::NUMBER) => {
            run::<stream_api::Request>(router, log, bytes)
        }
        // Writes keep their order, so each is queued at the driver before the next is read.
        (PoolKind::Stream, stream::WRITE) => {
            let write = stream_api::Write::decode(bytes).map_err(|_| not_understood())?;
            Ok(stream::submit_write(&router, &log, write).await.map(pack).boxed())
        }
        (PoolKind::Stream, stream::Seek::NUMBER) => run::<stream::Seek>(router, log, bytes),
        (PoolKind::Stream, stream::Fetch::NUMBER) => run::<stream::Fetch>(router, log, bytes),
        (PoolKind::Stream, stream::Inspect::NUMBER) => run::<stream::Inspect>(router, log, bytes),
        _ => Err(not_understood()),
    }
}

fn dispatch_method(node: Arc<Node>, number: u8, bytes: Bytes) -> Attempt<Answer> {
    let router = node.router.clone();
    match number {
        CatchUp::NUMBER => {
            serve(bytes, |m: CatchUp| async move { Ok(node.replicas.catch_up(m).await?) })
        }
        Join::NUMBER => {
            serve(bytes, |m: Join| async move { Ok(membership::admit(&router, m.member).await?) })
        }
        CountLed::NUMBER => serve(bytes, |m: CountLed| async move { Ok(m.answer(&router)) }),
        ListQueues::NUMBER => {
            serve(bytes, |m: ListQueues| async move { Ok(m.answer(&router).await) })
        }
        ListStreams::NUMBER => {
            serve(bytes, |m: ListStreams| async move { Ok(m.answer(&router).await) })
        }
        ListConsumers::NUMBER => {
            serve(bytes, |m: ListConsumers| async move { Ok(stream::list_consumers(&router, m)) })
        }
        ListLags::NUMBER => serve(bytes, |m: ListLags| async move { Ok(m.answer(&router).await) }),
        ReadSegment::NUMBER => {
            serve(bytes, |m: ReadSegment| async move { m.answer(&router).await })
        }
        AskScrub::NUMBER => serve(bytes, |m: AskScrub| async move { Ok(node.scrubber.answer(m)) }),
        ExchangeKeys::NUMBER => {
            serve(bytes, |m: ExchangeKeys| async move { Ok(node.keyring.answer(m).await?) })
        }
        FindProbe::NUMBER => {
            serve(bytes, |m: FindProbe| async move { Ok(m.answer(&router).await) })
        }
        _ => Err(not_understood()),
    }
}

fn serve<M: Method, F>(bytes: Bytes, handle: impl FnOnce(M) -> F) -> Attempt<Answer>
where
    F: Future<Output = Attempt<M::Output>> + Send + 'static,
{
    let method = M::decode(bytes).map_err(|_| not_understood())?;
    Ok(handle(method).map(pack).boxed())
}

fn run<C: Call>(router: Arc<Router>, log: Arc<LogHandle>, bytes: Bytes) -> Attempt<Answer> {
    let call = C::decode(bytes).map_err(|_| not_understood())?;
    if !call.is_allowed_when_fenced() {
        router.refuse_if_fenced()?;
    }
    let answer = async move {
        match call.run(&router, &log).await {
            Err(_) if log.deleted.is_cancelled() => pack(Err::<(), _>(Error::NotFound.into())),
            attempt => pack(attempt),
        }
    };
    Ok(answer.boxed())
}
