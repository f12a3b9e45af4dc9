//! This node's three connections to one other, and whether that node is live.
//!
//! Each side sends beats on the connections that it dialled, saying whether it hears the other.
//! So a link that works one way only is down on both sides.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_log::LogId;
use foldhash::HashMap;
use parking_lot::Mutex;
use prost::Message;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::Network;
use crate::frame::{self, MAX_BODY_BYTES, kind};
use crate::handshake::{self, HandshakeError, Hello, Lane, Refusal};
use crate::outbox::{Item, Outbox};
use crate::socket::Socket;
use crate::time::ClockReading;
use fairtail_raft::{NodeId, PeerMessage, Presence};

const BEAT: Duration = Duration::from_millis(250);
/// A node that is silent this long is taken for dead. One whose process ends is at once.
pub(crate) const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(1500);
const FIRST_REDIAL: Duration = Duration::from_millis(50);
const MAX_REDIAL_BACKOFF: Duration = Duration::from_secs(1);
/// Past this the link is dropped.
const CONTROL_BYTES: usize = 256 << 20;
/// Past this appends are dropped, and Raft sends them again.
const BULK_BYTES: usize = 128 << 20;

/// Gets None if the link went down first. The call may have been carried out then.
pub type OnAnswer = Box<dyn FnOnce(Option<Bytes>) + Send>;

#[derive(Clone, Copy, Message)]
pub(crate) struct Beat {
    #[prost(enumeration = "Presence", tag = "1")]
    presence: i32,
    #[prost(bool, tag = "2")]
    hears_you: bool,
    #[prost(message, required, tag = "4")]
    clock: ClockReading,
}

pub(crate) struct Link {
    network: Arc<Network>,
    node: NodeId,
    state: Mutex<State>,
    changed: Notify,
    ended: CancellationToken,
}

#[derive(Default)]
struct State {
    /// From the node itself, and from the catalogue. Either can be out of date.
    addresses: [String; 2],
    session: Option<Arc<Session>>,
    /// Ends the connections that the other node dialled.
    inbound: CancellationToken,
    /// Its last beat, and when that came.
    heard: Option<(Beat, Instant)>,
}

struct Session {
    control: Outbox,
    bulk: Outbox,
    /// Whoever calls bounds the bytes that it has under way.
    calls: Outbox,
    /// None once the session has ended.
    unanswered: Mutex<Option<Unanswered>>,
    broken: CancellationToken,
}

#[derive(Default)]
struct Unanswered {
    by_number: HashMap<u64, OnAnswer>,
    last_number: u64,
}

/// One connection for calls. They keep their order, and once one is lost so are all after it.
pub struct Line(Arc<Session>);

impl Line {
    /// None if the call was surely not sent.
    pub fn call(&self, call: Bytes, on_answer: OnAnswer) -> Option<Call> {
        let number = {
            let unanswered = &mut *self.0.unanswered.lock();
            let Unanswered { by_number, last_number } = unanswered.as_mut()?;
            *last_number += 1;
            by_number.insert(*last_number, on_answer);
            *last_number
        };
        self.0.calls.push(Item::frame(kind::CALL, number, call));
        Some(Call(self.0.clone(), number))
    }
}

/// Dropping it cancels the call. Its [`OnAnswer`] is still called, with an answer that was on its
/// way or an empty one.
pub struct Call(Arc<Session>, u64);

impl Drop for Call {
    fn drop(&mut self) {
        let Self(session, number) = self;
        if session.unanswered.lock().as_ref().is_some_and(|u| u.by_number.contains_key(number)) {
            session.calls.push(Item::frame(kind::CANCEL, *number, Bytes::new()));
        }
    }
}

impl State {
    fn presence(&self) -> Option<Presence> {
        let (beat, _) = self.heard.filter(|(beat, _)| beat.hears_you && self.session.is_some())?;
        Some(beat.presence())
    }
}

