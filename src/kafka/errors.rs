//! Converts Kafka's error codes to faults.

use std::fmt::Display;

use rdkafka::{error::KafkaError, types::RDKafkaErrorCode as Code};
use routineload_core::{Fault, Reason, config::plan::Source, fault::Detail};

fn reason(code: Code) -> Reason {
    match code {
        Code::BrokerTransportFailure
        | Code::AllBrokersDown
        | Code::Resolve
        | Code::OperationTimedOut
        | Code::TimedOutQueue
        | Code::MessageTimedOut
        | Code::NetworkException
        | Code::BrokerNotAvailable
        | Code::DestroyBroker
        // These two also cover a handshake that was merely interrupted. Only librdkafka's text tells that from
        // a rejection.
        | Code::Authentication
        | Code::SSL
        | Code::WaitingForCoordinator => Reason::KafkaUnreachable,

        Code::LeaderNotAvailable
        | Code::NotLeaderForPartition
        | Code::ReplicaNotAvailable
        | Code::OffsetNotAvailable
        | Code::FencedLeaderEpoch
        | Code::UnknownLeaderEpoch
        | Code::KafkaStorageError
        | Code::RequestTimedOut
        | Code::NotEnoughReplicas
        | Code::NotEnoughReplicasAfterAppend
        | Code::CoordinatorLoadInProgress
        | Code::CoordinatorNotAvailable
        | Code::NotCoordinator
        | Code::UnstableOffsetCommit
        | Code::UnknownPartition
        | Code::WaitCache => Reason::KafkaBusy,

        Code::RebalanceInProgress
        | Code::IllegalGeneration
        | Code::UnknownMemberId
        | Code::MemberIdRequired
        | Code::AssignmentLost
        | Code::PollExceeded => Reason::Rebalancing,

        Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownTopicId => {
            Reason::TopicNotFound
        }
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed => Reason::KafkaAccessDenied,
        Code::SaslAuthenticationFailed => Reason::KafkaLoginRefused,

        Code::InvalidSessionTimeout
        | Code::OffsetMetadataTooLarge
        | Code::InvalidCommitOffsetSize
        | Code::GroupMaxSizeReached
        | Code::MessageSizeTooLarge => Reason::KafkaRefusedSettings,
        Code::InvalidTopic | Code::InvalidGroupId => Reason::InvalidSpec,
        Code::InconsistentGroupProtocol => Reason::GroupInUse,

        Code::BadCompression | Code::BadMessage | Code::InvalidMessage | Code::NotImplemented => {
            Reason::KafkaDataUnreadable
        }
        Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => {
            Reason::OffsetOutOfRange
        }
        _ => Reason::Unknown,
    }
}

/// Returns the fault for an error code. `action` completes "Kafka failed …".
pub fn from_code(code: impl Into<Code>, action: impl Display) -> Fault {
    let code = code.into();
    let hint = match code {
        Code::OffsetMetadataTooLarge => {
            "; raise the brokers' offset.metadata.max.bytes, or set source.maxMarkerBytes to it"
        }
        _ => "",
    };
    Fault::new(
        reason(code),
        format_args!("Kafka failed {action}: {code}{hint}"),
    )
    .with_detail(detail(code))
}

fn detail(code: Code) -> Detail {
    Detail::KafkaCode(code as i32)
}

/// Whether `fault` was caused by the error `code`.
pub fn has_code(fault: &Fault, code: Code) -> bool {
    fault.detail == detail(code)
}

/// Returns the fault for an error in describing a topic, or the job's several topics if `topic` is empty.
pub fn topic_fault(source: &Source, topic: &str, code: Code) -> Fault {
    let brokers = source.brokers.join(",");
    match code {
        code if topic.is_empty() => {
            from_code(code, format_args!("to describe the topics at {brokers}"))
        }
        Code::UnknownTopicOrPartition => Fault::new(
            Reason::TopicNotFound,
            format_args!("Kafka at {brokers} has no topic {topic}"),
        )
        .with_detail(detail(code)),
        code => from_code(code, format_args!("to describe topic {topic} at {brokers}")),
    }
}

/// Like [`from_code`], for an error of the `rdkafka` crate, which may have no code.
pub fn from_error(error: &KafkaError, action: impl Display) -> Fault {
    match (error, error.rdkafka_error_code()) {
        (_, Some(code)) => from_code(code, action),
        (KafkaError::ClientCreation(why), _)
            if why.contains("ssl.") || why.starts_with("Private key") =>
        {
            Fault::new(
                Reason::KafkaTlsFailed,
                format_args!("a certificate or key cannot be used: {why}"),
            )
        }
        (KafkaError::ClientConfig(_, why, ..) | KafkaError::ClientCreation(why), _) => Fault::new(
            Reason::KafkaRefusedSettings,
            format_args!("the Kafka client refused its settings: {why}"),
        ),
        _ => Fault::new(
            Reason::Unknown,
            format_args!("Kafka failed {action}: {error}"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_that_has_left_the_cluster_counts_as_unreachable() {
        assert_eq!(reason(Code::DestroyBroker), Reason::KafkaUnreachable);
    }
}
