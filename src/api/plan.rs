//! Converts a job and its target to a [`JobPlan`], which holds everything that a loader needs.

use std::{collections::BTreeMap, time::Duration};

use kube::ResourceExt;
use routineload_core::{
    Fault, JobPlan,
    config::{
        self,
        plan::{End, Endpoints, JobId, KAFKA_PROPERTIES, StartFrom},
    },
};
use url::Url;

use super::{
    LoadTarget, RoutineLoadJob,
    errors::Recovery,
    invalid,
    job::{self, Delivery},
    position::parse_position,
    replay::Replay,
    security::{KafkaTls, Mechanism},
    target::{Plain, Server},
    topics,
};

const DEFAULT_MAX_LAG: Duration = Duration::from_mins(1);

/// Validates a job against its target, and returns its plan. The plan names its Secrets, but does not hold their
/// values yet.
///
/// This also rejects what the CRD's schema cannot, such as 31 February or port 70000. `owner` distinguishes the
/// job's group members from other consumers.
pub fn plan(job: &RoutineLoadJob, target: &LoadTarget, owner: &str) -> Result<JobPlan, Fault> {
    let spec = &job.spec;
    if let Some(template) = &spec.pod_template {
        template.validate()?;
    }
    let max_interval = spec.batch.max_interval.0;
    let max_rows = u64::try_from(spec.batch.max_rows)
        .map_err(|_| invalid("spec.batch.maxRows", "must not be negative"))?;
    let listed = spec.source.topics.iter().flatten().map(|topic| &topic.0);
    let named_topics = listed.chain(&spec.source.topic);
    let mut plan = JobPlan {
        id: job_id(job),
        owner: owner.to_owned(),
        source: source(spec, group_id(job, target))?,
        endpoints: endpoints(target)?,
        destination: destination(job),
        rows: spec.rows.plan_for(target.spec.engine.into())?,
        batch: config::plan::BatchLimits {
            max_interval,
            max_rows,
            max_bytes: spec.batch.max_bytes.0,
        },
        max_lag: spec.max_lag.map_or_else(
            || DEFAULT_MAX_LAG.max(max_interval.saturating_mul(3)),
            |span| span.0,
        ),
        delivery: match spec.delivery {
            Delivery::ExactlyOnce => config::plan::Delivery::ExactlyOnce,
            Delivery::AtLeastOnce => config::plan::Delivery::AtLeastOnce,
        },
        errors: spec
            .errors
            .plan(|topic| named_topics.clone().any(|name| name == topic))?,
        recovery: spec
            .recovery
            .as_ref()
            .map(Recovery::plan)
            .unwrap_or_default(),
        topics: None,
        message_routing: None,
    };
    topics::add_to(&mut plan, spec)?;
    Ok(plan)
}

/// The job's destination. Its table is empty if routes choose the tables.
pub fn destination(job: &RoutineLoadJob) -> config::plan::Destination {
    let target = &job.spec.target;
    config::plan::Destination {
        target: target.name.clone(),
        database: target.database.clone(),
        table: target.table.clone().unwrap_or_default(),
    }
}

/// Returns the job's namespace and name. A manifest with no namespace is in `default`.
pub fn job_id(job: &RoutineLoadJob) -> JobId {
    JobId {
        namespace: job.namespace().unwrap_or_else(|| "default".into()),
        name: job.name_any(),
    }
}

/// Returns the job's consumer group: the one in its spec, or else `<groupPrefix>.<namespace>.<name>`.
///
/// A job that has started keeps the group in its status, even if its target is recreated with another prefix.
pub fn group_id(job: &RoutineLoadJob, target: &LoadTarget) -> String {
    let started = job.status.as_ref().filter(|status| status.start.is_some());
    let recorded = started.and_then(|status| status.group_id.clone());
    let explicit = job.spec.source.group_id.clone();
    explicit.or(recorded).unwrap_or_else(|| {
        let JobId { namespace, name } = job_id(job);
        format!("{}.{namespace}.{name}", target.spec.group_prefix)
    })
}

