//! The admin requests that the `rdkafka` crate does not wrap, made through librdkafka's C API. Each one blocks.
#![allow(unsafe_code)]

use std::{
    collections::BTreeSet,
    ffi::{CStr, c_char},
    ptr,
    time::Duration,
};

use rdkafka::{
    TopicPartitionList,
    bindings::{self as sys, rd_kafka_admin_op_t as Operation},
    consumer::{BaseConsumer, Consumer},
    types::{RDKafkaErrorCode as Code, RDKafkaRespErr},
};
use routineload_core::{ByTopic, Offset, Partition, topic::CommittedOffset};

use crate::kafka::{
    config::LOOKUP_TIMEOUT,
    context::ErrorContext,
    errors::from_code,
    ffi::{OwnedPtr, c_string},
    offsets::{self, COMMITTING, PerPartition, READING},
};

/// Copies a C string. Returns `None` if it is null.
///
/// # Safety
/// `text` must be null or point to a live C string.
unsafe fn string(text: *const c_char) -> Option<String> {
    (!text.is_null()).then(|| {
        // SAFETY: the caller guarantees that a non-null `text` is a live C string.
        unsafe { CStr::from_ptr(text) }
            .to_string_lossy()
            .into_owned()
    })
}

/// Returns the array from a librdkafka getter that writes the length to its argument.
///
/// # Safety
/// The array must be null or live for `'a`.
unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *mut *const T) -> &'a [*const T] {
    let mut length = 0;
    let first = get(&raw mut length);
    if first.is_null() {
        &[]
    } else {
        // SAFETY: `get` reported this length, and the caller guarantees the lifetime.
        unsafe { std::slice::from_raw_parts(first, length) }
    }
}

fn check(error: RDKafkaRespErr) -> Result<(), Code> {
    match error {
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
        error => Err(error.into()),
    }
}

/// librdkafka's longest timeout for an admin request.
const MAX_TIMEOUT_MS: i32 = 3_600_000;

/// Returns librdkafka's timeout for a request, and how long to wait for its result.
///
/// If a request to a group's coordinator times out before it is sent, librdkafka frees it twice once the
/// coordinator is reached, and the process aborts. So librdkafka must never time such a
/// request out. The caller stops waiting instead, and the request ends with its client, which
/// [`super::connection::Connection`] replaces after any timeout.
fn timeouts_ms(operation: Operation) -> (i32, i32) {
    let timeout = LOOKUP_TIMEOUT.as_millis() as i32;
    match operation {
        Operation::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS
        | Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS
        | Operation::RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS
        | Operation::RD_KAFKA_ADMIN_OP_DELETEGROUPS => (MAX_TIMEOUT_MS, timeout),
        _ => (timeout, 2 * timeout),
    }
}

/// Sends one admin request, to `broker` if one is given, and waits for its result event. Fails if the event
/// holds an error.
fn request(
    consumer: &BaseConsumer<ErrorContext>,
    operation: Operation,
    broker: Option<i32>,
    send: impl FnOnce(
        *mut sys::rd_kafka_t,
        *mut sys::rd_kafka_AdminOptions_t,
        *mut sys::rd_kafka_queue_t,
    ),
) -> Result<OwnedPtr<sys::rd_kafka_event_t>, Code> {
    let client = consumer.client().native_ptr();
    let (timeout_ms, wait_ms) = timeouts_ms(operation);
    let mut error_text = [0; 256];
    // SAFETY: `consumer` keeps the client alive, and each object is freed once, by its own function.
    unsafe {
        let queue = OwnedPtr::own(sys::rd_kafka_queue_new(client), sys::rd_kafka_queue_destroy)
            .ok_or(Code::Fail)?;
        let options = sys::rd_kafka_AdminOptions_new(client, operation);
        let options =
            OwnedPtr::own(options, sys::rd_kafka_AdminOptions_destroy).ok_or(Code::Fail)?;
        check(sys::rd_kafka_AdminOptions_set_request_timeout(
            options.pointer(),
            timeout_ms,
            error_text.as_mut_ptr(),
            error_text.len(),
        ))?;
        if let Some(broker) = broker {
            check(sys::rd_kafka_AdminOptions_set_broker(
                options.pointer(),
                broker,
                error_text.as_mut_ptr(),
                error_text.len(),
            ))?;
        }
        send(client, options.pointer(), queue.pointer());
        let event = sys::rd_kafka_queue_poll(queue.pointer(), wait_ms);
        let event =
            OwnedPtr::own(event, sys::rd_kafka_event_destroy).ok_or(Code::OperationTimedOut)?;
        check(sys::rd_kafka_event_error(event.pointer()))?;
        Ok(event)
    }
}

