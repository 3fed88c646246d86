//! Writes dead letters to a job's dead-letter topic.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord, Producer},
    types::RDKafkaErrorCode as Code,
};
use routineload_core::{
    Fault, Handling, JobPlan, Reason, bad_rows::dlq_record::DlqRecord, config::plan::Source,
};

use super::{
    AdminClient, config,
    context::ErrorContext,
    errors::{from_code, from_error},
    token_refresher::TokenRefresher,
};

/// The timeout for one dead letter. It is short, because a batch holds its slot and a prepared transaction
/// while its dead letters are written.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(15);

/// An idempotent producer for one dead-letter topic.
pub struct DlqProducer {
    topic: String,
    producer: Arc<FutureProducer<ErrorContext>>,
    partitions: i32,
}

/// Why dead letters were not written.
pub enum DeliveryError {
    /// The record at this index is larger than the topic allows.
    TooLarge(usize),
    Fault(Fault),
}

impl DlqProducer {
    /// Makes the same checks as [`Self::open`], on the operator's shared connection and without creating a
    /// producer.
    pub async fn check(source: &Source, topic: &str) -> Result<(), Fault> {
        let admin = AdminClient::shared(&with_topic(source, topic))?;
        usable_partitions(&admin, topic).await.map(drop)
    }

    /// Checks that the topic exists and is not compacted, and creates the producer.
    pub async fn open(plan: &JobPlan, topic: &str) -> Result<Self, Fault> {
        let source = with_topic(&plan.source, topic);
        let codec = plan.errors.dead_letter_compression.as_deref();
        let partitions = usable_partitions(&AdminClient::connect(&source)?, topic).await?;
        let producer: FutureProducer<_> = config::base_config(&source, &[])?
            .set("enable.idempotence", "true")
            .set("compression.type", codec.unwrap_or("lz4"))
            // Lift the client's limit, so that only the topic's applies.
            .set("message.max.bytes", "1000000000")
            .set(
                "message.timeout.ms",
                DELIVERY_TIMEOUT.as_millis().to_string(),
            )
            .create_with_context(ErrorContext::new(&source)?)
            .map_err(|error| from_error(&error, "to make a producer"))?;
        let producer = Arc::new(producer);
        if let Some(tokens) = TokenRefresher::new(&source)? {
            TokenRefresher::spawn(&producer, move |producer| tokens.refresh(producer.client()))?;
        }
        Ok(Self {
            topic: source.topic,
            producer,
            partitions,
        })
    }

    /// Writes the records, and returns once every in-sync replica has them all. After an error, any subset of
    /// them may have been written.
    pub async fn produce(&self, records: &[DlqRecord]) -> Result<(), DeliveryError> {
        let results = join_all(records.iter().map(|dead_letter| self.send(dead_letter))).await;
        for (index, (dead_letter, mut result)) in records.iter().zip(results).enumerate() {
            // Kafka rejects all records of a batch that is too large as a whole, so retry this one alone.
            if result.is_err_and(is_too_large) {
                result = self.send(dead_letter).await;
            }
            match result {
                Ok(()) => {}
                Err(code) if is_too_large(code) => return Err(DeliveryError::TooLarge(index)),
                Err(
                    code @ (Code::UnsupportedCompressionType | Code::UnsupportedForMessageFormat),
                ) => {
                    return Err(DeliveryError::Fault(Fault::new(
                        Reason::DeadLettersRefused,
                        format_args!(
                            "Kafka refused a dead letter for topic {}: {code}; set errors.deadLetterCompression to a codec that it takes, or to None",
                            self.topic
                        ),
                    )));
                }
                Err(code) => {
                    let action = format_args!("to write a dead letter to topic {}", self.topic);
                    return Err(DeliveryError::Fault(as_dlq_fault(
                        from_code(code, action),
                        &self.topic,
                    )));
                }
            }
        }
        Ok(())
    }

    async fn send(&self, dead_letter: &DlqRecord) -> Result<(), Code> {
        let message = &dead_letter.message;
        let mut headers = OwnedHeaders::new();
        let mut add = |key: &str, value: Option<&[u8]>| {
            headers = std::mem::take(&mut headers).insert(Header { key, value });
        };
        for (name, value) in &message.headers {
            add(&String::from_utf8_lossy(name), value.as_deref());
        }
        for (name, value) in dead_letter.headers() {
            add(&name, Some(value.as_bytes()));
        }
        let record: FutureRecord<'_, [u8], [u8]> = FutureRecord {
            topic: &self.topic,
            // This keeps the dead letters of one source partition in order.
            partition: Some(message.partition.number % self.partitions),
            payload: message.value.as_deref(),
            key: message.key.as_deref(),
            // With the original timestamp, retention could delete an old message's dead letter at once.
            timestamp: None,
            headers: Some(headers),
        };
        match self.producer.send(record, DELIVERY_TIMEOUT).await {
            Ok(_) => Ok(()),
            Err((error, _)) => Err(error.rdkafka_error_code().unwrap_or(Code::Unknown)),
        }
    }
}

fn with_topic(source: &Source, topic: &str) -> Source {
    Source {
        topic: topic.to_owned(),
        ..source.clone()
    }
}

/// Returns the dead-letter topic's number of partitions. Fails if the topic is missing or compacted.
async fn usable_partitions(admin: &AdminClient, topic: &str) -> Result<i32, Fault> {
    let described = admin.topic().await;
    let partitions = described
        .map_err(|fault| as_dlq_fault(fault, topic))?
        .partitions;
    // Reading the topic's settings needs an ACL that writing does not, so an error here is ignored.
    if admin.is_compacted().await == Ok(true) {
        return Err(Fault::new(
            Reason::DeadLettersRefused,
            format_args!(
                "topic {topic} is compacted, so it would drop dead letters that share a key"
            ),
        ));
    }
    Ok(partitions)
}

fn is_too_large(code: Code) -> bool {
    matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
}

/// Reports a permanent fault of the dead-letter topic as `DeadLettersRefused`, so that it is not mistaken for a
/// fault of the job's source topic.
fn as_dlq_fault(fault: Fault, topic: &str) -> Fault {
    match fault.reason {
        Reason::KafkaAccessDenied => Fault::new(
            Reason::DeadLettersRefused,
            format_args!("Kafka denied access; the job needs Write on topic {topic}"),
        )
        .with_detail(fault.detail),
        Reason::KafkaTlsFailed
        | Reason::KafkaLoginRefused
        | Reason::TokenRefused
        | Reason::KerberosRefused
        | Reason::AwsRoleRefused
        | Reason::ServiceAccountUnusable => fault,
        _ if fault.handling() == Handling::Stall => Fault {
            reason: Reason::DeadLettersRefused,
            ..fault
        },
        _ => fault,
    }
}