/// Returns the addresses and TLS settings of a target's warehouse. The CA certificates come from the target's
/// status.
pub fn endpoints(target: &LoadTarget) -> Result<Endpoints, Fault> {
    let field = |name: &str| format!("spec.{name} of LoadTarget {}", target.name_any());
    let spec = &target.spec;
    let url = |name: String, server: &Server| {
        Url::parse(&server.0).map_err(|error| invalid(field(&name), error))
    };
    let frontends = spec
        .frontends
        .iter()
        .enumerate()
        .map(|(i, server)| url(format!("frontends[{i}]"), server))
        .collect::<Result<Vec<_>, _>>()?;
    let address_map = spec.address_map.iter().enumerate().map(|(i, mapping)| {
        let to = url(format!("addressMap[{i}].to"), &mapping.to)?;
        Ok((mapping.from.to_lowercase(), to))
    });
    let is_https = frontends.iter().any(|url| url.scheme() == "https");
    let allows_plaintext =
        |what| !is_https || spec.tls.iter().any(|tls| tls.allow_plain.contains(&what));
    let query_port =
        u16::try_from(spec.query_port).map_err(|_| invalid(field("queryPort"), "is not a port"))?;
    let published_ca = target.status.as_ref().and_then(|s| s.ca_bundle.clone());
    let query_port_tls = spec.tls.iter().any(|tls| tls.query_port == Some(true));
    Ok(Endpoints {
        dialect: target.spec.engine.into(),
        query_port: (query_port_tls || allows_plaintext(Plain::QueryPort)).then_some(query_port),
        query_port_tls,
        ca: spec.ca_secret().map(|_| published_ca.unwrap_or_default()),
        plain_backends: allows_plaintext(Plain::Backends),
        address_map: address_map.collect::<Result<_, _>>()?,
        backend_proxy: spec
            .backend_proxy
            .as_ref()
            .map(|server| url("backendProxy".into(), server))
            .transpose()?,
        frontends,
    })
}

/// Validates `spec.source` and `spec.replay`, and returns the Kafka part of the plan. It has none of the spec's
/// offsets yet, and no topic if the job has several.
pub fn source(
    spec: &job::RoutineLoadJobSpec,
    group_id: String,
) -> Result<config::plan::Source, Fault> {
    let source = &spec.source;
    for (i, broker) in source.brokers.iter().enumerate() {
        let port = broker
            .0
            .rsplit_once(':')
            .map(|(_, port)| port.parse::<u16>());
        if !matches!(port, Some(Ok(1..))) {
            return Err(invalid(
                format_args!("spec.source.brokers[{i}]"),
                "must end in a port from 1 to 65535",
            ));
        }
    }
    // The CRD has the same rule, but the operator must be safe whichever version of the CRD is installed.
    let mut names = source.properties.keys();
    if let Some(name) = names.find(|name| !KAFKA_PROPERTIES.contains(&name.as_str())) {
        return Err(invalid(
            "spec.source.properties",
            format_args!("{name} may not be set"),
        ));
    }
    if source.is_backfill() && spec.replay.is_some() {
        let why = "a backfill loads its range once; to load it again, apply it under another name";
        return Err(invalid("spec.replay", why));
    }
    // A marker keeps 16 tokens, and one that they had filled could take no batch.
    if let Some((replay, limit)) = spec.replay.as_ref().zip(source.max_marker_bytes)
        && replay.token.len() > usize::from(limit / 100)
    {
        let most = limit / 100;
        let why =
            format!("may have at most {most} characters, since source.maxMarkerBytes is {limit}");
        return Err(invalid("spec.replay.token", why));
    }
    let sasl = source.sasl.as_ref();
    if source.tls.is_none() && sasl.is_some_and(|sasl| sasl.mechanism == Mechanism::AwsMskIam) {
        let why = "is required for AWS_MSK_IAM; {} is enough for Amazon's certificates";
        return Err(invalid("spec.source.tls", why));
    }
    let template = spec.pod_template.as_ref();
    let service_account = template.and_then(|template| template.service_account_name.as_deref());
    Ok(config::plan::Source {
        brokers: source.brokers.iter().map(|b| b.0.clone()).collect(),
        topic: spec.only_topic().unwrap_or_default().into(),
        group_id,
        start_from: parse_position("spec.source.startFrom", &source.start_from)?,
        start_offsets: BTreeMap::new(),
        start_from_group: source.start_from_group.clone(),
        end: backfill_end(source)?,
        replay: spec.replay.as_ref().map(Replay::plan).transpose()?,
        properties: source.properties.clone(),
        reader: match source.reader {
            None | Some(job::KafkaReader::Auto) => config::plan::KafkaReader::Auto,
            Some(job::KafkaReader::Librdkafka) => config::plan::KafkaReader::Librdkafka,
        },
        tls: source.tls.as_ref().map(KafkaTls::plan),
        sasl: sasl.map(|sasl| sasl.plan(service_account)).transpose()?,
        skip_hostname_check: (source.tls.as_ref())
            .map_or(Ok(false), KafkaTls::skips_hostname_check)?,
        client_id_suffix: source.client_id_suffix.clone(),
        max_marker_bytes: source.max_marker_bytes.map(usize::from),
    })
}