/// The result of describing a topic.
pub struct TopicDescription {
    /// The topic's id in URL-safe Base64, as Kafka's own tools print it. `None` if the broker reports none.
    pub id: Option<String>,
    pub partitions: usize,
    pub leaderless: BTreeSet<Partition>,
}

/// Describes topics. The request goes to `broker`, because the default is the controller, which may not be a
/// broker.
pub fn describe_topics(
    consumer: &BaseConsumer<ErrorContext>,
    topics: &[String],
    broker: i32,
) -> Result<ByTopic<Result<TopicDescription, Code>>, Code> {
    let topics: Vec<_> = topics
        .iter()
        .map(|name| c_string(name))
        .collect::<Result<_, _>>()?;
    let mut pointers: Vec<_> = topics.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: librdkafka copies the names, and every pointer that is read belongs to the live `event`.
    unsafe {
        let names =
            sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let names =
            OwnedPtr::own(names, sys::rd_kafka_TopicCollection_destroy).ok_or(Code::Fail)?;
        let event = request(
            consumer,
            Operation::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
            Some(broker),
            |client, options, queue| {
                sys::rd_kafka_DescribeTopics(client, names.pointer(), options, queue);
            },
        )?;
        let result = sys::rd_kafka_event_DescribeTopics_result(event.pointer());
        let topics = array(|length| sys::rd_kafka_DescribeTopics_result_topics(result, length));
        let with_name = |&description: &_| {
            let name = string(sys::rd_kafka_TopicDescription_name(description))?;
            Some((name, read_description(description)))
        };
        Ok(topics.iter().filter_map(with_name).collect())
    }
}

/// # Safety
/// `description` must belong to a live event.
unsafe fn read_description(
    description: *const sys::rd_kafka_TopicDescription_t,
) -> Result<TopicDescription, Code> {
    // SAFETY: the caller guarantees that the event is alive.
    unsafe {
        check(sys::rd_kafka_error_code(
            sys::rd_kafka_TopicDescription_error(description),
        ))?;
        let id = sys::rd_kafka_TopicDescription_topic_id(description);
        let has_id = !id.is_null()
            && sys::rd_kafka_Uuid_most_significant_bits(id)
                | sys::rd_kafka_Uuid_least_significant_bits(id)
                != 0;
        let id = has_id.then(|| string(sys::rd_kafka_Uuid_base64str(id)));
        let partitions =
            array(|length| sys::rd_kafka_TopicDescription_partitions(description, length));
        let leaderless = partitions
            .iter()
            .filter(|&&info| sys::rd_kafka_TopicPartitionInfo_leader(info).is_null())
            .map(|&info| sys::rd_kafka_TopicPartitionInfo_partition(info));
        Ok(TopicDescription {
            id: id
                .flatten()
                .map(|id| id.replace('+', "-").replace('/', "_")),
            partitions: partitions.len(),
            leaderless: leaderless.map(Partition::from).collect(),
        })
    }
}

/// Lists the consumer groups that this client may describe. The call fails if any broker fails to list its
/// groups.
pub fn groups(consumer: &BaseConsumer<ErrorContext>) -> Result<Vec<String>, Code> {
    // SAFETY: every pointer that is read belongs to the live `event`.
    unsafe {
        let event = request(
            consumer,
            Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS,
            None,
            |client, options, queue| sys::rd_kafka_ListConsumerGroups(client, options, queue),
        )?;
        let result = sys::rd_kafka_event_ListConsumerGroups_result(event.pointer());
        for &error in array(|length| sys::rd_kafka_ListConsumerGroups_result_errors(result, length))
        {
            check(sys::rd_kafka_error_code(error))?;
        }
        let listed = array(|length| sys::rd_kafka_ListConsumerGroups_result_valid(result, length));
        let name = |&listing: &_| string(sys::rd_kafka_ConsumerGroupListing_group_id(listing));
        Ok(listed.iter().filter_map(name).collect())
    }
}

