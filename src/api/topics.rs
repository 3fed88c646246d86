//! Converts a job's topics, and sorts the entries of its spec that name partitions by their topic.

use std::collections::BTreeMap;

use routineload_core::{
    ByTopic, Fault, JobPlan, Offset, OffsetRange, Partition,
    config::routing::{Resume, Subscription, TopicOffsets, Topics},
};

use super::{invalid, job::RoutineLoadJobSpec, position::parse_partition, rules_check::check_rows};

/// Completes a plan with the job's topics, its routes, and the offsets that its spec gives.
pub(super) fn add_to(plan: &mut JobPlan, spec: &RoutineLoadJobSpec) -> Result<(), Fault> {
    if spec.target.table.is_some() == spec.routing.is_some() {
        return Err(invalid(
            "spec.target.table",
            "set either it or spec.routing",
        ));
    }
    let replayed = spec.replay.iter().flat_map(|replay| &replay.tables);
    let replayed_tables: Vec<_> = replayed.map(|name| name.0.clone()).collect();
    if !replayed_tables.is_empty() && spec.routing.is_none() {
        return Err(invalid(
            "spec.replay.tables",
            "is for a job with spec.routing",
        ));
    }
    let plan_routes =
        |routing: &super::routing::Routing| routing.plan(&spec.rows, &plan.rows, check_rows);
    let routing = spec.routing.as_ref().map(plan_routes).transpose()?;
    if routing.is_some() {
        plan.rows.share_key();
    }
    if let Some(routing) = routing.as_ref().filter(|routing| routing.by.is_some()) {
        plan.rows.routed_by.clone_from(&routing.by);
        if let Some(table) = replayed_tables
            .iter()
            .find(|table| routing.keys_of(table).is_empty())
        {
            return Err(invalid(
                "spec.replay.tables",
                format_args!("no route gives table {table}"),
            ));
        }
    }
    plan.topics = Some(Box::new(Topics {
        subscription: subscription(spec)?,
        routing,
        offsets: ByTopic::new(),
        replayed_tables,
    }));
    let offsets = offsets(plan, spec)?;
    if let Some(topics) = &mut plan.topics {
        topics.offsets = offsets;
    }
    if let Some(topic) = spec.only_topic()
        && let Some(only) = plan.for_topic(topic)?
    {
        *plan = only;
    }
    // A topic that is created again starts as any late topic does, which would be at these offsets.
    if plan.topics.is_some()
        && plan.errors.restart_on_new_topic
        && !spec.source.start_offsets.is_empty()
    {
        return Err(invalid(
            "spec.source.startOffsets",
            "with several topics, it cannot go with errors.onTopicRecreated: Restart. Start without that, and remove the offsets once the topics have started",
        ));
    }
    Ok(())
}

fn subscription(spec: &RoutineLoadJobSpec) -> Result<Subscription, Fault> {
    let source = &spec.source;
    match (&source.topic, &source.topics, &source.topic_pattern) {
        (Some(topic), None, None) => Ok(Subscription::List(vec![topic.clone()])),
        (None, Some(topics), None) => Ok(Subscription::List(
            topics.iter().map(|topic| topic.0.clone()).collect(),
        )),
        (None, None, Some(pattern)) => pattern
            .parse()
            .map(Subscription::Pattern)
            .map_err(|why| invalid("spec.source.topicPattern", why)),
        _ => Err(invalid(
            "spec.source",
            "needs exactly one of topic, topics and topicPattern",
        )),
    }
}

/// The entries of a spec, as they are sorted by topic.
struct Entries<'a> {
    plan: &'a JobPlan,
    /// The topic of an entry that names none.
    default_topic: Option<&'a str>,
    by_topic: ByTopic<TopicOffsets>,
}

impl Entries<'_> {
    /// The offsets of the topic that an entry of `field` names.
    fn of(&mut self, field: &str, topic: Option<&str>) -> Result<&mut TopicOffsets, Fault> {
        let how = "the job has several topics, so each entry must name its own";
        let topic = topic
            .or(self.default_topic)
            .ok_or_else(|| invalid(field, how))?;
        let mut subscriptions = self.plan.topics.iter().map(|topics| &topics.subscription);
        if !subscriptions.any(|subscription| subscription.includes(topic, None)) {
            return Err(invalid(
                field,
                format_args!("the job does not read topic {topic}"),
            ));
        }
        Ok(self.by_topic.entry(topic.into()).or_default())
    }

    fn add_map(
        &mut self,
        field: &str,
        given: &BTreeMap<String, Offset>,
        map: fn(&mut TopicOffsets) -> &mut BTreeMap<Partition, Offset>,
    ) -> Result<(), Fault> {
        for (key, &offset) in given {
            let (topic, partition) = parse_partition(field, key)?;
            if map(self.of(field, topic)?)
                .insert(partition, offset)
                .is_some()
            {
                return Err(invalid(
                    field,
                    format_args!("names partition {partition} twice"),
                ));
            }
        }
        Ok(())
    }
}

fn offsets(plan: &JobPlan, spec: &RoutineLoadJobSpec) -> Result<ByTopic<TopicOffsets>, Fault> {
    let source = &spec.source;
    let mut entries = Entries {
        plan,
        default_topic: source.topic.as_deref(),
        by_topic: ByTopic::new(),
    };
    entries.add_map("spec.source.startOffsets", &source.start_offsets, |o| {
        &mut o.start
    })?;
    entries.add_map("spec.source.endOffsets", &source.end_offsets, |o| {
        &mut o.end
    })?;
    if let Some(replay) = &spec.replay {
        entries.add_map("spec.replay.offsets", &replay.offsets, |o| &mut o.replay)?;
    }
    for range in &spec.errors.skip {
        let offsets = entries.of("spec.errors.skip", range.topic.as_deref())?;
        let list = match &range.topic_id {
            Some(id) => offsets.skip_by_topic_id.entry(id.clone()).or_default(),
            None => &mut offsets.skip,
        };
        // The spec's `to` is inclusive.
        list.push(OffsetRange {
            partition: range.partition.into(),
            start: range.from,
            end: range.to.unwrap_or(range.from).saturating_add(1),
        });
    }
    for entry in spec.recovery.iter().flat_map(|recovery| &recovery.offsets) {
        let field = "spec.recovery.offsets";
        let resumes = &mut entries.of(field, entry.topic.as_deref())?.resume;
        let (partition, halted_at) = (entry.partition.into(), entry.halted_at);
        if resumes
            .iter()
            .any(|old| (old.partition, old.halted_at) == (partition, halted_at))
        {
            let why =
                format_args!("has two entries for partition {partition} at offset {halted_at}");
            return Err(invalid(field, why));
        }
        resumes.push(Resume {
            partition,
            halted_at,
            resume_at: entry.resume_at,
            halt_id: entry.halt_id.clone(),
        });
    }
    Ok(entries.by_topic)
}
