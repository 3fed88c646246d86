//! Reads a job's dead letters, and works out from the job's markers which of them count.

use std::{collections::BTreeMap, panic::resume_unwind, thread, time::Duration};

use routineload_core::{
    Fault, OffsetRange, Partition, Reason, TopicInfo, Watermarks,
    bad_rows::{
        dlq_index::{DlqIndex, DlqOffset, DlqRecordState},
        dlq_record::{DlqRecord, redrive_group},
    },
    checkpoint::marker::Marker,
    config::plan::Source,
    topic::{CommittedOffset, Record},
};

use super::{AdminClient, Flow, Polled, Reader};

const POLL_WAIT: Duration = Duration::from_millis(100);
/// How long a read may go without progress before it fails.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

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
    /// Reads all of `topic` once, to index it. `job` is the source of the job's plan for one topic. This blocks the thread while it
    /// reads, so only commands may use it.
    pub async fn open(job: &Source, is_one_of_several: bool, topic: &str) -> Result<Self, Fault> {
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

        let mut markers = Vec::new();
        for (&partition, committed) in loaded.iter().chain(&redriven) {
            markers.extend(Marker::read(partition, committed)?);
        }
        let mut index = DlqIndex::new(markers);
        read(&source, &owner, &later_watermarks, |dead_letter, record| {
            index.add(&dead_letter.sequence, (record.partition, record.offset));
        })?;
        Ok(Self {
            source,
            topic,
            watermarks,
            redriven,
            owner,
            index,
        })
    }

    /// Calls `visit` with each of the job's dead letters within [`Self::watermarks`], in order within each
    /// partition. This blocks the thread.
    pub fn for_each(&self, mut visit: impl FnMut(DlqEntry) + Send) -> Result<(), Fault> {
        read(
            &self.source,
            &self.owner,
            &self.watermarks,
            |dead_letter, record| {
                let position = (record.partition, record.offset);
                visit(DlqEntry {
                    state: self.index.state(&dead_letter.sequence, position),
                    written_at: record.extras.timestamp(),
                    record: dead_letter,
                    position,
                });
            },
        )
    }
}

/// Returns the watermarks of every partition. Fails if one has no leader.
async fn all_watermarks(
    admin: &AdminClient,
    topic: &TopicInfo,
) -> Result<BTreeMap<Partition, Watermarks>, Fault> {
    let partitions: Vec<_> = topic.all_partitions().collect();
    let watermarks = admin.watermarks(&partitions).await?;
    if watermarks.len() == partitions.len() {
        Ok(watermarks)
    } else {
        Err(Fault::new(Reason::KafkaBusy, "a partition has no leader"))
    }
}

/// Runs [`scan`] on another thread and waits for it, because a reader cannot be polled from asynchronous code.
fn read(
    source: &Source,
    owner: &Owner,
    watermarks: &BTreeMap<Partition, Watermarks>,
    visit: impl FnMut(DlqRecord, &Record<'_>) + Send,
) -> Result<(), Fault> {
    let ended = thread::scope(|scope| {
        scope
            .spawn(|| scan(source, owner, watermarks, visit))
            .join()
    });
    ended.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Calls `visit` with each of the owner's dead letters within `watermarks`. Fails if any cannot be read,
/// because missing one could make an earlier copy count instead.
fn scan(
    source: &Source,
    owner: &Owner,
    watermarks: &BTreeMap<Partition, Watermarks>,
    mut visit: impl FnMut(DlqRecord, &Record<'_>),
) -> Result<(), Fault> {
    let range = |(&partition, &Watermarks { start, end })| OffsetRange {
        partition,
        start,
        end,
    };
    let mut reader = Reader::connect(source)?;
    let mut scan = reader.scan(&watermarks.iter().map(range).collect::<Vec<_>>());
    let mut idle = Duration::ZERO;
    let mut unreadable = None;
    loop {
        let polled = scan.poll(POLL_WAIT, |record| match DlqRecord::read(record) {
            Ok(dead_letter) => {
                if let Some(dead_letter) = dead_letter
                    && dead_letter.group == owner.group
                    && owner
                        .topic
                        .as_ref()
                        .is_none_or(|topic| *topic == dead_letter.topic)
                {
                    visit(dead_letter, record);
                }
                Flow::Take
            }
            Err(fault) => {
                unreadable = Some(fault);
                Flow::StopAll
            }
        });
        match polled {
            Polled::Done => break,
            Polled::More => idle = Duration::ZERO,
            Polled::Idle if idle > IDLE_TIMEOUT => scan.time_out(),
            Polled::Idle => idle += POLL_WAIT,
        }
    }
    let scan_fault = scan.faults().next().map(|(_, fault)| fault);
    unreadable.or(scan_fault).map_or(Ok(()), Err)
}