/// Returns where a backfill ends, or `None` for a job that has no end. Fails if the end is before the start.
fn backfill_end(source: &job::Source) -> Result<Option<End>, Fault> {
    if !source.is_backfill() {
        return Ok(None);
    }
    let at = source.end_at.as_deref();
    let end = End {
        at: at
            .map(|text| parse_position("spec.source.endAt", text))
            .transpose()?,
        offsets: BTreeMap::new(),
    };
    let is_reversed = match (
        parse_position("spec.source.startFrom", &source.start_from)?,
        end.at,
    ) {
        (StartFrom::Time { unix_millis: from }, Some(StartFrom::Time { unix_millis: to })) => {
            to <= from
        }
        (StartFrom::Latest, _) => source.start_offsets.is_empty(),
        _ => false,
    };
    if is_reversed {
        let why = "must lie before the job's end, or the job would load nothing";
        return Err(invalid("spec.source.startFrom", why));
    }
    for (key, start) in &source.start_offsets {
        if let Some(end) = source.end_offsets.get(key).filter(|&end| end < start) {
            let why = format_args!("ends partition {key} at {end}, before its start at {start}");
            return Err(invalid("spec.source.endOffsets", why));
        }
    }
    Ok(Some(end))
}

#[cfg(test)]
mod tests {
    use routineload_core::{
        OffsetRange, Reason,
        config::plan::{Resume, TxnOutcome, example},
    };
    use serde_json::json;

    use super::*;
    use crate::api::examples::{job, target};

    fn planned(spec: serde_json::Value) -> Result<JobPlan, Fault> {
        let patch = [("spec", spec)].into_iter().collect();
        plan(&job(patch), &target(json!({})), "uid-1")
    }

    #[test]
    fn the_required_fields_alone_give_the_documented_defaults() {
        assert_eq!(planned(json!({})), Ok(example()));
    }

    #[test]
    fn a_small_marker_takes_only_short_replay_tokens() {
        let replay = |token| {
            let replay = json!({"token": token, "from": "Earliest"});
            planned(json!({"source": {"maxMarkerBytes": 1024}, "replay": replay}))
        };
        assert!(replay("2026-01-31").is_ok());
        let told = replay("2026-01-31b").unwrap_err().message;
        assert!(told.contains("at most 10 characters"), "{told}");
    }

    #[test]
    fn max_lag_follows_a_long_interval_unless_it_is_set() {
        let lag = |spec| planned(spec).unwrap().max_lag.as_secs();
        assert_eq!(lag(json!({"batch": {"maxInterval": "1m"}})), 180);
        assert_eq!(
            lag(json!({"batch": {"maxInterval": "1m"}, "maxLag": "90s"})),
            90
        );
    }

