//! What all clients share.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use fairtail_broker::Error;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::cluster::Cluster;
use crate::history::History;
use crate::runtime::spawn_as;
use crate::scenario::one_in;
use crate::server::Connection;
use crate::time::{Millis, sleep_between};

pub(super) struct Clients {
    pub cluster: Rc<Cluster>,
    pub history: RefCell<History>,
    pub winding_down: CancellationToken,
    tasks: RefCell<Vec<JoinHandle<()>>>,
    last_number: Cell<u64>,
}

impl Clients {
    pub(super) fn new(cluster: Rc<Cluster>) -> Rc<Self> {
        Rc::new(Self {
            cluster,
            history: RefCell::default(),
            winding_down: CancellationToken::new(),
            tasks: RefCell::default(),
            last_number: Cell::new(0),
        })
    }

    pub(super) fn spawn(self: &Rc<Self>, client: impl AsyncFnOnce(&Self) + 'static) {
        let clients = self.clone();
        self.tasks.borrow_mut().push(spawn_as("client", async move { client(&clients).await }));
    }

    /// Returns the clients' tasks, which end after their current steps.
    pub(super) fn wind_down(&self) -> Vec<JoinHandle<()>> {
        self.winding_down.cancel();
        self.tasks.take()
    }

    /// Waits before a client's next step, and returns whether there is one. Clients are busy
    /// around each fault, and mostly idle in between, which finds more for the CPU that it takes.
    pub(super) async fn think(&self, time: Range<Millis>) -> bool {
        let time = if one_in(4) { 1..10 } else { time };
        tokio::select! {
            biased;
            () = self.winding_down.cancelled() => false,
            () = self.cluster.fault_is_near.notified() => true,
            () = sleep_between(time) => true,
        }
    }

    /// Unique in the run, and never zero.
    pub(super) fn next_number(&self) -> u64 {
        self.last_number.update(|number| number + 1);
        self.last_number.get()
    }

    /// Calls any node once. None if the call fails, or is not answered.
    pub(super) async fn call<T>(
        &self,
        call: impl AsyncFnOnce(&Connection) -> Result<T, Error>,
    ) -> Option<T> {
        let connection = self.cluster.connect().await;
        connection.call(call(&connection)).await
    }

    pub(super) async fn retry<T>(&self, call: impl AsyncFn(&Connection) -> Result<T, Error>) -> T {
        loop {
            match self.call(&call).await {
                Some(outcome) => return outcome,
                None => back_off().await,
            }
        }
    }
}

pub(super) async fn back_off() {
    sleep_between(10..500).await;
}

/// A body that starts with `head`, and whose length and other bytes follow from that.
pub(super) fn body(head: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(head);
    let mut body = vec![0; rng.usize(8..400)];
    rng.fill(&mut body);
    body[..8].copy_from_slice(&head.to_be_bytes());
    body
}

/// None unless [`body`] made these very bytes.
pub(super) fn head_of(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(*bytes.first_chunk()?)).filter(|&head| body(head) == bytes)
}
