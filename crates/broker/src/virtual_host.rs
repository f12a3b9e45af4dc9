//! Virtual hosts, each of which is a namespace for streams and super streams.
//!
//! The cluster metadata has one flat namespace, so a stream is stored under a key that holds both
//! names. [`StreamName`] owns that encoding, which is part of the stored format:
//!
//! ```text
//! NAME                        in the default virtual host
//! amq.LENGTH/HOST/NAME        otherwise; LENGTH is that of HOST, in bytes
//! ```
//!
//! No stream can be created with a name that starts with `amq.`, so the two forms never collide.

use std::sync::Arc;

use crate::stream::PartitionSlot;
use crate::stream::{Created, Settings, Stream};
use crate::{Broker, Error, StreamRow, Table};

pub const DEFAULT_VIRTUAL_HOST: &str = "/";
const KEY_PREFIX: &str = "amq.";

/// A stream or a super stream, as users name it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StreamName<'a> {
    pub virtual_host: &'a str,
    pub name: &'a str,
}

impl<'a> StreamName<'a> {
    /// Decodes a key, as the rows of a [`Table`] and the cluster's status have them.
    pub fn from_key(key: &'a str) -> Self {
        let decode = || {
            let (length, rest) = key.strip_prefix(KEY_PREFIX)?.split_once('/')?;
            let (virtual_host, rest) = rest.split_at_checked(length.parse().ok()?)?;
            Some(Self { virtual_host, name: rest.strip_prefix('/')? })
        };
        decode().unwrap_or(Self { virtual_host: DEFAULT_VIRTUAL_HOST, name: key })
    }

    pub fn key(self) -> String {
        let Self { virtual_host, name } = self;
        // A name that looks like a key is encoded too, or it would reach another host's stream.
        if virtual_host == DEFAULT_VIRTUAL_HOST && !name.starts_with(KEY_PREFIX) {
            name.into()
        } else {
            format!("{KEY_PREFIX}{}/{virtual_host}/{name}", virtual_host.len())
        }
    }
}

/// The broker's operations on streams, within one virtual host.
#[derive(Clone, Copy)]
pub struct VirtualHost<'a> {
    pub broker: &'a Arc<Broker>,
    pub name: &'a str,
}

/// One stream of a super stream.
pub struct Partition {
    pub stream: String,
    pub binding_key: String,
}

impl VirtualHost<'_> {
    pub fn key(self, name: &str) -> String {
        StreamName { virtual_host: self.name, name }.key()
    }

    pub async fn stream(self, name: &str) -> Result<Stream, Error> {
        self.broker.streams.get(&self.key(name)).await
    }

    pub async fn create_stream(self, name: &str, settings: Settings) -> Result<Created, Error> {
        self.broker.streams.create(&self.key(name), settings).await
    }

    pub async fn delete_stream(self, name: &str) -> Result<(), Error> {
        self.broker.streams.delete(&self.key(name)).await
    }

    /// A page of this host's streams. The rows have keys, while `after` and `next` are plain names.
    pub async fn stream_table(self, prefix: &str, after: &str, limit: usize) -> Table<StreamRow> {
        let is_wanted = |key: &str| {
            let StreamName { virtual_host, name } = StreamName::from_key(key);
            virtual_host == self.name && name.starts_with(prefix)
        };
        let after = if self.name == DEFAULT_VIRTUAL_HOST { after.into() } else { self.key(after) };
        let table = self.broker.streams.table(is_wanted, &after, limit).await;
        Table { next: table.next.map(|next| StreamName::from_key(&next).name.into()), ..table }
    }

    /// Returns false if the super stream exists already.
    pub async fn create_super_stream(
        self,
        name: &str,
        partitions: Vec<Partition>,
        settings: Settings,
    ) -> Result<bool, Error> {
        self.broker
            .streams
            .create_super_stream(&self.key(name), &self.keyed(&partitions), settings)
            .await
    }

    pub async fn add_partitions(self, name: &str, added: &[Partition]) -> Result<(), Error> {
        self.broker.streams.add_partitions(&self.key(name), &self.keyed(added)).await
    }

    /// Fails as [`Self::add_partitions`] would, and changes nothing.
    pub async fn check_additions(self, name: &str, added: &[Partition]) -> Result<(), Error> {
        self.broker.streams.check_additions(&self.key(name), &self.keyed(added)).await.map(drop)
    }

    fn keyed(self, partitions: &[Partition]) -> Vec<(String, String)> {
        partitions.iter().map(|one| (self.key(&one.stream), one.binding_key.clone())).collect()
    }

    pub fn super_stream_of(self, stream: &str) -> Option<String> {
        Some(
            StreamName::from_key(&self.broker.streams.super_stream_of(&self.key(stream))?)
                .name
                .into(),
        )
    }

    pub async fn delete_super_stream(self, name: &str) -> Result<(), Error> {
        self.broker.streams.delete_super_stream(&self.key(name)).await
    }

    /// With those that have been deleted.
    pub async fn partition_slots(self, super_stream: &str) -> Result<Vec<PartitionSlot>, Error> {
        let named = |PartitionSlot { stream, key }| PartitionSlot {
            stream: stream.map(|key| StreamName::from_key(&key).name.into()),
            key,
        };
        Ok(self
            .broker
            .streams
            .partitions(&self.key(super_stream))
            .await?
            .into_iter()
            .map(named)
            .collect())
    }

    pub async fn partitions(self, super_stream: &str) -> Result<Vec<Partition>, Error> {
        let live =
            |slot: PartitionSlot| Some(Partition { stream: slot.stream?, binding_key: slot.key });
        Ok(self.partition_slots(super_stream).await?.into_iter().filter_map(live).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_as_stored_and_decode_to_their_names() {
        for (virtual_host, name, key) in [
            ("/", "events", "events"),
            ("eu", "events", "amq.2/eu/events"),
            ("a/b", "c", "amq.3/a/b/c"),
            ("a", "b/c", "amq.1/a/b/c"),
            ("é", "x", "amq.2/é/x"),
            ("/", "amq.2/eu/events", "amq.1///amq.2/eu/events"),
        ] {
            let stream = StreamName { virtual_host, name };
            assert_eq!(stream.key(), key);
            assert_eq!(StreamName::from_key(key), stream);
        }
    }
}
