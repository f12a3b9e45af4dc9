//! What a machine asks its node to do.

use crate::Failure;

/// Names a request until it is answered. Later requests to a driver have higher ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

pub enum Effect<Response, Task> {
    /// Every request gets exactly one.
    Reply(RequestId, Result<Reply<Response>, Failure>),
    /// Work that only this kind of machine has, such as a fetch from the object store.
    Task(Task),
    /// A value that is too large to free on the driver's thread.
    Drop(Box<dyn Send>),
}

pub enum Reply<Response> {
    Ready(Response),
    /// A response that takes long to build. The caller builds it, so that the driver need not.
    Deferred(Box<dyn FnOnce() -> Response + Send>),
}

impl<Response> Reply<Response> {
    pub fn into_response(self) -> Response {
        match self {
            Self::Ready(response) => response,
            Self::Deferred(build) => build(),
        }
    }
}

/// A machine's effects, in the order in which they are to be carried out.
pub struct Effects<Response, Task>(Vec<Effect<Response, Task>>);

impl<Response, Task> Default for Effects<Response, Task> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Response, Task> Effects<Response, Task> {
    pub fn reply(&mut self, id: RequestId, response: Response) {
        self.0.push(Effect::Reply(id, Ok(Reply::Ready(response))));
    }

    pub fn reply_deferred(
        &mut self,
        id: RequestId,
        build: impl FnOnce() -> Response + Send + 'static,
    ) {
        self.0.push(Effect::Reply(id, Ok(Reply::Deferred(Box::new(build)))));
    }

    pub fn fail(&mut self, id: RequestId, failure: impl Into<Failure>) {
        self.0.push(Effect::Reply(id, Err(failure.into())));
    }

    pub fn start(&mut self, task: Task) {
        self.0.push(Effect::Task(task));
    }

    pub fn drop_later(&mut self, garbage: impl Send + 'static) {
        self.0.push(Effect::Drop(Box::new(garbage)));
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Effect<Response, Task>> {
        self.0.drain(..)
    }

    pub fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }
}
