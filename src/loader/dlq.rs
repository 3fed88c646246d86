//! Buffers a batch's dead letters, and writes them to the job's dead-letter topic.

use std::sync::Arc;

use routineload_core::{
    Fault, JobPlan, Offset, Partition, Reason,
    bad_rows::dlq_record::DlqRecord,
    txn::{Stop, Streamed},
};
use tokio::sync::Mutex;

use crate::kafka::{DeliveryError, DlqProducer};

/// A producer that is created at first use, and again after a failure, since the topic may have been recreated.
#[derive(Default)]
pub struct LazyDlqProducer(Mutex<Option<Arc<DlqProducer>>>);

/// The dead letters of one batch, held until its rows are known to load.
#[derive(Default)]
pub struct DlqBuffer {
    records: Vec<DlqRecord>,
    /// The partition and offset of each one's message, which under `redrive` is a dead letter itself.
    origins: Vec<(Partition, Offset)>,
    bytes: usize,
}

impl DlqBuffer {
    /// A batch ends once its dead letters hold this much.
    const MAX_BYTES: usize = 8 << 20;
    /// About what our headers and the producer add to each.
    const OVERHEAD_BYTES: usize = 2 << 10;

    pub fn push(&mut self, record: DlqRecord, origin: (Partition, Offset)) {
        let message = &record.message;
        let headers = message.headers.iter().map(|(_, value)| value);
        let parts = [&message.key, &message.value].into_iter().chain(headers);
        self.bytes += parts.flatten().map(Vec::len).sum::<usize>() + Self::OVERHEAD_BYTES;
        self.records.push(record);
        self.origins.push(origin);
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= Self::MAX_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }
}

impl LazyDlqProducer {
    /// Returns the producer, or `None` if the job has no dead-letter topic.
    pub async fn open(&self, plan: &JobPlan) -> Result<Option<Arc<DlqProducer>>, Fault> {
        let mut producer = self.0.lock().await;
        if let (None, Some(topic)) = (&*producer, plan.errors.on_bad_row.dead_letter_topic()) {
            *producer = Some(Arc::new(DlqProducer::open(plan, topic).await?));
        }
        Ok(producer.clone())
    }

    /// Writes the buffer, and empties it once Kafka has acknowledged all of it. A record that is too
    /// large for the topic halts its partition, through `streamed`.
    pub async fn write(
        &self,
        plan: &JobPlan,
        buffer: &mut DlqBuffer,
        streamed: &mut Streamed,
    ) -> Result<(), Fault> {
        if buffer.is_empty() {
            return Ok(());
        }
        let producer = self
            .open(plan)
            .await?
            .ok_or_else(|| Fault::new(Reason::InvalidSpec, "the job has no dead-letter topic"))?;
        match producer.produce(&buffer.records).await {
            Ok(()) => {
                *buffer = DlqBuffer::default();
                Ok(())
            }
            Err(DeliveryError::TooLarge(index)) => {
                let (partition, offset) = buffer.origins[index];
                let reason = format!(
                    "its dead letter is larger than the dead-letter topic's max.message.bytes; {}",
                    buffer.records[index].reason
                );
                streamed
                    .stops
                    .push(Stop::bad_row(partition, offset, &reason));
                Err(Fault::new(Reason::TransactionAborted, reason))
            }
            Err(DeliveryError::Fault(fault)) => {
                let failed = self.0.lock().await.take();
                // Closing a producer blocks.
                tokio::task::spawn_blocking(move || drop((failed, producer)));
                Err(fault)
            }
        }
    }
}
