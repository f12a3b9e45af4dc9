//! What operators are told of a connection: its entry in the list, and its line in the log.

use std::net::SocketAddr;

use fairtail_broker::Broker;
use fairtail_broker::connections::{ListedConnection, STREAM_PROTOCOL, StreamClient, label};
use fairtail_stream_codec::request::Properties;

pub(crate) struct Client {
    pub address: SocketAddr,
    pub listed: ListedConnection,
}

impl Client {
    pub(crate) fn new(broker: &Broker, address: SocketAddr) -> Self {
        Self { address, listed: broker.connections.add(STREAM_PROTOCOL, address) }
    }

    pub(crate) fn note_properties(&self, properties: &Properties<'_>) {
        let find =
            |wanted| properties.iter().find(|&(key, _)| key == wanted).map(|(_, value)| value);
        let product = ["product", "platform", "version"]
            .into_iter()
            .filter_map(find)
            .collect::<Vec<_>>()
            .join(" ");
        self.listed.details(|details| {
            details.name = find("connection_name").map(label);
            details.client = (!product.is_empty()).then(|| label(&product));
        });
    }

    pub(crate) fn add_publisher(&self, id: u8, stream: &str, name: &str) {
        let publisher =
            StreamClient { stream: stream.into(), name: (!name.is_empty()).then(|| name.into()) };
        self.listed.details(|details| details.publishers.insert(id.into(), publisher));
    }

    pub(crate) fn add_consumer(&self, id: u8, stream: &str, name: Option<&str>) {
        let consumer = StreamClient { stream: stream.into(), name: name.map(String::from) };
        self.listed.details(|details| details.consumers.insert(id.into(), consumer));
    }

    pub(crate) fn remove_publisher(&self, id: u8) {
        self.listed.details(|details| details.publishers.remove(&id.into()));
    }

    pub(crate) fn remove_consumer(&self, id: u8) {
        self.listed.details(|details| details.consumers.remove(&id.into()));
    }

    pub(crate) fn remove_all_of(&self, stream: &str) {
        self.listed.details(|details| {
            details.publishers.retain(|_, publisher| publisher.stream != stream);
            details.consumers.retain(|_, consumer| consumer.stream != stream);
        });
    }

    pub(crate) fn log_close(&self, reason: &str) {
        let (user, name) =
            self.listed.details(|details| (details.user.clone(), details.name.clone()));
        tracing::info!(client = %self.address, user, name, reason, "a stream connection has closed");
    }
}