impl Link {
    pub(crate) fn start(network: Arc<Network>, node: NodeId) -> Arc<Self> {
        let link = Arc::new(Self {
            network,
            node,
            state: Mutex::default(),
            changed: Notify::default(),
            ended: CancellationToken::default(),
        });
        tokio::spawn(link.clone().keep_up());
        link
    }

    pub(crate) fn end(&self) {
        self.ended.cancel();
        self.state.lock().inbound.cancel();
    }

    pub(crate) fn set_listed_address(&self, address: &str) {
        address.clone_into(&mut self.state.lock().addresses[1]);
        self.changed.notify_one();
    }

    pub(crate) fn set_heard_address(&self, address: &str) {
        address.clone_into(&mut self.state.lock().addresses[0]);
        self.changed.notify_one();
    }

    pub(crate) fn beat_now(&self) {
        self.changed.notify_one();
    }

    /// What the other node's clock shows by now.
    pub(crate) fn clock_reading(&self) -> Option<ClockReading> {
        let (Beat { mut clock, .. }, heard_at) = self.state.lock().heard?;
        clock.time = clock.time.saturating_add(heard_at.elapsed().as_millis() as u64);
        Some(clock)
    }

    /// Changes the state, and tells the drivers and the other node what follows from that.
    fn update(&self, change: impl FnOnce(&mut State)) {
        self.network.note_presence(self.node, || {
            let state = &mut *self.state.lock();
            let (was_live, was_heard) = (state.presence().is_some(), state.heard.is_some());
            change(state);
            // Calls that wait are failed, and a connection that TCP has backed off is replaced.
            if was_live && state.presence().is_none() {
                state.session.take().inspect(|session| session.broken.cancel());
            }
            if was_heard != state.heard.is_some() {
                self.changed.notify_one();
            }
            state.presence()
        });
    }

    /// The other node has dialled afresh. The token ends all that it dials from now on.
    pub(crate) fn open_inbound(&self) -> CancellationToken {
        let token = self.ended.child_token();
        self.update(|state| {
            std::mem::replace(&mut state.inbound, token.clone()).cancel();
            state.heard = None;
        });
        token
    }

    pub(crate) fn inbound(&self) -> CancellationToken {
        self.state.lock().inbound.clone()
    }

    pub(crate) fn hear(&self, inbound: &CancellationToken, beat: Beat) {
        self.update(|state| {
            if !inbound.is_cancelled() {
                state.heard = Some((beat, Instant::now()));
            }
        });
    }

    pub(crate) fn close_inbound(&self, inbound: &CancellationToken) {
        self.update(|state| {
            if !inbound.is_cancelled() {
                inbound.cancel();
                state.heard = None;
            }
        });
    }

    pub(crate) fn send(&self, inlet: u8, log: LogId, message: PeerMessage) {
        let Some(session) = self.state.lock().session.clone() else { return };
        let (is_bulk, item) = (message.is_bulk(), Item::Peer(inlet, message.into_wire(log)));
        if is_bulk {
            session.bulk.push(item);
        } else if !session.control.push(item) {
            session.broken.cancel();
        }
    }

    pub(crate) fn line(&self) -> Option<Line> {
        let state = self.state.lock();
        state.presence().and(state.session.clone()).map(Line)
    }

    async fn keep_up(self: Arc<Self>) {
        let (mut failures, mut complaint) = (0, None);
        while let Some(dialled) = self.ended.run_until_cancelled(self.dial(failures)).await {
            match dialled {
                Ok(sockets) => {
                    (failures, complaint) = (0, None);
                    self.run_session(sockets).await;
                }
                Err(HandshakeError::Refused(Refusal::Removed)) => {
                    drop(self.network.removed.set(()))
                }
                Err(cause) if cause.refusal().is_some() && complaint != cause.refusal() => {
                    complaint = cause.refusal();
                    tracing::warn!(node = self.node, %cause, "cannot connect to a node");
                }
                Err(error) => tracing::debug!(node = self.node, %error, "cannot connect to a node"),
            }
            let pause = (FIRST_REDIAL * (1 << failures.min(5))).min(MAX_REDIAL_BACKOFF);
            failures += 1;
            // A node that dials this one is worth trying at once, but not in a tight loop.
            tokio::time::sleep(FIRST_REDIAL / 5).await;
            if timeout(pause, self.changed.notified()).await.is_ok() {
                failures = 0;
            }
        }
    }

