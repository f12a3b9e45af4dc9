//! What a request does when its user is over a quota: it waits a little, or is throttled.

use std::time::Duration;

use fairtail_broker::users::{Access, Direction};

use crate::error::{Error, ErrorKind};

/// A longer wait is left to the SDKs, which back off and try again.
const MAX_DELAY: Duration = Duration::from_secs(2);

/// Waits for the quota, after charging it `bytes`. A throttled request is charged nothing.
pub(crate) async fn admit(
    access: &Access,
    direction: Direction,
    bytes: usize,
) -> Result<(), Error> {
    let delay = access.quota_delay(direction);
    if delay > MAX_DELAY {
        let quota = if direction == Direction::Publish { "publish-quota" } else { "read-quota" };
        return Err(ErrorKind::RequestThrottled.with(format!("This user is over its {quota}.")));
    }
    access.charge(direction, bytes);
    if !delay.is_zero() {
        // Boxed, so that the timer does not enlarge the future of every request.
        Box::pin(tokio::time::sleep(delay)).await;
    }
    Ok(())
}
