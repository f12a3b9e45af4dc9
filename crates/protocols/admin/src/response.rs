//! Successful responses, and the JSON that all responses are written in.

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self, Content, MediaType, Operation, SchemaObject};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use schemars::{JsonSchema, Schema};
use serde::Serialize;

const JSON: &str = "application/json";

/// Ends in a newline, for people who use curl.
pub(crate) struct Json<T>(pub T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        let text = serde_json::to_string(&self.0).expect("the keys of a reply's maps are strings");
        ([(CONTENT_TYPE, JSON)], text + "\n").into_response()
    }
}

impl<T: JsonSchema> OperationOutput for Json<T> {
    type Inner = T;

    fn inferred_responses(
        context: &mut GenContext,
        _: &mut Operation,
    ) -> Vec<(Option<u16>, openapi::Response)> {
        vec![(Some(200), documented_response("Done.", context.schema.subschema_for::<T>()))]
    }
}

pub(crate) fn documented_response(description: &str, schema: Schema) -> openapi::Response {
    openapi::Response {
        description: description.into(),
        content: json_content(schema),
        ..Default::default()
    }
}

pub(crate) fn json_content(json_schema: Schema) -> Content {
    let schema = Some(SchemaObject { json_schema, external_docs: None, example: None });
    Content::from([(JSON.into(), MediaType { schema, ..MediaType::default() })])
}
