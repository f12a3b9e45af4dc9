//! Authenticates clients against this node's catalogue, and tells when their access changes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_metadata::{Catalogue, User};
use foldhash::HashMap;
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::access::{Access, Account};
use crate::Broker;

/// Who can reach the node's ports, which decides what it does while there are no users.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exposure {
    /// It serves anyone.
    Loopback,
    /// It serves anyone, unless it has had users since it started.
    Insecure,
    /// It serves nobody.
    Network,
}

pub(crate) struct Gate {
    exposure: Exposure,
    /// Those who have been here. Each is replaced when the catalogue has a later version.
    accounts: RwLock<HashMap<String, Arc<Account>>>,
}

impl Exposure {
    fn is_open(self, catalogue: &Catalogue) -> bool {
        !catalogue.has_users()
            && match self {
                Self::Loopback => true,
                Self::Insecure => !catalogue.has_lost_its_users(),
                Self::Network => false,
            }
    }
}

impl Gate {
    pub(crate) fn new(exposure: Exposure) -> Self {
        Self { exposure, accounts: RwLock::default() }
    }
}

impl Broker {
    /// What a client gets without proving anything. None where there are users.
    pub fn open_access(&self) -> Option<Access> {
        let is_open = self.gate.exposure.is_open(&self.catalogue);
        is_open.then(|| Access { account: None, secret: Bytes::new() })
    }

    pub fn has_users(&self) -> bool {
        self.catalogue.has_users()
    }

    pub fn has_user(&self, name: &str) -> bool {
        self.catalogue.user(name).is_some()
    }

    /// `is_proved` says whether the client has shown that it knows a secret.
    pub fn authenticate(&self, name: &str, is_proved: impl Fn(&Bytes) -> bool) -> Option<Access> {
        let account = self.account(self.catalogue.user(name)?);
        let secret =
            account.secrets(self.timestamp_now()).find(|secret| is_proved(secret))?.clone();
        Some(Access { account: Some(account), secret })
    }

    pub fn log_in(&self, name: &[u8], password: &[u8]) -> Option<Access> {
        // Digests, so that the time tells nothing of the length either.
        let given = Sha256::digest(password);
        let is_proved = |secret: &Bytes| Sha256::digest(secret)[..].ct_eq(&given[..]).into();
        self.authenticate(str::from_utf8(name).ok()?, is_proved)
    }

    /// Waits until `access` is out of date, and returns what the client has now, if anything.
    pub async fn next_access(&self, access: &Access) -> Option<Access> {
        let mut users = self.catalogue.watch_users();
        let Some(account) = &access.account else {
            while self.open_access().is_some() {
                users.changed().await.ok()?;
            }
            return None;
        };
        let user = &account.user;
        loop {
            let now = self.authenticate(&user.name, |secret| *secret == access.secret)?;
            if !now.account.as_ref().is_some_and(|now| Arc::ptr_eq(&now.user, user)) {
                return Some(now);
            }
            let grace = Duration::from_millis(user.grace_ends.saturating_sub(self.timestamp_now()));
            let is_old = account.secret.as_ref() != Some(&access.secret);
            tokio::select! {
                changed = users.changed() => changed.ok()?,
                () = async { tokio::time::sleep(grace).await }, if is_old => {}
            }
        }
    }

    fn account(&self, user: Arc<User>) -> Arc<Account> {
        // The key for a secret may have come since.
        let is_current =
            |account: &&Arc<Account>| Arc::ptr_eq(&account.user, &user) && account.secret.is_some();
        if let Some(account) = self.gate.accounts.read().get(&user.name).filter(is_current) {
            return account.clone();
        }
        let mut accounts = self.gate.accounts.write();
        if accounts.len() == accounts.capacity() {
            accounts.retain(|name, _| self.has_user(name));
        }
        let earlier = accounts.get(&user.name).map(|earlier| &**earlier);
        let account = Arc::new(Account::new(user.clone(), earlier, &self.keyring));
        accounts.insert(user.name.clone(), account.clone());
        account
    }
}

#[cfg(test)]
mod tests {
    use fairtail_log::{Kind, Payload, Record};
    use fairtail_metadata::{Change, Command, Declaration};
    use fairtail_raft::Machine;
    use prost::Message;

    use super::*;

    #[test]
    fn losing_the_last_user_opens_only_a_node_on_loopback() {
        let catalogue = Catalogue::default();
        let mut machine = catalogue.machine();
        machine.load(Catalogue::first_state(Bytes::new())).unwrap();
        let mut open_with = |index, users| {
            let change =
                Some(Change::DeclareUsers(Declaration { node: 1, users, digests: Vec::new() }));
            let (command, payload) =
                (Command { change, token: 0 }.encode_to_vec().into(), Payload::default());
            let record = Record {
                index,
                term: 2,
                kind: Kind::Command,
                time: 0,
                first_offset: 0,
                payload,
                command,
            };
            machine.apply(&record, 0).unwrap();
            [Exposure::Loopback, Exposure::Insecure, Exposure::Network]
                .map(|one| one.is_open(&catalogue))
        };
        assert_eq!(open_with(2, vec![]), [true, true, false]);
        assert_eq!(open_with(3, vec![User::default()]), [false, false, false]);
        assert_eq!(open_with(4, vec![]), [true, false, false]);
    }
}
