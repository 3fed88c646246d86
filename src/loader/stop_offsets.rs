//! The offsets at which `--until-caught-up` stops.

use std::collections::BTreeMap;

use routineload_core::{
    ByTopic, Fault, Handling, JobPlan, Offset, Partition, Reason,
    bad_rows::redrive::Selection,
    checkpoint::{backfill::BackfillProgress, marker::Marker, start::Started},
    config::plan::Source,
    topic::{CommittedOffset, is_other_topic},
    wire::report::PartitionReport,
};

use crate::kafka::AdminClient;

/// Each partition's stop offset, in the topic with this id.
#[derive(Clone, Debug)]
pub struct StopOffsets {
    pub topic_id: Option<String>,
    ends: BTreeMap<Partition, Offset>,
}

impl StopOffsets {
    /// The topic's present ends, or a backfill's own.
    pub async fn at_present_ends(
        kafka: &AdminClient,
        source: &Source,
        started: &Started,
    ) -> Result<Self, Fault> {
        let topic = kafka.topic().await?;
        let partitions: Vec<_> = topic.all_partitions().collect();
        let mut ends = kafka.end_offsets(&partitions).await?;
        if ends.len() < partitions.len() {
            return Err(Fault::new(Reason::KafkaBusy, "a partition has no leader"));
        }
        if source.end.is_some() {
            let stored = kafka.committed_offsets(topic.partitions).await?;
            let account = BackfillProgress::of(&stored, started.partitions);
            let lost = "the backfill has started, but the consumer group no longer holds its end";
            ends = account
                .ok_or_else(|| Fault::new(Reason::OffsetsMissing, lost))?
                .ends;
        }
        Ok(Self {
            topic_id: topic.id,
            ends,
        })
    }

    pub fn of_redrive(selection: &Selection, started: &Started) -> Result<Self, Fault> {
        if is_other_topic(selection.topic_id.as_deref(), started.topic_id.as_deref()) {
            let message = "the dead-letter topic was recreated while it was being read";
            return Err(Fault::new(Reason::DeadLettersRefused, message));
        }
        Ok(Self {
            topic_id: started.topic_id.clone(),
            ends: selection.ends.clone(),
        })
    }

    /// The partition's stop offset. It is 0 for a partition that was added since.
    pub fn end(&self, partition: Partition) -> Offset {
        self.ends.get(&partition).copied().unwrap_or(0)
    }

    /// How many offsets lie between these partitions' positions and their stop offsets.
    pub fn left(topics: &ByTopic<Self>, plan: &JobPlan, partitions: &[PartitionReport]) -> u64 {
        let by_key: BTreeMap<_, _> = topics
            .iter()
            .map(|(name, stop)| (plan.topic_key(name), stop))
            .collect();
        let left = |report: &PartitionReport| {
            let end = by_key
                .get(&report.partition.topic)?
                .end(report.partition.number.into());
            u64::try_from(end - report.loaded_to?).ok()
        };
        partitions.iter().filter_map(left).sum()
    }

    /// Whether every partition of these topics has reached its stop offset. It reads the committed offsets,
    /// since other loaders may own some of the partitions.
    pub async fn are_reached(topics: ByTopic<Self>, kafka: &AdminClient) -> Result<bool, Fault> {
        let counts = topics
            .iter()
            .map(|(name, stop)| (name.clone(), stop.ends.len() as i32));
        let partitions = topics
            .iter()
            .map(|(name, stop)| (name.clone(), stop.ends.keys().copied().collect()));
        let (counts, partitions) = (counts.collect(), partitions.collect());
        let mut stored = kafka.committed_in(counts).await?;
        let mut present_ends = kafka.end_offsets_of(partitions).await?;
        for (name, stop) in &topics {
            let stored = stored.remove(name).transpose()?.unwrap_or_default();
            let present_ends = present_ends.remove(name).transpose()?.unwrap_or_default();
            let is_done =
                |p: &Partition| stop.is_done_at(*p, stored.get(p), present_ends.get(p).copied());
            if !stop.ends.keys().all(is_done) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether one partition is done. An offset that was reset, or lies beyond the log, proves nothing: its owner is about to halt.
    fn is_done_at(
        &self,
        partition: Partition,
        stored: Option<&CommittedOffset>,
        present_end: Option<Offset>,
    ) -> bool {
        let Some(stored) = stored else {
            return self.end(partition) == 0;
        };
        let marker = Marker::read(partition, stored).ok().flatten();
        marker.is_some_and(|marker| marker.truncated_to.or(marker.move_to).is_none())
            && present_end.is_some_and(|end| (self.end(partition)..=end).contains(&stored.offset))
    }

    /// Whether a partition has reached its stop offset, or cannot get any further.
    pub fn has_stopped(&self, report: &PartitionReport) -> bool {
        let is_stuck = |halt: &Fault| matches!(halt.handling(), Handling::Halt | Handling::Stall);
        let end = self.end(report.partition.number.into());
        report.halt.as_ref().is_some_and(is_stuck) || report.loaded_to >= Some(end)
    }
}
