//! Messages that cannot be loaded: how many may be skipped, how they are found, and their dead-letter queue (DLQ).

pub mod bisect;
pub mod budget;
pub mod dlq_index;
pub mod dlq_record;
pub mod redrive;
pub mod replayed;
