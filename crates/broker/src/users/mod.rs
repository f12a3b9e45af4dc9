//! Users, and who may do what. A change is in force on every live node once it is answered.

mod access;
mod gate;
mod key;
mod keyring;
mod permission;
mod session;

use std::sync::Arc;
use std::time::Duration;

use fairtail_metadata::{Change, Declaration, Verdict};
use fairtail_raft::Presence;
use futures_util::future::join_all;

pub use access::Access;
pub use fairtail_metadata::{Allow, MAX_USERS, User, UserEdit};
pub use gate::Exposure;
pub(crate) use gate::Gate;
pub use key::SecretsKey;
pub(crate) use keyring::{ExchangeKeys, Keyring};
pub use permission::Verb;

use crate::logs::CatchUp;
use crate::{Broker, Error};

const CONFIRM_WITHIN: Duration = Duration::from_secs(5);
const NAMES_AT_ONCE: usize = 1024;
const NEEDS_AN_ADMIN: &str = "one user must have the permission admin, and no tenant";

pub fn is_permission(text: &str) -> bool {
    [User::ADMIN, permission::MONITOR].contains(&text)
        || permission::Permission::parse(text).is_some()
}

/// Refuses a user that is bound to a tenant and has the permission `monitor`.
pub fn check_monitor(user: &User) -> Result<(), &'static str> {
    if !user.tenant.is_empty() && user.allow.iter().any(|one| one == permission::MONITOR) {
        return Err("a monitor sees every tenant; leave out tenant, or the permission monitor");
    }
    Ok(())
}

impl Broker {
    pub async fn users(self: &Arc<Self>) -> Result<Vec<Arc<User>>, Error> {
        self.refresh().await?;
        Ok(self.catalogue.watch_users().borrow().values().cloned().collect())
    }

    pub async fn add_user(self: &Arc<Self>, user: User) -> Result<(), Error> {
        let name = user.name.clone();
        let user = User { secret: self.current_key().await?.encrypt(&name, &user.secret), ..user };
        match self.change_users(Change::AddUser(Box::new(user))).await? {
            Verdict::Changed => tracing::info!(?name, "added a user"),
            Verdict::Unchanged => return Err(Error::Invalid("a user has this name".into())),
            Verdict::Refused if self.catalogue.watch_users().borrow().len() >= MAX_USERS => {
                return Err(Error::Invalid(format!("there can be {MAX_USERS} users")));
            }
            Verdict::Refused => return Err(Error::Invalid(NEEDS_AN_ADMIN.into())),
        }
        Ok(())
    }

    /// A secret that this replaces is accepted for `grace` more.
    pub async fn edit_user(self: &Arc<Self>, edit: UserEdit, grace: Duration) -> Result<(), Error> {
        let grace_ends =
            if grace.is_zero() { 0 } else { self.timestamp_now() + grace.as_millis() as u64 };
        // Only for a clear error: if a race gets past this, `Access` ignores the permission.
        if let Some(user) = self.catalogue.user(&edit.name) {
            let edited = User::clone(&user).edited(edit.clone());
            check_monitor(&edited).map_err(|cause| Error::Invalid(cause.into()))?;
        }
        let (name, has_new_secret) = (edit.name.clone(), edit.secret.is_some());
        let secret = match &edit.secret {
            Some(secret) => Some(self.current_key().await?.encrypt(&name, secret)),
            None => None,
        };
        let edit = Box::new(UserEdit { secret, grace_ends, ..edit });
        let cause = format!("an admin has no tenant, and {NEEDS_AN_ADMIN}");
        changed(self.change_users(Change::EditUser(edit)).await?, &cause)?;
        tracing::info!(?name, has_new_secret, "changed a user");
        Ok(())
    }

    pub async fn remove_user(self: &Arc<Self>, name: &str) -> Result<(), Error> {
        changed(self.change_users(Change::RemoveUser(name.into())).await?, NEEDS_AN_ADMIN)?;
        tracing::info!(?name, "removed a user");
        Ok(())
    }

    /// Called at the start, to take over what has been edited in this node's file, if it has one.
    /// Returns the names of its users that have been changed or removed by other means.
    pub async fn declare_users(
        self: &Arc<Self>,
        file: Option<&[User]>,
    ) -> Result<Vec<String>, Error> {
        self.prepare_secrets().await?;
        let mut declaration = Declaration { node: self.host.node, ..Declaration::default() };
        if let Some(users) = file.filter(|users| !users.is_empty()) {
            let key = self.current_key().await?;
            declaration =
                Declaration::new(self.host.node, users, |name, value| key.encrypt(name, value));
        }
        if file.is_some()
            && !self.catalogue.knows(&declaration)
            && self.change_users(Change::DeclareUsers(declaration.clone())).await?
                == Verdict::Refused
        {
            return Err(Error::Unavailable("the key for secrets has just changed".into()));
        }
        self.catalogue.forgive_lost_users();
        let differs = |user: &&User| self.catalogue.user(&user.name).as_deref() != Some(*user);
        Ok(declaration.users.iter().filter(differs).map(|user| user.name.clone()).collect())
    }

    /// Unlike [`Self::spread`], it fails if a serving node has not seen the change.
    async fn change_users(self: &Arc<Self>, change: Change) -> Result<Verdict, Error> {
        let outcome = self.change(change).await?;
        let catch_up = CatchUp { index: outcome.index, log: fairtail_metadata::LOG.0 };
        let if_behind = async |node| {
            let answer = self.ask_to_catch_up(node, catch_up, CONFIRM_WITHIN).await;
            (answer.is_none() && self.network.peers().is(node, Presence::Serving)).then_some(node)
        };
        let nodes: Vec<_> = self.network.peers().serving().collect();
        let behind = join_all(nodes.iter().map(|&node| if_behind(node))).await;
        if let Some(node) = behind.into_iter().flatten().next() {
            return Err(Error::Unavailable(format!(
                "the change is made, but is not yet in force on node {node}"
            )));
        }
        Ok(outcome.verdict())
    }

    /// As [`Self::list_queues`], with only those that the client may use.
    pub fn list_queues_for(
        &self,
        access: &Access,
        prefix: &str,
        after: &str,
        most: usize,
    ) -> Vec<String> {
        if access.is_admin() {
            return self.list_queues(prefix, after, most);
        }
        // In pages, so that matching does not hold the catalogue's lock.
        let (mut found, mut page) = (Vec::new(), self.list_queues(prefix, after, NAMES_AT_ONCE));
        while let Some(last) = page.last().filter(|_| found.len() < most).cloned() {
            found.extend(page.into_iter().filter(|name| access.allows_queue(Verb::Look, name)));
            page = self.list_queues(prefix, &last, NAMES_AT_ONCE);
        }
        found.truncate(most);
        found
    }
}

fn changed(verdict: Verdict, why_refused: &str) -> Result<(), Error> {
    match verdict {
        Verdict::Changed => Ok(()),
        Verdict::Unchanged => Err(Error::NotFound),
        Verdict::Refused => Err(Error::Invalid(why_refused.into())),
    }
}
