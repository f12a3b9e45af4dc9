//! Keeps users' secrets encrypted under a key that the nodes have, and the object store has not.
//!
//! The catalogue names the current key by its id. A key is on a majority of the disks before
//! anything is encrypted under it, and a node that lacks it asks the others.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_machine::{Error, NodeId};
use fairtail_metadata::{Change, ChangeStatus};
use fairtail_rpc::Method;
use fairtail_tier::blocking;
use futures_util::future::join_all;
use parking_lot::RwLock;
use tokio::time::{sleep, timeout};

use crate::data_dir::DataDir;
pub(crate) use crate::proto::ExchangeKeys;
use crate::proto::MethodId;
use crate::random::random_bytes;
use crate::router::Router;
use crate::secrets_key::{SecretsKey, key_id_of};

const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub struct Keyring {
    router: Arc<Router>,
    data_dir: Arc<DataDir>,
    /// The keys in the data directory.
    keys: RwLock<Vec<SecretsKey>>,
    /// The keys that the operator has given this node.
    given: Vec<SecretsKey>,
    saving: tokio::sync::Mutex<()>,
}

impl ExchangeKeys {
    fn of(keyring: &Keyring) -> Self {
        Self { keys: keyring.keys.read().iter().flat_map(|key| key.0).collect() }
    }

    fn keys(&self) -> Vec<SecretsKey> {
        self.keys.as_chunks().0.iter().copied().map(SecretsKey).collect()
    }
}

impl Method for ExchangeKeys {
    const ID: u32 = MethodId::ExchangeKeys as u32;
    type Request = Self;
    type Response = Self;
}

impl Keyring {
    pub(crate) fn new(
        router: Arc<Router>,
        data_dir: Arc<DataDir>,
        keys: Vec<SecretsKey>,
        given: Vec<SecretsKey>,
    ) -> Arc<Self> {
        Arc::new(Self {
            router,
            data_dir,
            keys: RwLock::new(keys),
            given,
            saving: tokio::sync::Mutex::default(),
        })
    }

    fn get(&self, id: u64) -> Option<SecretsKey> {
        self.keys.read().iter().find(|key| key.id() == id).copied()
    }

    /// None if this node lacks the key.
    pub fn decrypt(&self, user: &str, encrypted: &[u8]) -> Option<Bytes> {
        self.get(key_id_of(encrypted)?)?.decrypt(user, encrypted)
    }

    pub(crate) async fn answer(&self, theirs: ExchangeKeys) -> Result<ExchangeKeys, Error> {
        self.learn_keys(&theirs.keys()).await?;
        Ok(ExchangeKeys::of(self))
    }

    fn current_key_id(&self) -> u64 {
        self.router.catalogue.state().secrets_key_id()
    }

    /// Returns once every secret that can be read is encrypted under the key that should be used.
    pub async fn prepare_secrets(&self) -> Result<(), Error> {
        let given = &self.given;
        self.learn_keys(given).await?;
        if given.is_empty() && !self.router.catalogue.state().has_secrets() {
            return Ok(());
        }
        let mut key = self.current_key().await?;
        if let Some(&first) = given.first().filter(|_| !given.contains(&key)) {
            key = first;
        }
        while !self.encrypt_all_under(key).await? {}

        let users = self.router.catalogue.watch_users().borrow().clone();
        let is_lost = |name: &&String| self.decrypt(name, &users[*name].secret).is_none();
        let names: Vec<_> = users.keys().filter(is_lost).collect();
        if !names.is_empty() {
            tracing::warn!(
                ?names,
                "these users' secrets are under a key that no node has; give it in --secrets-key-file, or give them new secrets"
            );
        }
        Ok(())
    }

