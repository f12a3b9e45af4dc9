//! Every route of the admin port, with who may use it. Nothing else leads to a handler.

use hyper::{Method, StatusCode};

use super::Refusal;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Who {
    Anyone,
    Admin,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Health,
    Readiness,
    Metrics,
    ShowCluster,
    RemoveNode,
    DrainNode,
    ResumeNode,
    ShowRetention,
    SetRetention,
    ListQueues,
    ShowQueue,
    ShowTenants,
    ListUsers,
    AddUser,
    SetUser,
    RotateUser,
    RemoveUser,
}

/// A `*` stands for one segment, which is the name of what the route acts on.
const ROUTES: &[(&str, &str, Who, Action)] = &[
    ("GET", "/healthz", Who::Anyone, Action::Health),
    ("GET", "/readyz", Who::Anyone, Action::Readiness),
    ("GET", "/metrics", Who::Anyone, Action::Metrics),
    ("GET", "/api/v1/cluster", Who::Admin, Action::ShowCluster),
    ("DELETE", "/api/v1/cluster/nodes/*", Who::Admin, Action::RemoveNode),
    ("PUT", "/api/v1/cluster/nodes/*/drain", Who::Admin, Action::DrainNode),
    ("DELETE", "/api/v1/cluster/nodes/*/drain", Who::Admin, Action::ResumeNode),
    ("GET", "/api/v1/streams/*/retention", Who::Admin, Action::ShowRetention),
    ("PUT", "/api/v1/streams/*/retention", Who::Admin, Action::SetRetention),
    ("GET", "/api/v1/queues", Who::Admin, Action::ListQueues),
    ("GET", "/api/v1/queues/*", Who::Admin, Action::ShowQueue),
    ("GET", "/api/v1/queues/*/tenants", Who::Admin, Action::ShowTenants),
    ("GET", "/api/v1/users", Who::Admin, Action::ListUsers),
    ("POST", "/api/v1/users", Who::Admin, Action::AddUser),
    ("PATCH", "/api/v1/users/*", Who::Admin, Action::SetUser),
    ("PUT", "/api/v1/users/*/secret", Who::Admin, Action::RotateUser),
    ("DELETE", "/api/v1/users/*", Who::Admin, Action::RemoveUser),
];

pub(super) struct Route<'a> {
    pub who: Who,
    pub action: Action,
    /// Still percent-encoded.
    pub name: &'a str,
}

pub(super) fn find<'a>(method: &Method, path: &'a str) -> Result<Route<'a>, Refusal> {
    let (method, mut others) =
        (if method == Method::HEAD { "GET" } else { method.as_str() }, Vec::new());
    for &(wanted, pattern, who, action) in ROUTES {
        match name_in(path, pattern) {
            Some(name) if wanted == method => return Ok(Route { who, action, name }),
            Some(_) => others.push(wanted),
            None => {}
        }
    }
    Err(match others.is_empty() {
        true => Refusal(StatusCode::NOT_FOUND, "there is no such path".into()),
        false => Refusal(StatusCode::METHOD_NOT_ALLOWED, format!("use {}", others.join(" or "))),
    })
}

fn name_in<'a>(path: &'a str, pattern: &str) -> Option<&'a str> {
    let Some((before, after)) = pattern.split_once('*') else {
        return (path == pattern).then_some("");
    };
    path.strip_prefix(before)?.strip_suffix(after).filter(|name| !name.contains('/'))
}
