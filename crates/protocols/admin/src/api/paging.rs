//! The `limit` parameter of routes that return a page.

use std::fmt::Display;

use crate::error::{ApiError, ApiResult};

pub(super) const MAX_PAGE_SIZE: usize = 1000;

pub(super) fn page_size<N: From<u8> + Ord + Display>(limit: N, max: N) -> ApiResult<N> {
    if limit < N::from(1) || limit > max {
        return Err(ApiError::bad_request(format!("limit is a number from 1 to {max}")));
    }
    Ok(limit)
}
