//! The servers that are meant to be members.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;

use crate::scenario::Scenario;
use crate::server::{Connection, Flags, Server, Site};
use crate::time::sleep;

pub(crate) struct Cluster {
    pub site: Rc<Site>,
    /// Wakes the clients.
    pub fault_is_near: Notify,
    servers: RefCell<Vec<Rc<Server>>>,
    last_address: Cell<usize>,
}

impl Cluster {
    pub(crate) fn start(scenario: Scenario) -> Self {
        let cluster = Self {
            site: Rc::new(Site { scenario, network: Arc::default(), store: Arc::default() }),
            fault_is_near: Notify::new(),
            servers: RefCell::default(),
            last_address: Cell::new(0),
        };
        let servers: Vec<_> = (0..scenario.nodes).map(|_| cluster.add_server()).collect();
        servers.iter().for_each(|server| server.start(cluster.flags()));
        cluster
    }

    /// Does not start it.
    pub(crate) fn add_server(&self) -> Rc<Server> {
        self.last_address.update(|address| address + 1);
        let server = Server::new(self.last_address.get(), self.site.clone());
        self.servers.borrow_mut().push(server.clone());
        server
    }

    pub(crate) fn remove_server(&self, server: &Server) {
        self.servers.borrow_mut().retain(|other| other.address != server.address);
    }

    pub(crate) fn servers(&self) -> Vec<Rc<Server>> {
        self.servers.borrow().clone()
    }

    pub(crate) fn addresses(&self) -> Vec<usize> {
        self.servers.borrow().iter().map(|server| server.address).collect()
    }

    /// Every server is given the same list to join, and the first on it founds the cluster.
    pub(crate) fn flags(&self) -> Flags {
        Flags { join: self.addresses(), restore: false }
    }

    /// Connects to any server that is serving, once there is one.
    pub(crate) async fn connect(&self) -> Connection {
        loop {
            let serving: Vec<_> = self.servers().iter().filter_map(|s| s.connect()).collect();
            match fastrand::choice(serving) {
                Some(connection) => return connection,
                None => sleep(100).await,
            }
        }
    }
}
