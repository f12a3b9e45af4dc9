//! What each command needs of its user, and the end of a connection whose user loses anything.

use fairtail_broker::Broker;
use fairtail_broker::users::{Access, Verb};
use tokio::sync::watch;

use super::Session;
use crate::code::Code;
use crate::request::Call;

impl Session<'_> {
    pub(super) fn check(&self, verb: Verb, stream: &str) -> Result<(), Code> {
        let is_allowed = self.access.borrow().allows_stream(verb, self.host.name, stream);
        is_allowed.then_some(()).ok_or(Code::AccessRefused)
    }

    /// It comes before the stream is looked up, so a refusal tells nothing of which exist.
    pub(super) async fn authorize(&self, call: &Call<'_>) -> Result<(), Code> {
        match call {
            Call::DeclarePublisher { stream, .. } | Call::QuerySequence { stream, .. } => {
                self.check(Verb::Send, stream)
            }
            Call::Subscribe(request) => self.check(Verb::Receive, request.stream),
            Call::QueryOffset { stream, .. } => self.check(Verb::Receive, stream),
            Call::Create { stream, .. } | Call::Delete { stream } => {
                self.check(Verb::Manage, stream)
            }
            Call::CreateSuper { name, partitions, .. } => {
                partitions.iter().chain([*name]).try_for_each(|name| self.check(Verb::Manage, name))
            }
            Call::DeleteSuper { name } => {
                self.check(Verb::Manage, name)?;
                let partitions = self.host.partitions(name, None).await?;
                partitions.iter().try_for_each(|name| self.check(Verb::Manage, name))
            }
            Call::Stats { stream } | Call::Partitions { super_stream: stream, .. } => {
                self.check(Verb::Look, stream)
            }
            // Each of its streams is answered on its own.
            Call::Metadata { .. } => Ok(()),
            // These concern only the connection, and what it has been allowed before.
            Call::PeerProperties
            | Call::SaslHandshake
            | Call::SaslAuthenticate { .. }
            | Call::Open { .. }
            | Call::Close
            | Call::ExchangeVersions(_)
            | Call::DeletePublisher { .. }
            | Call::Unsubscribe { .. } => Ok(()),
        }
    }
}

/// Keeps `held` up to date, and returns when its user, its secret or a permission is gone.
pub(super) async fn revoked(broker: &Broker, held: &watch::Sender<Access>) {
    let mut logins = held.subscribe();
    loop {
        let access = logins.borrow_and_update().clone();
        tokio::select! {
            biased;
            _ = logins.changed() => {}
            next = broker.auth.next_access(&access) => match next {
                Some(next) if next.covers(&access) => _ = held.send_replace(next),
                _ => return,
            },
        }
    }
}