/// Returns the client ids of a group's members.
pub fn members(consumer: &BaseConsumer<ErrorContext>, group: &str) -> Result<Vec<String>, Code> {
    let group = c_string(group)?;
    // SAFETY: librdkafka copies the name, and every pointer that is read belongs to the live `event`.
    unsafe {
        let event = request(
            consumer,
            Operation::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS,
            None,
            |client, options, queue| {
                sys::rd_kafka_DescribeConsumerGroups(
                    client,
                    [group.as_ptr()].as_mut_ptr(),
                    1,
                    options,
                    queue,
                );
            },
        )?;
        let result = sys::rd_kafka_event_DescribeConsumerGroups_result(event.pointer());
        let groups =
            array(|length| sys::rd_kafka_DescribeConsumerGroups_result_groups(result, length));
        let description = *groups.first().ok_or(Code::GroupIdNotFound)?;
        check(sys::rd_kafka_error_code(
            sys::rd_kafka_ConsumerGroupDescription_error(description),
        ))?;
        let count = sys::rd_kafka_ConsumerGroupDescription_member_count(description);
        let client_id = |index| {
            let member = sys::rd_kafka_ConsumerGroupDescription_member(description, index);
            string(sys::rd_kafka_MemberDescription_client_id(member)).unwrap_or_default()
        };
        Ok((0..count).map(client_id).collect())
    }
}

/// Returns any group's committed offsets, for those `partitions` that have one.
pub fn read_offsets(
    consumer: &BaseConsumer<ErrorContext>,
    group: &str,
    partitions: &TopicPartitionList,
) -> Result<PerPartition<CommittedOffset>, Code> {
    let group = c_string(group)?;
    // SAFETY: librdkafka copies the group and the list, and `event` stays alive while its result is read.
    unsafe {
        let query = sys::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), partitions.ptr());
        let query = OwnedPtr::own(query, sys::rd_kafka_ListConsumerGroupOffsets_destroy)
            .ok_or(Code::Fail)?;
        let event = request(
            consumer,
            Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS,
            None,
            |client, options, queue| {
                // Require stable offsets, as a `read_committed` consumer does. This request supports the
                // option, so setting it cannot fail.
                let error = sys::rd_kafka_AdminOptions_set_require_stable_offsets(options, 1);
                drop(OwnedPtr::own(error, sys::rd_kafka_error_destroy));
                let mut query = query.pointer();
                sys::rd_kafka_ListConsumerGroupOffsets(client, &raw mut query, 1, options, queue);
            },
        )?;
        let result = sys::rd_kafka_event_ListConsumerGroupOffsets_result(event.pointer());
        group_offsets(
            array(|length| sys::rd_kafka_ListConsumerGroupOffsets_result_groups(result, length)),
            partitions.count(),
            READING,
        )
    }
}

/// Returns the high watermarks of `partitions`, each of which must have the offset `End`. A partition that fails
/// is omitted. The consumer's own lookups give the last stable offset instead, because it reads committed messages.
pub fn high_watermarks(
    consumer: &BaseConsumer<ErrorContext>,
    partitions: &TopicPartitionList,
) -> Result<PerPartition<Offset>, Code> {
    // SAFETY: librdkafka copies the list, and every pointer that is read belongs to the live `event`.
    unsafe {
        // The request's default isolation level is `read_uncommitted`.
        let event = request(
            consumer,
            Operation::RD_KAFKA_ADMIN_OP_LISTOFFSETS,
            None,
            |client, options, queue| {
                sys::rd_kafka_ListOffsets(client, partitions.ptr(), options, queue);
            },
        )?;
        let result = sys::rd_kafka_event_ListOffsets_result(event.pointer());
        let mut high = PerPartition::new();
        for &info in array(|length| sys::rd_kafka_ListOffsets_result_infos(result, length)) {
            let element = sys::rd_kafka_ListOffsetsResultInfo_topic_partition(info)
                .as_ref()
                .ok_or(Code::Fail)?;
            let offset = check(element.err)
                .ok()
                .map(|()| element.offset)
                .filter(|offset| *offset >= 0);
            offsets::record(
                &mut high,
                &string(element.topic).unwrap_or_default(),
                element.partition,
                Ok(offset),
            );
        }
        Ok(high)
    }
}

