//! The attributes that a queue can be given.

pub const CONTENT_DEDUPLICATION: &str = "ContentBasedDeduplication";
pub const DEDUPLICATION_SCOPE: &str = "DeduplicationScope";
pub const DELAY: &str = "DelaySeconds";
pub const FIFO: &str = "FifoQueue";
pub const FIFO_THROUGHPUT: &str = "FifoThroughputLimit";
pub const KMS_REUSE: &str = "KmsDataKeyReusePeriodSeconds";
pub const KMS_KEY: &str = "KmsMasterKeyId";
pub const MAX_MESSAGE_SIZE: &str = "MaximumMessageSize";
pub const RETENTION: &str = "MessageRetentionPeriod";
pub const ACCESS_POLICY: &str = "Policy";
pub const RECEIVE_WAIT: &str = "ReceiveMessageWaitTimeSeconds";
pub const REDRIVE_ALLOW_POLICY: &str = "RedriveAllowPolicy";
pub const REDRIVE_POLICY: &str = "RedrivePolicy";
pub const MANAGED_SSE: &str = "SqsManagedSseEnabled";
pub const VISIBILITY_TIMEOUT: &str = "VisibilityTimeout";

pub const ALL: [&str; 15] = [
    CONTENT_DEDUPLICATION,
    DEDUPLICATION_SCOPE,
    DELAY,
    FIFO,
    FIFO_THROUGHPUT,
    KMS_REUSE,
    KMS_KEY,
    MAX_MESSAGE_SIZE,
    RETENTION,
    ACCESS_POLICY,
    RECEIVE_WAIT,
    REDRIVE_ALLOW_POLICY,
    REDRIVE_POLICY,
    MANAGED_SSE,
    VISIBILITY_TIMEOUT,
];
pub const FIFO_ONLY: [&str; 4] =
    [FIFO, CONTENT_DEDUPLICATION, DEDUPLICATION_SCOPE, FIFO_THROUGHPUT];
