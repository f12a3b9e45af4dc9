//! Prepares the import of a super stream.

use std::io;

use fairtail_stream_codec::fields::{FieldReader, List};
use fairtail_stream_codec::{Code, Frame, key};

use super::Import;
use crate::{OK, StreamClient};

impl Import {
    /// Takes `stream` for a super stream, and creates it at the target unless it is there. Returns
    /// an import for each partition. `known_keys` are tried before any others.
    pub async fn of_partitions(&self, known_keys: &[String]) -> io::Result<Vec<Self>> {
        let mut source = StreamClient::connect(&self.source).await?;
        let partitions = streams(&mut source, &self.stream, None).await?;
        let copy_of = |partition: &String| match partition.strip_prefix(&self.stream) {
            Some(suffix) => format!("{}{suffix}", self.target_stream),
            None => partition.clone(),
        };
        let copies: Vec<_> = partitions.iter().map(copy_of).collect();
        let mut target = StreamClient::connect(&self.target).await?;
        match streams(&mut target, &self.target_stream, None).await {
            Ok(existing) if existing == copies => {}
            Ok(_) => {
                return Err(refusal(format!(
                    "{:?} exists with other partitions",
                    self.target_stream
                )));
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let keys = self.binding_keys(&mut source, &partitions, known_keys).await?;
                self.create_super_stream(&mut target, &copies, &keys).await?;
            }
            Err(error) => return Err(error),
        }
        let import = |(stream, target_stream)| Self { stream, target_stream, ..self.clone() };
        Ok(partitions.into_iter().zip(copies).map(import).collect())
    }

    /// The protocol can test a binding key, and cannot list them. So this tries the usual ones.
    async fn binding_keys(
        &self,
        source: &mut StreamClient,
        partitions: &[String],
        known: &[String],
    ) -> io::Result<Vec<String>> {
        let prefix = format!("{}-", self.stream);
        let suffixes =
            partitions.iter().filter_map(|name| name.strip_prefix(&prefix)).map(String::from);
        let guesses = known
            .iter()
            .cloned()
            .chain(suffixes)
            .chain((0..partitions.len()).map(|n| n.to_string()));
        let mut keys = vec![None; partitions.len()];
        for guess in guesses {
            if keys.iter().all(Option::is_some) {
                break;
            }
            let routed = streams(source, &self.stream, Some(&guess)).await?;
            for (key, _) in
                keys.iter_mut().zip(partitions).filter(|(_, name)| routed.contains(name))
            {
                key.get_or_insert_with(|| guess.clone());
            }
        }
        let required = |(key, name): (Option<String>, &String)| {
            key.ok_or_else(|| {
                refusal(format!(
                    "cannot tell the binding key of {name:?}; list the keys in --binding-keys"
                ))
            })
        };
        keys.into_iter().zip(partitions).map(required).collect()
    }

    async fn create_super_stream(
        &self,
        target: &mut StreamClient,
        partitions: &[String],
        keys: &[String],
    ) -> io::Result<()> {
        let (name, arguments) = (&self.target_stream, self.options.argument_pairs());
        let put = |frame: Frame, text: &String| frame.string(text);
        let create = |frame: Frame| {
            frame.string(name).list(partitions, put).list(keys, put).properties(&arguments)
        };
        match target.call(key::CREATE_SUPER, create).await?.0 {
            OK => Ok(()),
            code if code == Code::StreamExists as u16 => {
                Err(refusal(format!("a stream has the name of a partition of {name:?}")))
            }
            code => Err(target.stream_error(name, code)),
        }
    }
}

fn refusal(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause)
}

/// All partitions, or those that a key is routed to.
async fn streams(
    client: &mut StreamClient,
    super_stream: &str,
    routing_key: Option<&str>,
) -> io::Result<Vec<String>> {
    let (code, list) = match routing_key {
        Some(routed) => {
            client.call(key::ROUTE, |frame| frame.string(routed).string(super_stream)).await?
        }
        None => client.call(key::PARTITIONS, |frame| frame.string(super_stream)).await?,
    };
    let list = FieldReader(&list).read::<List<&str>>().ok().filter(|_| code == OK);
    Ok(list
        .ok_or_else(|| client.stream_error(super_stream, code))?
        .iter()
        .map(String::from)
        .collect())
}
