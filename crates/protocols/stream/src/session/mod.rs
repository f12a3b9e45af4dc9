//! An open connection: its state, and what it tells the client when a stream is deleted.

mod commands;
mod guard;
mod read_loop;

use std::collections::HashMap;

use bytes::Bytes;
use fairtail_broker::stream::Stream;
use fairtail_broker::users::Access;
use fairtail_broker::virtual_host::VirtualHost;
use fairtail_stream_codec::{Code, Fault, Frame, key};
use tokio::sync::watch;

use crate::admission::Admission;
use crate::client::Client;
use crate::config::{AdvertisedAddress, StreamServer};
use crate::handshake::Tuning;
use crate::outbox::Outbox;
use crate::publishing::Publishers;
use crate::single_active::UpdateIds;
use crate::subscription::Subscription;
use crate::used_streams::UsedStreams;

const OUT_OF_ORDER: Fault = Fault::new(Code::UnknownFrame, "the handshake is over");

pub(crate) struct Session<'a> {
    server: &'a StreamServer,
    host: VirtualHost<'a>,
    access: &'a watch::Sender<Access>,
    /// The user's publish rate as of the last read, so that a frame takes no lock for it.
    publish_rate: Option<u32>,
    outbox: Outbox,
    client: &'a Client,
    advertised: AdvertisedAddress,
    tuning: Tuning,
    update_ids: UpdateIds,
    publishers: Publishers,
    subscriptions: HashMap<u8, Subscription>,
    used: UsedStreams,
    has_refused_offset: bool,
    /// The version of Deliver that the client supports.
    delivery_version: u16,
}

struct SessionEnd {
    /// May be empty.
    last_frame: Bytes,
    /// For the log.
    reason: &'static str,
}

impl SessionEnd {
    fn silent(reason: &'static str) -> Self {
        Self { last_frame: Bytes::new(), reason }
    }
}

impl From<Fault> for SessionEnd {
    fn from(fault: Fault) -> Self {
        Self { last_frame: Frame::close(fault).finish(), reason: fault.reason }
    }
}

impl<'a> Session<'a> {
    pub(crate) fn new(
        server: &'a StreamServer,
        host: VirtualHost<'a>,
        access: &'a watch::Sender<Access>,
        outbox: Outbox,
        client: &'a Client,
        advertised: AdvertisedAddress,
        tuning: Tuning,
    ) -> Self {
        let publishers = Publishers::new(outbox.clone(), Admission::new(access), tuning.max_frame);
        Self {
            server,
            host,
            access,
            publish_rate: None,
            outbox,
            client,
            advertised,
            tuning,
            update_ids: UpdateIds::default(),
            publishers,
            subscriptions: HashMap::default(),
            used: UsedStreams::default(),
            has_refused_offset: false,
            delivery_version: 1,
        }
    }

    /// Call this before responding, since the next request may reuse the ids that a deletion frees.
    async fn announce_deletions(&mut self) {
        for stream in self.used.deleted() {
            self.announce_deletion(stream).await;
        }
    }

    /// Announces the deletion of an older stream of this name now. MetadataUpdate carries only a
    /// name, so a later one would make the client drop what it opens on the new stream.
    async fn announce_predecessor(&mut self, stream: &Stream, name: &str) {
        if let Some(deleted) = self.used.predecessor(stream, name) {
            self.publishers.flush().await;
            self.announce_deletion(deleted).await;
        }
    }

    /// Clients take MetadataUpdate to mean that the stream has failed. So none is sent when a
    /// leader or a replica moves: this node goes on serving the stream through the others.
    async fn announce_deletion(&mut self, stream: u64) {
        let Some(used) = self.used.get(stream) else { return };
        let mut is_affected = self.publishers.delete_all_of(stream) || used.has_stored_offset;
        self.client.remove_all_of(&used.name);
        let ended: Vec<_> = self.subscriptions.extract_if(|_, s| s.stream == stream).collect();
        for (_, subscription) in ended {
            subscription.end(&self.outbox).await;
            is_affected = true;
        }
        if is_affected {
            // The publishers' ids are free once the client hears this.
            self.used.await_writes(stream).await;
            let update = Frame::new(key::METADATA_UPDATE).code(Code::StreamUnavailable);
            self.outbox.send(update.string(&used.name)).await;
        }
        self.used.remove(stream);
    }
}
