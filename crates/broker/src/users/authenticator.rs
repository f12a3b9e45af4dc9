//! Authenticates clients against this node's catalogue, and tells when their access changes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_metadata::User;
use fairtail_node::Node;
use fairtail_node::catalogue::Catalogue;
use foldhash::HashMap;
use parking_lot::Mutex;
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::access::{Access, Principal};
use super::failed_logins::FailedLogins;

/// Who can reach the node's ports, which decides what it does while there are no users.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exposure {
    /// The node serves anyone.
    Loopback,
    /// The node serves anyone, unless it has had users since it started.
    Insecure,
    /// The node serves nobody.
    Network,
}

pub struct Authenticator {
    pub(super) node: Arc<Node>,
    exposure: Exposure,
    /// The users who have logged in here. Each is replaced when the catalogue has a later version.
    principals: RwLock<HashMap<String, Arc<Principal>>>,
    pub(super) failed_logins: Mutex<FailedLogins>,
}

impl Exposure {
    /// Whether a node with no users serves anyone.
    fn is_open(self, has_lost_its_users: bool) -> bool {
        match self {
            Self::Loopback => true,
            Self::Insecure => !has_lost_its_users,
            Self::Network => false,
        }
    }
}

impl Authenticator {
    pub(crate) fn new(node: Arc<Node>, exposure: Exposure) -> Self {
        Self { node, exposure, principals: RwLock::default(), failed_logins: Mutex::default() }
    }

    fn catalogue(&self) -> &Catalogue {
        self.node.router.catalogue()
    }

    /// What a client gets without proving anything. None where there are users.
    pub fn open_access(&self) -> Option<Access> {
        let is_open =
            !self.has_users() && self.exposure.is_open(self.catalogue().has_lost_its_users());
        is_open.then(|| Access { principal: None, secret: Bytes::new() })
    }

    pub fn has_users(&self) -> bool {
        self.catalogue().has_users()
    }

    pub fn has_user(&self, name: &str) -> bool {
        self.catalogue().user(name).is_some()
    }

    /// `is_proved` says whether the client has shown that it knows a secret.
    pub fn authenticate(&self, name: &str, is_proved: impl Fn(&Bytes) -> bool) -> Option<Access> {
        let principal = self.principal(self.catalogue().user(name)?);
        let secret = principal
            .secrets(self.node.router.timestamp_now())
            .find(|secret| is_proved(secret))?
            .clone();
        Some(Access { principal: Some(principal), secret })
    }

    pub fn log_in(&self, name: &[u8], password: &[u8]) -> Option<Access> {
        // Digests, so that the time tells nothing of the length either.
        let given = Sha256::digest(password);
        let is_proved = |secret: &Bytes| Sha256::digest(secret)[..].ct_eq(&given[..]).into();
        self.authenticate(str::from_utf8(name).ok()?, is_proved)
    }

    /// Waits until `access` is out of date, and returns what the client has now, if anything.
    pub async fn next_access(&self, access: &Access) -> Option<Access> {
        let mut users = self.catalogue().watch_users();
        let Some(principal) = &access.principal else {
            while self.open_access().is_some() {
                users.changed().await.ok()?;
            }
            return None;
        };
        let user = &principal.user;
        loop {
            let now = self.authenticate(&user.name, |secret| *secret == access.secret)?;
            if !now.principal.as_ref().is_some_and(|now| Arc::ptr_eq(&now.user, user)) {
                return Some(now);
            }
            let grace = Duration::from_millis(
                user.grace_ends.saturating_sub(self.node.router.timestamp_now()),
            );
            let is_old = principal.secret.as_ref() != Some(&access.secret);
            tokio::select! {
                changed = users.changed() => changed.ok()?,
                () = async { tokio::time::sleep(grace).await }, if is_old => {}
            }
        }
    }

    fn principal(&self, user: Arc<User>) -> Arc<Principal> {
        // The key for a secret may have come since.
        let is_current = |principal: &&Arc<Principal>| {
            Arc::ptr_eq(&principal.user, &user) && principal.secret.is_some()
        };
        if let Some(principal) = self.principals.read().get(&user.name).filter(is_current) {
            return principal.clone();
        }
        let mut principals = self.principals.write();
        if principals.len() == principals.capacity() {
            principals.retain(|name, _| self.has_user(name));
        }
        let earlier = principals.get(&user.name).map(|earlier| &**earlier);
        let principal = Arc::new(Principal::new(user.clone(), earlier, &self.node));
        principals.insert(user.name.clone(), principal.clone());
        principal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn losing_the_last_user_opens_only_a_node_on_loopback() {
        let all = [Exposure::Loopback, Exposure::Insecure, Exposure::Network];
        assert_eq!(all.map(|one| one.is_open(false)), [true, true, false]);
        assert_eq!(all.map(|one| one.is_open(true)), [true, false, false]);
    }
}
