//! The routes for streams.

mod detail;
mod entries;
mod host;
mod list;
mod manage;
mod messages;
mod retention;

use crate::guard::Audience::{Admins, Monitors};
use crate::routes::Routes;

const STREAMS: &str = "/api/v1/streams";
const STREAM: &str = "/api/v1/streams/{stream}";
const RETENTION: &str = "/api/v1/streams/{stream}/retention";
const MESSAGES: &str = "/api/v1/streams/{stream}/messages";

pub(super) fn routes(routes: Routes) -> Routes {
    routes
        .get(STREAMS, Monitors, "List the streams, with their figures", list::list)
        .post(STREAMS, Admins, "Create a stream", manage::create)
        .get(STREAM, Monitors, "Show a stream and its consumers", detail::show)
        .delete(STREAM, Admins, "Delete a stream", manage::delete)
        .get(RETENTION, Monitors, "Show a stream's retention", retention::show)
        .put(RETENTION, Admins, "Set a stream's retention", retention::set)
        .get(MESSAGES, Admins, "Read a stream's messages", messages::read)
        .post(MESSAGES, Admins, "Publish to a stream", messages::publish)
}