    async fn dial(&self, failures: usize) -> Result<[Socket; 3], HandshakeError> {
        let Network { claim, node, credentials, .. } = &*self.network;
        let credentials = credentials.as_ref().expect("only a node of a cluster has links");
        let mut addresses = self.state.lock().addresses.to_vec();
        addresses.retain(|address| !address.is_empty());
        let address = addresses.get(failures % addresses.len().max(1)).map_or("", String::as_str);
        let dial = async |lane| {
            let hello = Hello::new(*claim, *node, credentials).dialling(self.node, lane);
            handshake::dial(address, hello, credentials).await.map(|(socket, _)| socket)
        };
        // The other node ties the later two to the first.
        let control = dial(Lane::Control).await?;
        let (bulk, calls) = tokio::try_join!(dial(Lane::Bulk), dial(Lane::Calls))?;
        Ok([control, bulk, calls])
    }

    async fn run_session(&self, [control, bulk, calls]: [Socket; 3]) {
        let session = Arc::new(Session {
            control: Outbox::new(CONTROL_BYTES),
            bulk: Outbox::new(BULK_BYTES),
            calls: Outbox::new(usize::MAX),
            unanswered: Mutex::new(Some(Unanswered::default())),
            broken: self.ended.child_token(),
        });
        self.update(|state| state.session = Some(session.clone()));
        // Each has a task of its own, so that bulk data holds up no heartbeat.
        for (lane, socket) in [(Lane::Control, control), (Lane::Bulk, bulk), (Lane::Calls, calls)] {
            tokio::spawn(session.clone().run_lane(lane, socket, self.node));
        }
        session.broken.run_until_cancelled(self.beat(&session)).await;
        session.broken.cancel();
        self.update(|state| state.session = None);
        let unanswered = session.unanswered.lock().take().unwrap_or_default();
        unanswered.by_number.into_values().for_each(|on_answer| on_answer(None));
    }

    /// Returns if the link does not come up.
    async fn beat(&self, session: &Session) {
        let (network, give_up_at) = (&self.network, Instant::now() + 2 * HEARTBEAT_TIMEOUT);
        loop {
            let (hears_you, is_live) = {
                let state = self.state.lock();
                (state.heard.is_some(), state.presence().is_some())
            };
            if !is_live && give_up_at <= Instant::now() {
                return;
            }
            let presence = network.peers().0[&network.node].into();
            let beat = Beat { presence, hears_you, clock: network.clock_reading() }.encode_to_vec();
            session.control.push(Item::frame(kind::BEAT, 0, beat.into()));
            let _ = timeout(BEAT, self.changed.notified()).await;
        }
    }
}

impl Session {
    async fn run_lane(self: Arc<Self>, lane: Lane, socket: Socket, node: NodeId) {
        let (mut reader, writer) = socket.into_inner();
        let outbox = match lane {
            Lane::Control => &self.control,
            Lane::Bulk => &self.bulk,
            Lane::Calls => &self.calls,
        };
        let read = async {
            if lane != Lane::Calls {
                return reader.read_u8().await.map(drop);
            }
            let mut reader = BufReader::with_capacity(64 * 1024, reader);
            loop {
                let answer = frame::read(&mut reader, MAX_BODY_BYTES).await?;
                let waiting =
                    self.unanswered.lock().as_mut().and_then(|u| u.by_number.remove(&answer.tag));
                waiting.into_iter().for_each(|on_answer| on_answer(Some(answer.body.clone())));
            }
        };
        let ended: io::Result<()> = tokio::select! {
            ended = read => ended,
            error = outbox.write_to(writer) => Err(error),
            () = self.broken.cancelled() => Ok(()),
        };
        tracing::debug!(node, ?lane, ?ended, "a connection to a node has ended");
        self.broken.cancel();
    }
}