    /// The key to encrypt a new secret under. It makes one if there is none, or no member has it.
    pub async fn current_key(&self) -> Result<SecretsKey, Error> {
        loop {
            let id = self.current_key_id();
            let is_missing = id != 0 && self.get(id).is_none();
            let silent = if is_missing { self.exchange_keys().await? } else { 0 };
            if let Some(key) = self.get(id) {
                return Ok(key);
            }
            if silent > 0 {
                let cause = "no member within reach has the key for users' secrets";
                return Err(Error::Unavailable(cause.into()));
            }
            let given = self.given.first().copied();
            self.encrypt_all_under(given.unwrap_or_else(|| SecretsKey(random_bytes()))).await?;
        }
    }

    /// Returns false if the users have changed meanwhile, and nothing was done.
    async fn encrypt_all_under(&self, key: SecretsKey) -> Result<bool, Error> {
        let id = key.id();
        if self.current_key_id() != id {
            self.learn_keys(&[key]).await?;
            if 2 * self.exchange_keys().await? >= self.key_holders().len() {
                let cause = "too few members have stored the key for users' secrets";
                return Err(Error::Unavailable(cause.into()));
            }
        }
        let encrypt = |user: &str, value: &Bytes, is_encrypted: bool| match is_encrypted {
            false => Some(key.encrypt(user, value)),
            true if key_id_of(value) == Some(id) => None,
            true => self.decrypt(user, value).map(|plain| key.encrypt(user, &plain)),
        };
        let Some(reencryption) = self.router.catalogue.state().reencryption(id, encrypt) else {
            return Ok(true);
        };
        let outcome = self.router.change(Change::Reencrypt(Box::new(reencryption))).await?;
        let is_done = outcome.status() == ChangeStatus::Changed;
        if is_done {
            let copy = self.data_dir.keys_path();
            tracing::warn!(
                file = ?copy,
                "users' secrets are encrypted under a new key; a restore needs a copy of it to bring them back"
            );
        }
        Ok(is_done)
    }

    /// A member that has been given up for lost is not waited for.
    fn key_holders(&self) -> Vec<NodeId> {
        let mut members = self.router.catalogue.members();
        members.retain(|member| !member.is_lost || self.router.peers().is_live(member.id));
        members.into_iter().map(|member| member.id).collect()
    }

    /// Returns how many members have not answered.
    async fn exchange_keys(&self) -> Result<usize, Error> {
        let members = self.key_holders().into_iter();
        let ask = |node| {
            let asked = self.router.ask_peer(node, ExchangeKeys::of(self));
            timeout(EXCHANGE_TIMEOUT, asked)
        };
        let mut silent = 0;
        for answer in join_all(members.filter(|&node| node != self.router.node_id()).map(ask)).await
        {
            match answer {
                Ok(Ok(theirs)) => self.learn_keys(&theirs.keys()).await?,
                _ => silent += 1,
            }
        }
        Ok(silent)
    }

    async fn learn_keys(&self, learnt: &[SecretsKey]) -> Result<(), Error> {
        let _saving = self.saving.lock().await;
        let known = self.keys.read().clone();
        let new = learnt.iter().filter(|key| !known.contains(key));
        let keys: Vec<_> = new.chain(&known).copied().collect();
        if keys.len() > known.len() {
            let (data_dir, saved) = (self.data_dir.clone(), keys.clone());
            blocking(move || data_dir.save_keys(&saved)).await.map_err(Error::unavailable)?;
            *self.keys.write() = keys;
        }
        Ok(())
    }

    /// Fetches a key that came into use while this node was cut off.
    pub(crate) async fn follow_secrets_key(self: Arc<Self>) {
        let mut users = self.router.catalogue.watch_users();
        while users.changed().await.is_ok() {
            let is_missing = |id| id != 0 && self.get(id).is_none();
            while is_missing(self.current_key_id()) {
                if let Err(error) = self.exchange_keys().await {
                    tracing::warn!(%error, "cannot store the key for users' secrets");
                }
                sleep(RETRY_INTERVAL).await;
            }
        }
    }
}
