//! The commands that create, delete and describe streams and super streams in one virtual host.

use std::collections::BTreeSet;
use std::sync::Arc;

use fairtail_broker::stream::{Created, Stream};
use fairtail_broker::{Broker, Error, StreamRow, Table};

use crate::arguments;
use crate::code::Code;
use crate::fields::List;
use crate::request::Properties;

const MAX_PARTITIONS: usize = 1000;
const MAX_KEY_LEN: usize = 255;

#[derive(Clone, Copy)]
pub struct VirtualHost<'a> {
    pub broker: &'a Arc<Broker>,
    pub name: &'a str,
}

/// The virtual host and the stream's own name, from the name that the broker has for it.
pub fn unqualify(qualified: &str) -> (&str, &str) {
    let split = || {
        let (length, rest) = qualified.strip_prefix("amq.")?.split_once('/')?;
        let (host, rest) = rest.split_at_checked(length.parse().ok()?)?;
        Some((host, rest.strip_prefix('/')?))
    };
    split().unwrap_or(("/", qualified))
}

impl VirtualHost<'_> {
    /// The broker has one space of names. No stream's own name can start as these do.
    fn prefix(self) -> String {
        format!("amq.{}/{}/", self.name.len(), self.name)
    }

    fn qualify(self, name: &str) -> String {
        if self.name == "/" && !name.starts_with("amq.") {
            name.into()
        } else {
            self.prefix() + name
        }
    }

    pub async fn stream(self, name: &str) -> Result<Stream, Error> {
        self.broker.streams.get(&self.qualify(name)).await
    }

    /// Its own streams, which have the broker's names in the rows and their own in `next`.
    pub async fn table(self, prefix: &str, after: &str, most: usize) -> Table<StreamRow> {
        let is_wanted = |qualified: &str| {
            let (host, name) = unqualify(qualified);
            host == self.name && name.starts_with(prefix)
        };
        let after = if self.name == "/" { after.into() } else { self.qualify(after) };
        let table = self.broker.streams.table(is_wanted, &after, most).await;
        Table { next: table.next.map(|next| unqualify(&next).1.into()), ..table }
    }

    /// For an operator, who is told what is wrong, and also of an argument that is not known.
    pub async fn declare(self, name: &str, arguments: &[(&str, &str)]) -> Result<Created, Error> {
        let settings = arguments::strict_settings(name, arguments).map_err(Error::Invalid)?;
        self.broker.streams.create(&self.qualify(name), settings).await
    }

    pub(crate) async fn create(self, name: &str, arguments: &Properties<'_>) -> Result<(), Code> {
        let settings =
            arguments::settings(arguments.iter()).filter(|_| arguments::is_valid_name(name));
        match self
            .broker
            .streams
            .create(&self.qualify(name), settings.ok_or(Code::PreconditionFailed)?)
            .await?
        {
            Created::New => Ok(()),
            Created::ExistsAlike => Err(Code::StreamExists),
            Created::ExistsOtherwise => Err(Code::PreconditionFailed),
        }
    }

    pub async fn delete(self, name: &str) -> Result<(), Error> {
        self.broker.streams.delete(&self.qualify(name)).await
    }

    pub(crate) async fn create_super(
        self,
        name: &str,
        partitions: &List<'_, &str>,
        keys: &List<'_, &str>,
        arguments: &Properties<'_>,
    ) -> Result<(), Code> {
        let is_valid = (1..=MAX_PARTITIONS).contains(&partitions.len())
            && partitions.len() == keys.len()
            && partitions.iter().collect::<BTreeSet<_>>().len() == keys.len()
            && partitions.iter().chain([name]).all(arguments::is_valid_name)
            && keys.iter().all(|key| key.len() <= MAX_KEY_LEN);
        let settings = arguments::settings(arguments.iter())
            .filter(|_| is_valid)
            .ok_or(Code::PreconditionFailed)?;
        let partitions: Vec<_> = partitions
            .iter()
            .zip(keys.iter())
            .map(|(name, key)| (self.qualify(name), key.into()))
            .collect();
        let is_new = self
            .broker
            .streams
            .create_super_stream(&self.qualify(name), &partitions, settings)
            .await?;
        is_new.then_some(()).ok_or(Code::StreamExists)
    }

    pub(crate) async fn delete_super(self, name: &str) -> Result<(), Code> {
        Ok(self.broker.streams.delete_super_stream(&self.qualify(name)).await?)
    }

    /// All of them, or those that have a routing key.
    pub(crate) async fn partitions(
        self,
        name: &str,
        key: Option<&str>,
    ) -> Result<Vec<String>, Code> {
        let (all, prefix) =
            (self.broker.streams.partitions(&self.qualify(name)).await?, self.prefix());
        let routed = all.iter().filter(|(_, bound)| key.is_none_or(|key| key == bound));
        Ok(routed.map(|(name, _)| name.strip_prefix(&prefix).unwrap_or(name).into()).collect())
    }
}
