//! The queues' names, and each one's counts.

use serde_json::json;

use super::{Answer, Call, Refusal};

const LONGEST_PAGE: usize = 1000;

pub(super) fn list(call: &Call<'_>) -> Answer {
    let most = call.parameter("limit").map_or(Some(LONGEST_PAGE), |text| text.parse().ok());
    let most = (most.filter(|most| (1..=LONGEST_PAGE).contains(most)))
        .ok_or_else(|| Refusal::bad(format!("limit is a number from 1 to {LONGEST_PAGE}")))?;
    let [prefix, after] = ["prefix", "after"].map(|name| call.parameter(name).unwrap_or_default());
    let mut names = call.broker.list_queues(&prefix, &after, most + 1);
    let has_more = names.len() > most;
    names.truncate(most);
    Ok(json!({ "queues": names, "next": names.last().filter(|_| has_more) }))
}

pub(super) async fn show(call: Call<'_>) -> Answer {
    let described = async { call.broker.queue(call.name).await?.describe().await };
    let queue = described.await.map_err(Refusal::about("queue"))?;
    Ok(json!({
        "name": call.name,
        "visible": queue.counts.visible,
        "in-flight": queue.counts.in_flight,
        "delayed": queue.counts.delayed,
        "shed": queue.shed,
        "throttled": queue.throttled,
    }))
}
