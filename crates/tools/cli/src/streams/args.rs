//! The arguments that the subcommands of `fairtail streams` share.

use clap::Args;

use crate::client::encoded;

pub(super) const STREAMS: &str = "/api/v1/streams";
/// The most messages that one request of the admin API reads or publishes.
pub(super) const MAX_MESSAGES: usize = 1000;

#[derive(Args)]
pub(super) struct StreamArg {
    pub(super) stream: String,
    /// The stream's virtual host
    #[arg(long, value_name = "NAME", default_value = "/")]
    pub(super) virtual_host: String,
}

impl StreamArg {
    pub(super) fn in_full(&self) -> String {
        format!("the stream {:?} in the virtual host {:?}", self.stream, self.virtual_host)
    }

    /// The stream's path in the admin API, with a query that more parameters can follow.
    pub(super) fn path(&self, part: &str) -> String {
        let stream = encoded(&self.stream);
        let host = encoded(&self.virtual_host);
        format!("{STREAMS}/{stream}{part}?virtual-host={host}")
    }
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write a key, = and a value")
}