/// Commits offsets for any group that has no members. After an error, any subset of them may have been
/// committed.
pub fn write_offsets(
    consumer: &BaseConsumer<ErrorContext>,
    group: &str,
    offsets: &TopicPartitionList,
) -> Result<PerPartition<CommittedOffset>, Code> {
    let group = c_string(group)?;
    // SAFETY: librdkafka copies the group and the list, and `event` stays alive while its result is read.
    unsafe {
        let change = sys::rd_kafka_AlterConsumerGroupOffsets_new(group.as_ptr(), offsets.ptr());
        let change = OwnedPtr::own(change, sys::rd_kafka_AlterConsumerGroupOffsets_destroy)
            .ok_or(Code::Fail)?;
        let event = request(
            consumer,
            Operation::RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS,
            None,
            |client, options, queue| {
                let mut change = change.pointer();
                sys::rd_kafka_AlterConsumerGroupOffsets(client, &raw mut change, 1, options, queue);
            },
        )?;
        let result = sys::rd_kafka_event_AlterConsumerGroupOffsets_result(event.pointer());
        let groups =
            array(|length| sys::rd_kafka_AlterConsumerGroupOffsets_result_groups(result, length));
        group_offsets(groups, offsets.count(), COMMITTING)
    }
}

/// Extracts the offsets from the result for one group. A partition that failed or is missing is an error, so
/// that it is not mistaken for one with no committed offset.
///
/// # Safety
/// `groups` must belong to a live event.
unsafe fn group_offsets(
    groups: &[*const sys::rd_kafka_group_result_t],
    expected_count: usize,
    action: &str,
) -> Result<PerPartition<CommittedOffset>, Code> {
    let group = *groups.first().ok_or(Code::Fail)?;
    // SAFETY: the caller guarantees that the event is alive, and each array is read only up to its own length.
    unsafe {
        check(sys::rd_kafka_error_code(sys::rd_kafka_group_result_error(
            group,
        )))?;
        let list = sys::rd_kafka_group_result_partitions(group)
            .as_ref()
            .filter(|list| usize::try_from(list.cnt) == Ok(expected_count))
            .ok_or(Code::Fail)?;
        let mut committed = PerPartition::new();
        for element in (0..expected_count).map(|index| &*list.elems.add(index)) {
            let metadata = if element.metadata.is_null() {
                &[]
            } else {
                std::slice::from_raw_parts(element.metadata.cast(), element.metadata_size)
            };
            let stored = (element.offset >= 0).then(|| CommittedOffset {
                offset: element.offset,
                metadata: String::from_utf8_lossy(metadata).into_owned(),
                leader_epoch: crate::kafka::ffi::leader_epoch(element),
            });
            let stored = check(element.err).map(|()| stored);
            offsets::record(
                &mut committed,
                &string(element.topic).unwrap_or_default(),
                element.partition,
                stored.map_err(|code| from_code(code, action)),
            );
        }
        Ok(committed)
    }
}

/// Deletes a group. Kafka refuses while the group has members.
pub fn delete_group(consumer: &BaseConsumer<ErrorContext>, group: &str) -> Result<(), Code> {
    let group = c_string(group)?;
    // SAFETY: librdkafka copies the request, and every pointer that is read belongs to the live `event`.
    unsafe {
        let deletion = sys::rd_kafka_DeleteGroup_new(group.as_ptr());
        let deletion =
            OwnedPtr::own(deletion, sys::rd_kafka_DeleteGroup_destroy).ok_or(Code::Fail)?;
        let event = request(
            consumer,
            Operation::RD_KAFKA_ADMIN_OP_DELETEGROUPS,
            None,
            |client, options, queue| {
                let mut deletions = [deletion.pointer()];
                sys::rd_kafka_DeleteGroups(client, deletions.as_mut_ptr(), 1, options, queue);
            },
        )?;
        let result = sys::rd_kafka_event_DeleteGroups_result(event.pointer());
        let groups = array(|length| sys::rd_kafka_DeleteGroups_result_groups(result, length));
        let error = sys::rd_kafka_group_result_error(*groups.first().ok_or(Code::Fail)?);
        check(sys::rd_kafka_error_code(error))
    }
}

