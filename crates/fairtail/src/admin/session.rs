//! The console's login, which trades a secret for a token.

use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Answer, Call, Nothing, Refusal, Route, Who, guard};

pub(super) fn routes() -> Vec<Route> {
    let path = "/api/v1/session";
    vec![
        Route::new(Method::GET, path, "Say whether the caller is let in", show).open_to_all(),
        Route::new(Method::POST, path, "Trade a user's secret for a token", begin).open_to_all(),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Session {
    login: Login,
    user: Option<String>,
    /// False for a monitor, which changes nothing and sees no messages.
    admin: bool,
    /// Of this node's program.
    version: &'static str,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Login {
    NoneNeeded,
    Needed,
    Done,
}

/// Of any type, since serde would quote a secret of the wrong one.
#[derive(Deserialize, JsonSchema)]
struct Credentials {
    #[schemars(with = "String")]
    user: Value,
    #[schemars(with = "String")]
    secret: Value,
}

#[derive(Serialize, JsonSchema)]
struct Token {
    /// For `Authorization: Bearer`, on any node, for 12 hours.
    token: String,
}

async fn show(call: Call) -> Answer<Session> {
    let access = guard::authorize(&call.head.headers, &call.broker, Who::Monitor).ok();
    let (login, user) = match access.as_ref().map(|access| access.name()) {
        None => (Login::Needed, None),
        Some(None) => (Login::NoneNeeded, None),
        Some(Some(name)) => (Login::Done, Some(name.into())),
    };
    let admin = access.is_some_and(|access| access.is_admin());
    Ok(Session { login, user, admin, version: env!("CARGO_PKG_VERSION") })
}

async fn begin(Call { broker, body, .. }: Call<Nothing, Credentials>) -> Answer<Token> {
    let (user, secret) = (body.user.as_str().zip(body.secret.as_str()))
        .ok_or_else(|| Refusal::bad("user and secret are strings"))?;
    let access =
        guard::require(broker.auth.log_in(user.as_bytes(), secret.as_bytes()), Who::Monitor)?;
    Ok(Token { token: broker.auth.begin_session(&access) })
}
