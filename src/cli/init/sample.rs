//! Reads the sample messages, and encodes them as a job would. It joins no consumer group.

use anyhow::ensure;
use routineload_core::{Fault, JobPlan, Offset, OffsetRange, Watermarks, topic::OwnedRecord};
use routineload_format::{EncodeError, Encoder};
use tokio::runtime::Handle;

use crate::{
    cli::check::{columns::readable_rows, live::encode_fetching_schemas, samples::read_ranges},
    kafka::AdminClient,
    registry::SchemaRegistry,
};

/// The fewest messages that are read from each of several topics.
const MIN_PER_TOPIC: usize = 100;

/// The sample of one topic, in the order of its partitions and offsets.
pub struct Sample {
    pub topic: String,
    pub records: Vec<OwnedRecord>,
}

/// Reads about `count` messages from the job's topics. Fails if they have none with a value.
pub async fn read(plan: &JobPlan, count: usize) -> anyhow::Result<Vec<Sample>> {
    let admin = AdminClient::connect(&plan.source)?;
    let mut names = vec![plan.source.topic.clone()];
    if plan.topics.is_some() {
        names = admin.topic_names().await?;
        names.retain(|name| plan.route(name).is_ok_and(|route| route.is_some()));
        names.sort();
        ensure!(
            !names.is_empty(),
            "no topic matches the pattern, which must match the whole name"
        );
    }
    let count = (count / names.len()).max(count.min(MIN_PER_TOPIC));
    let mut samples = Vec::new();
    for topic in names {
        let admin = admin.for_topic(&topic);
        let partitions: Vec<_> = admin.topic().await?.all_partitions().collect();
        let mut logs = admin.watermarks(&partitions).await?;
        logs.retain(|_, log| log.start < log.end);
        let each = count.div_ceil(2 * logs.len().max(1)) as Offset;
        let both_ends = |(partition, Watermarks { start, end })| {
            // The last offset may be a transaction's marker. The older range is read only as far as is needed.
            let newest = (end - each - 1).max(start);
            [
                OffsetRange {
                    partition,
                    start,
                    end: newest,
                },
                OffsetRange {
                    partition,
                    start: newest,
                    end,
                },
            ]
        };
        let ranges: Vec<_> = logs
            .into_iter()
            .flat_map(both_ends)
            .filter(|range| !range.is_empty())
            .take(count)
            .collect();
        let mut source = plan.source.clone();
        source.topic.clone_from(&topic);
        let most = count + ranges.len();
        let records = read_ranges(&source, ranges, most).await?;
        samples.push(Sample { topic, records });
    }
    let has_value =
        |record: &OwnedRecord| record.value.as_ref().is_some_and(|value| !value.is_empty());
    ensure!(
        samples
            .iter()
            .flat_map(|sample| &sample.records)
            .any(has_value),
        "Kafka holds no message with a value there; run init again once one has been written"
    );
    Ok(samples)
}

/// What an encoder makes of one message: its rows as JSON objects, or why it has none.
pub type Outcome = Result<Vec<String>, EncodeError>;

/// Encodes the messages of the plan's topic. It may wait for the schema registry, and so blocks the thread.
pub fn encode(
    plan: &JobPlan,
    mut encoder: Encoder,
    records: &[OwnedRecord],
) -> Result<Vec<Outcome>, Fault> {
    let registry = SchemaRegistry::new(&plan.rows)?;
    encoder.begin("init");
    let encode = |record| {
        let mut body = Vec::new();
        let outcome = Handle::current().block_on(encode_fetching_schemas(
            plan,
            registry.as_ref(),
            &mut encoder,
            record,
            &mut body,
        ))?;
        Ok(outcome.map(|_| readable_rows(&body, encoder.layout(), None)))
    };
    records.iter().map(encode).collect()
}