/// A topic's retention and compaction settings.
#[derive(Clone, Copy, Debug, Default)]
pub struct CleanupPolicy {
    /// How long messages are kept. `None` if they are never deleted by age.
    pub retention: Option<Duration>,
    pub compacts: bool,
    /// The shortest time for which compaction keeps a tombstone. `None` if the topic is not compacted.
    pub tombstone_retention: Option<Duration>,
}

/// Reads a topic's retention and compaction settings from `broker`.
pub fn cleanup_policy(
    consumer: &BaseConsumer<ErrorContext>,
    topic: &str,
    broker: i32,
) -> Result<CleanupPolicy, Code> {
    let topic = c_string(topic)?;
    // SAFETY: librdkafka copies the resource, and every pointer that is read belongs to the live `event`.
    unsafe {
        let resource = sys::rd_kafka_ConfigResource_new(
            sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC,
            topic.as_ptr(),
        );
        let resource =
            OwnedPtr::own(resource, sys::rd_kafka_ConfigResource_destroy).ok_or(Code::Fail)?;
        let event = request(
            consumer,
            Operation::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS,
            Some(broker),
            |client, options, queue| {
                sys::rd_kafka_DescribeConfigs(
                    client,
                    ptr::from_mut(&mut resource.pointer()),
                    1,
                    options,
                    queue,
                );
            },
        )?;
        let result = sys::rd_kafka_event_DescribeConfigs_result(event.pointer());
        let resources =
            array(|length| sys::rd_kafka_DescribeConfigs_result_resources(result, length));
        let described = *resources.first().ok_or(Code::UnknownTopicOrPartition)?;
        check(sys::rd_kafka_ConfigResource_error(described))?;
        let entries = array(|length| sys::rd_kafka_ConfigResource_configs(described, length));
        let setting = |name| {
            let has_name = |&&entry: &&_| {
                string(sys::rd_kafka_ConfigEntry_name(entry)).as_deref() == Some(name)
            };
            string(sys::rd_kafka_ConfigEntry_value(
                *entries.iter().find(has_name)?,
            ))
        };
        let policy = setting("cleanup.policy");
        let deletes = policy
            .as_ref()
            .is_none_or(|policy| policy.contains("delete"));
        let compacts = policy.is_some_and(|policy| policy.contains("compact"));
        let time = |name| setting(name)?.parse().ok().map(Duration::from_millis);
        Ok(CleanupPolicy {
            retention: time("retention.ms").filter(|_| deletes),
            compacts,
            tombstone_retention: time("delete.retention.ms")
                .max(time("min.compaction.lag.ms"))
                .filter(|_| compacts),
        })
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use routineload_core::{Reason, config::plan::example};

    use super::*;
    use crate::kafka::config::consumer_config;

    #[test]
    fn a_coordinator_that_is_reached_after_a_timeout_does_not_abort_the_process() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("orders", 1, 1).unwrap();
        cluster.broker_down(1).unwrap();
        let mut source = example().source;
        source.brokers = vec![cluster.bootstrap_servers()];
        let mut config = consumer_config(&source, &[]).unwrap();
        let consumer = config
            .set("group.id", "own")
            .create_with_context(ErrorContext::new(&source).unwrap())
            .unwrap();
        let partitions = offsets::partition_list([("orders", 0.into())]);
        let read = || read_offsets(&consumer, "other", &partitions).map(drop);

        let code = read().unwrap_err();
        assert_eq!(
            from_code(code, "").reason,
            Reason::KafkaUnreachable,
            "or the client is not replaced"
        );
        cluster.broker_up(1).unwrap();
        assert!((0..5).any(|_| read().is_ok()));
        assert_eq!(read(), Ok(()));
    }
}
