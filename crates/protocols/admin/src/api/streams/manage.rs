//! Creates and deletes streams.

use std::collections::BTreeMap;

use fairtail_broker::Error;
use fairtail_broker::definition::stream::strict_settings;
use fairtail_broker::stream::Created;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::host::InHost;
use crate::error::{ApiError, ApiResult};
use crate::request::{ApiRequest, Empty};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewStream {
    name: String,
    /// As the stream protocol has them, such as `"max-age": "7D"`.
    #[serde(default)]
    arguments: BTreeMap<String, Argument>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "an argument is a string or a whole number")]
#[schemars(inline)]
enum Argument {
    Text(String),
    Number(u64),
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) struct StreamCreation {
    name: String,
    virtual_host: String,
    /// False if it was there already, with the same arguments.
    created: bool,
}

pub(super) async fn create(request: ApiRequest<InHost, NewStream>) -> ApiResult<StreamCreation> {
    let NewStream { name, arguments } = &request.body;
    let host = request.host();
    if !request.broker.streams.virtual_hosts().iter().any(|known| known == host.name) {
        return Err(ApiError::bad_request(
            "no client could open that virtual host: see --virtual-hosts",
        ));
    }
    let to_text = |argument: &Argument| match argument {
        Argument::Text(text) => text.clone(),
        Argument::Number(number) => number.to_string(),
    };
    let values: Vec<_> = arguments.values().map(to_text).collect();
    let pairs: Vec<_> = arguments.keys().zip(&values).map(|(k, v)| (&**k, &**v)).collect();
    let settings = strict_settings(name, &pairs).map_err(ApiError::bad_request)?;
    let created = match host.create_stream(name, settings).await {
        Ok(Created::New) => true,
        Ok(Created::ExistsAlike) => false,
        Ok(Created::ExistsOtherwise) => {
            return Err(ApiError::conflict("the stream exists with other arguments"));
        }
        Err(Error::Invalid(cause)) => return Err(ApiError::bad_request(cause)),
        Err(Error::OverLimit(cause)) => return Err(ApiError::conflict(cause)),
        Err(error) => return Err(ApiError::about("stream")(error)),
    };
    Ok(StreamCreation { name: name.clone(), virtual_host: host.name.into(), created })
}

pub(super) async fn delete(request: ApiRequest<InHost>) -> ApiResult<Empty> {
    request
        .host()
        .delete_stream(&request.name)
        .await
        .map(|()| Empty {})
        .map_err(ApiError::about("stream"))
}
