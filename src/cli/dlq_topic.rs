//! Reads a job's dead letters, and works out from the job's markers which of them count.

use std::collections::BTreeMap;

use routineload_core::{
    Fault, JobPlan, OffsetRange, Partition, TopicInfo, Watermarks,
    bad_rows::{
        dlq_index::{DlqIndex, DlqOffset, DlqRecordState},
        dlq_record::{DlqRecord, redrive_group},
        replayed::ReplayFilter,
    },
    checkpoint::marker::Marker,
    config::plan::Source,
    topic::{CommittedOffset, Record},
};

use crate::{
    kafka::{AdminClient, Flow, Reader, all_watermarks, blocking},
    message_router::MessageRouter,
};

/// A view of a job's dead-letter topic at the time when it was opened.
pub struct DlqTopic {
    /// The source that reads the dead-letter topic, with the job's redrive group.
    pub source: Source,
    pub topic: TopicInfo,
    pub watermarks: BTreeMap<Partition, Watermarks>,
    /// The redrive group's committed offsets, which show how far `redrive` has got.
    pub redriven: BTreeMap<Partition, CommittedOffset>,
    owner: Owner,
    index: DlqIndex,
    replays: ReplayFilter,
    job: JobPlan,
}

/// What identifies a job's dead letters among those in the topic.
struct Owner {
    /// The job's own consumer group.
    group: String,
    /// The source topic, if the job has several. Each is redriven by itself.
    topic: Option<String>,
}

/// A dead letter as it was read from the topic.
pub struct DlqEntry {
    pub record: DlqRecord,
    pub position: DlqOffset,
    /// When the dead letter was written, in milliseconds since the Unix epoch.
    pub written_at: Option<i64>,
    pub state: DlqRecordState,
}

impl DlqTopic {
    /// Reads all of `topic` once, to index it. `plan` is the job's plan for one topic.
    pub async fn open(plan: &JobPlan, is_one_of_several: bool, topic: &str) -> Result<Self, Fault> {
        let job = &plan.source;
        let owner = Owner {
            group: job.group_id.clone(),
            topic: is_one_of_several.then(|| job.topic.clone()),
        };
        let source = Source {
            topic: topic.to_owned(),
            group_id: redrive_group(&owner.group, owner.topic.as_deref()),
            start_offsets: BTreeMap::new(),
            start_from_group: None,
            end: None,
            replay: None,
            ..job.clone()
        };
        let dlq_admin = AdminClient::connect(&source)?;
        let job_admin = AdminClient::connect(job)?;
        let topic = dlq_admin.topic().await?;
        // `DlqIndex` requires this order: the end offsets, then the markers, then all that the topic holds
        // after that.
        let watermarks = all_watermarks(&dlq_admin, &topic).await?;
        let loaded = job_admin
            .committed_offsets(job_admin.topic().await?.partitions)
            .await?;
        let redriven = dlq_admin.committed_offsets(topic.partitions).await?;
        let later_watermarks = all_watermarks(&dlq_admin, &topic).await?;

        let (of_job, of_redrive) = (markers(&loaded)?, markers(&redriven)?);
        let replays = ReplayFilter::new(
            of_job
                .iter()
                .map(|(p, marker)| (*p, loaded[p].offset, marker)),
        );
        let mut dlq = Self {
            source,
            topic,
            watermarks,
            redriven,
            owner,
            index: DlqIndex::new(of_job.into_values().chain(of_redrive.into_values())),
            replays,
            job: plan.clone(),
        };
        blocking(move || {
            read(
                &dlq.source,
                &dlq.owner,
                &later_watermarks,
                |dead_letter, record| {
                    dlq.index
                        .add(&dead_letter.sequence, (record.partition, record.offset));
                    Ok(())
                },
            )?;
            Ok(dlq)
        })
        .await
    }

    /// Calls `visit` with each of the job's dead letters within [`Self::watermarks`], in order within each
    /// partition. Call it on a blocking thread.
    pub fn for_each(&self, mut visit: impl FnMut(DlqEntry)) -> Result<(), Fault> {
        let mut replays = self.replays.clone();
        let router = replays
            .needs_tables()
            .then(|| MessageRouter::connect(&self.job));
        let mut router = router.transpose()?;
        read(
            &self.source,
            &self.owner,
            &self.watermarks,
            |dead_letter, record| {
                let position = (record.partition, record.offset);
                let message = dead_letter.message.as_record();
                let table = router
                    .as_mut()
                    .map(|router| router.table_of(&dead_letter.topic, &message));
                let state = self.index.state(&dead_letter.sequence, position);
                visit(DlqEntry {
                    state: replays.apply(&dead_letter, table.transpose()?.flatten(), state),
                    written_at: record.extras.timestamp(),
                    record: dead_letter,
                    position,
                });
                Ok(())
            },
        )
    }
}

fn markers(
    committed: &BTreeMap<Partition, CommittedOffset>,
) -> Result<BTreeMap<Partition, Marker>, Fault> {
    let read = |(&partition, at)| {
        Some(
            Marker::read(partition, at)
                .transpose()?
                .map(|marker| (partition, marker)),
        )
    };
    committed.iter().filter_map(read).collect()
}

/// Calls `visit` with each of the owner's dead letters within `watermarks`. Fails if any cannot be read,
/// because missing one could make an earlier copy count instead.
fn read(
    source: &Source,
    owner: &Owner,
    watermarks: &BTreeMap<Partition, Watermarks>,
    mut visit: impl FnMut(DlqRecord, &Record<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let range = |(&partition, &Watermarks { start, end })| OffsetRange {
        partition,
        start,
        end,
    };
    let ranges: Vec<_> = watermarks.iter().map(range).collect();
    Reader::connect(source)?.read_all(&ranges, |record| {
        if let Some(dead_letter) = DlqRecord::read(record)?
            && dead_letter.group == owner.group
            && (owner.topic.as_ref()).is_none_or(|topic| *topic == dead_letter.topic)
        {
            visit(dead_letter, record)?;
        }
        Ok(Flow::Take)
    })
}