    #[test]
    fn a_skip_includes_both_of_its_ends() {
        let skip = json!([{"partition": 1, "from": 5}, {"partition": 2, "from": 10, "to": 39}]);
        let range = |partition, start, end| OffsetRange {
            partition,
            start,
            end,
        };
        let plan = planned(json!({"errors": {"skip": skip}})).unwrap();
        assert_eq!(
            plan.errors.skip,
            [range(1.into(), 5, 6), range(2.into(), 10, 40)]
        );
    }

    #[test]
    fn dead_letters_get_the_limits_and_never_go_back_to_their_source() {
        let errors = |topic| json!({"errors": {"onBadRow": "DeadLetter", "deadLetterTopic": topic, "maxBadRatio": 0.001}});
        let on_bad_row = planned(errors("orders.dead")).unwrap().errors.on_bad_row;
        let budget = on_bad_row.budget().unwrap();
        assert_eq!(on_bad_row.dead_letter_topic(), Some("orders.dead"));
        assert_eq!((budget.rows, budget.share), (100, 1000));
        assert_eq!(
            planned(errors("orders")).unwrap_err().reason,
            Reason::InvalidSpec
        );
    }

    #[test]
    fn recovery_entries_reach_the_plan() {
        let plan = planned(json!({
            "errors": {"onLostMessages": "Skip", "onTopicRecreated": "Restart"},
            "recovery": {
                "batches": [{"label": "a_1", "outcome": "Aborted"}],
                "offsets": [{"partition": 3, "haltedAt": 90, "resumeAt": 40}],
            },
        }))
        .unwrap();
        assert!(plan.errors.skip_lost_messages && plan.errors.restart_on_new_topic);
        assert_eq!(plan.recovery.batches["a_1"], TxnOutcome::Aborted);
        let resume = Resume {
            partition: 3.into(),
            halted_at: 90,
            resume_at: 40,
            halt_id: None,
        };
        assert_eq!(plan.recovery.offsets, [resume]);
    }

    #[test]
    fn a_start_time_keeps_its_zone_and_is_never_negative() {
        let start_from = |text| parse_position("", text);
        let time = |unix_millis| Ok(StartFrom::Time { unix_millis });
        assert_eq!(start_from("1970-01-01T08:00:01.5+08:00"), time(1500));
        assert_eq!(start_from("1969-12-31T23:59:59.999Z"), time(0));
    }

    #[test]
    fn an_error_that_the_schema_cannot_catch_names_its_field() {
        for (source, field) in [
            (json!({"startFrom": "2026-02-31T00:00:00Z"}), "startFrom"),
            (json!({"endAt": "2026-02-31T00:00:00Z"}), "endAt"),
            (
                json!({"startFrom": "Latest", "endAt": "Latest"}),
                "startFrom",
            ),
            (
                json!({"startFrom": "2026-02-01T00:00:00Z", "endAt": "2026-01-01T00:00:00Z"}),
                "startFrom",
            ),
            (
                json!({"startOffsets": {"0": 9}, "endOffsets": {"0": 8}}),
                "endOffsets",
            ),
            (json!({"brokers": ["kafka:70000"]}), "brokers[0]"),
            (
                json!({"properties": {"plugin.library.paths": "x"}}),
                "properties",
            ),
        ] {
            let fault = planned(json!({ "source": source })).unwrap_err();
            assert_eq!(fault.reason, Reason::InvalidSpec);
            assert!(
                fault.message.starts_with(&format!("spec.source.{field}: ")),
                "{fault}"
            );
        }
    }

    #[test]
    fn a_started_job_keeps_its_group_when_the_prefix_changes() {
        let target = target(json!({"spec": {"groupPrefix": "new"}}));
        let pending = job(json!({"status": {"groupId": "old.shop.orders"}}));
        assert_eq!(group_id(&pending, &target), "new.shop.orders");
        let started =
            job(json!({"status": {"groupId": "old.shop.orders", "start": {"partitions": 1}}}));
        assert_eq!(group_id(&started, &target), "old.shop.orders");
    }
}
