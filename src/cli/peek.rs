//! `routineload peek`: shows one message, and tries it as `check --live` tries its samples.

use std::{fmt::Write as _, io::Write};

use anyhow::{Context, bail, ensure};
use clap::builder::TypedValueParser;
use jiff::Timestamp;
use routineload_core::{
    JobPlan, Offset, OffsetRange, Partition, TopicInfo, checkpoint::marker::Marker,
    schedule::diagnosis::humanize::list, topic::OwnedRecord,
};

use super::{
    check::{Reporter, live, samples},
    job_ref::JobRef,
    topic_filter::TopicFilter,
};
use crate::{api::manifests::ResolvedJob, kafka::AdminClient};

/// The most bytes that are shown of a key, a header or a value.
const MAX_SHOWN_BYTES: usize = 4096;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobRef,
    #[command(flatten)]
    topics: TopicFilter,
    /// The message's partition
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..).map(Partition::from))]
    partition: Partition,
    /// The message's offset; by default the next that the job has to load, which is where a halt is
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(Offset).range(0..))]
    offset: Option<Offset>,
    /// Write only the message's value, whole and as it is
    #[arg(long)]
    raw: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let job = args.job.resolve().await?;
    let mut topics = args.topics.choose(&job.plan).await?;
    ensure!(
        topics.len() == 1,
        "job {} has several topics; choose one with --topic: {}",
        job.plan.id,
        list(topics.iter().map(|topic| topic.name.clone()))
    );
    let mut plan = topics.remove(0).plan?;
    // Someone who looks at a skipped message wants to know what is wrong with it.
    plan.errors.skip.clear();
    let record = read(&plan, &args).await?;
    if args.raw {
        let value = record.value.context("the message has no value")?;
        return Ok(std::io::stdout().write_all(&value)?);
    }
    // A closed pipe must not end the command while its dry run is open.
    let _ = writeln!(
        std::io::stdout(),
        "{}",
        describe(&plan.source.topic, &record)
    );
    let job = ResolvedJob { plan, ..job };
    live::try_messages(&job, vec![record], None, 1, &mut Reporter::about_messages()).await;
    Ok(())
}

async fn read(plan: &JobPlan, args: &Args) -> anyhow::Result<OwnedRecord> {
    let (partition, name) = (args.partition, &plan.source.topic);
    let admin = AdminClient::connect(&plan.source)?;
    let topic = admin.topic().await?;
    ensure!(
        partition.number < topic.partitions,
        "topic {name} has no partition {partition}, only 0 to {}",
        topic.partitions - 1
    );
    let log = admin.watermarks(&[partition]).await?.remove(&partition);
    let log =
        log.with_context(|| format!("partition {partition} of topic {name} has no leader"))?;
    let start = match args.offset {
        Some(offset) => offset,
        None => position(&admin, &topic, plan, args).await?,
    };
    if start >= log.end {
        let held_back = admin.held_back(&[partition]).await.unwrap_or_default();
        if let Some(range) = held_back
            .iter()
            .find(|range| range.contains(partition, start))
        {
            bail!(
                "a producer's open transaction holds back {range}; no job can read there until it ends"
            );
        }
    }
    let held = OffsetRange {
        partition,
        start: log.start,
        end: log.end,
    };
    ensure!(
        !held.is_empty(),
        "partition {partition} of topic {name} holds no message"
    );
    if !held.contains(partition, start) {
        let why = match (start < log.start, args.offset) {
            (true, _) => format!("Kafka has deleted offset {start}"),
            (false, Some(_)) => format!("there is no offset {start} yet"),
            (false, None) => "the job has loaded the whole partition, so give --offset".into(),
        };
        bail!("{why}; topic {name} holds {held}");
    }
    let mut found =
        samples::read_ranges(&plan.source, vec![OffsetRange { start, ..held }], 1).await?;
    match found.pop() {
        Some(record) if args.offset.is_none_or(|offset| offset == record.offset) => Ok(record),
        next => bail!(
            "partition {partition} offset {start} holds no message: it is a transaction's marker, or was aborted or compacted away{}",
            next.map(|next| format!("; the next message is at offset {}", next.offset))
                .unwrap_or_default()
        ),
    }
}

/// The next offset that the job has to load. In a mixed topic it is that of `--table`, or of the table furthest behind.
async fn position(
    admin: &AdminClient,
    topic: &TopicInfo,
    plan: &JobPlan,
    args: &Args,
) -> anyhow::Result<Offset> {
    let committed = admin
        .committed_offsets(topic.partitions)
        .await?
        .remove(&args.partition);
    let committed = committed.with_context(|| {
        format!(
            "consumer group {} has no offset for partition {}; give --offset",
            plan.source.group_id, args.partition
        )
    })?;
    let tables = Marker::read(args.partition, &committed)?.and_then(|marker| marker.tables);
    let of_table = || {
        let keys = plan.message_routing.as_ref()?.keys_of(args.topics.table()?);
        let progress = &tables.as_ref()?.progress;
        keys.iter().map(|key| progress.offset_of(key)).min()
    };
    Ok(of_table().unwrap_or(committed.offset))
}

fn describe(topic: &str, record: &OwnedRecord) -> String {
    let mut lines = vec![(
        "Message",
        format!(
            "topic {topic} partition {} offset {}",
            record.partition, record.offset
        ),
    )];
    let time = record
        .timestamp
        .and_then(|millis| Timestamp::from_millisecond(millis).ok());
    lines.extend(time.map(|time| ("Time", time.to_string())));
    lines.push(("Key", shown(record.key.as_deref())));
    for (name, value) in &record.headers {
        lines.push((
            "Header",
            format!("{}: {}", shown(Some(name)), shown(value.as_deref())),
        ));
    }
    lines.push(("Value", shown(record.value.as_deref())));
    lines.iter().fold(String::new(), |mut text, (label, line)| {
        let _ = writeln!(text, "{label:11}{line}");
        text
    })
}

/// Bytes as one line that is safe for a terminal. What is not printable text is escaped.
fn shown(bytes: Option<&[u8]>) -> String {
    let Some(bytes) = bytes.filter(|bytes| !bytes.is_empty()) else {
        return if bytes.is_some() { "(empty)" } else { "(null)" }.into();
    };
    let mut text = String::new();
    for chunk in bytes[..bytes.len().min(MAX_SHOWN_BYTES)].utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\'' | '\\' => text.push(character),
                _ if character.is_ascii() => {
                    text.extend((character as u8).escape_ascii().map(char::from));
                }
                _ => text.extend(character.escape_debug()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    if bytes.len() > MAX_SHOWN_BYTES {
        let _ = write!(
            text,
            "… ({} bytes in all; --raw writes a whole value)",
            bytes.len()
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_shown_as_it_is_and_all_that_a_terminal_would_act_on_is_escaped() {
        let show = |bytes: &[u8]| shown(Some(bytes));
        assert_eq!(show(r#"{"a":"é\n日本"}"#.as_bytes()), r#"{"a":"é\n日本"}"#);
        assert_eq!(show(b"\0\x1b[2J\n\xff"), r"\x00\x1b[2J\n\xff");
        assert_eq!(show("\u{feff}\u{9b}".as_bytes()), r"\u{feff}\u{9b}");
        assert_eq!(
            (show(b""), shown(None)),
            ("(empty)".into(), "(null)".into())
        );
        assert!(
            show(&[b'a'; 5000]).ends_with("a… (5000 bytes in all; --raw writes a whole value)")
        );
    }
}
