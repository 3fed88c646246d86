//! `check --live`: tries a job against its real topic and table, and commits nothing.

use routineload_core::{
    Fault, JobPlan, Reason,
    checkpoint::overlap::Peer,
    config::{plan::Delivery, rows::Layout},
    topic::OwnedRecord,
    txn::in_doubt::resolve,
    warehouse::{LabelQuery, TableSchema},
};
use routineload_format::{Compressor, EncodeError, Encoder, Observation, Purpose, StreamHistory};

use super::{Reporter, columns, routes, samples, table_change};
use crate::{
    api::manifests::ResolvedJob,
    cli::topic_filter::TopicFilter,
    kafka::{self, AdminClient, DlqProducer},
    registry::SchemaRegistry,
    warehouse::{CredentialsSource, Warehouse, schema_warning},
};

const ROWS_SHOWN_PER_MESSAGE: usize = 5;
/// The most messages that get a dry run of their own, to tell which of them a filter leaves out.
const MAX_FILTER_TRIALS: usize = 20;

/// A sample message, encoded as the rows that it produces.
struct EncodedMessage {
    /// The message's partition and offset, as the output shows them.
    location: String,
    /// The rows as they are sent to the warehouse.
    body: Vec<u8>,
    /// The same rows, each as a JSON object.
    rows: Vec<String>,
}

/// Runs all live checks of one job, with up to `count` sample messages from each topic. `peers` are the other
/// jobs in the files.
pub async fn check(
    job: ResolvedJob,
    topics: &TopicFilter,
    peers: &[Peer],
    count: usize,
    report: &mut Reporter,
) {
    let only_table = topics.table();
    let topics = match topics.choose(&job.plan).await {
        Ok(topics) => topics,
        Err(error) => return report.error(format_args!("{error:#}")),
    };
    for topic in topics {
        let plan = match topic.plan {
            Ok(plan) => plan,
            Err(fault) => {
                report.error(format_args!("topic {}: {fault}", topic.name));
                continue;
            }
        };
        if job.plan.topics.is_some() && plan.message_routing.is_none() {
            let to = &plan.destination;
            report.line(format_args!(
                "topic {} goes to table {}.{}",
                topic.name, to.database, to.table
            ));
        }
        let peers = peers
            .iter()
            .filter_map(|peer| peer.plan.for_topic(&topic.name).ok()?);
        let peers: Vec<_> = peers.map(Peer::of_manifest).collect();
        check_one_topic(
            &ResolvedJob {
                plan,
                ..job.clone()
            },
            &peers,
            only_table,
            count,
            report,
        )
        .await;
    }
}

/// The warehouse is checked even if Kafka fails, so that one run reports what is wrong with both.
async fn check_one_topic(
    resolved: &ResolvedJob,
    peers: &[Peer],
    only_table: Option<&str>,
    count: usize,
    report: &mut Reporter,
) {
    let plan = &resolved.plan;
    let to_read = plan
        .message_routing
        .as_ref()
        .map_or(count, |_| count.max(routes::SAMPLE_SIZE));
    let mut with_skips = resolved.clone();
    let records = match check_topic(&mut with_skips, peers, to_read, report).await {
        Ok(records) if records.is_empty() => {
            report.warning("the topic holds no message to try");
            records
        }
        Ok(records) => records,
        Err(fault) => {
            report.error(fault);
            Vec::new()
        }
    };
    if let Some(topic) = plan.errors.on_bad_row.dead_letter_topic() {
        match DlqProducer::open(plan, topic).await {
            Ok(_) => report.ok(format_args!("topic {topic} is there for dead letters")),
            Err(fault) => report.error(fault),
        }
    }
    try_messages(&with_skips, records, only_table, count, report).await;
}

/// Routes the messages, and tries up to `count` of them on each of their tables.
pub async fn try_messages(
    resolved: &ResolvedJob,
    records: Vec<OwnedRecord>,
    only_table: Option<&str>,
    count: usize,
    report: &mut Reporter,
) {
    let plan = &resolved.plan;
    if plan.message_routing.is_none() {
        return check_table(resolved, &records, report)
            .await
            .unwrap_or_else(|fault| report.error(fault));
    }
    let tables = match routes::sort(plan, records, only_table, report).await {
        Ok(tables) => tables,
        Err(fault) => return report.error(fault),
    };
    for (key, records) in tables {
        let (topic, database) = (&plan.source.topic, &plan.destination.database);
        match (report.is_about_messages, records.len()) {
            (true, 0) => continue,
            (true, _) => report.ok(format_args!("it is routed to table {database}.{key}")),
            (false, count) => report.line(format_args!(
                "topic {topic} goes to table {database}.{key}: {count} of the sampled messages"
            )),
        }
        let job = ResolvedJob {
            plan: plan.for_table(&key),
            ..resolved.clone()
        };
        if let Err(fault) = check_table(&job, &records[..count.min(records.len())], report).await {
            report.error(fault);
        }
    }
}

/// Checks the topic and whether another job loads the same rows, and returns the sample messages. The entries of
/// `errors.skip` that name the topic's id are put with the plan's others.
async fn check_topic(
    resolved: &mut ResolvedJob,
    peers: &[Peer],
    count: usize,
    report: &mut Reporter,
) -> Result<Vec<OwnedRecord>, Fault> {
    let admin = AdminClient::connect(&resolved.plan.source)?;
    let topic = admin.topic().await?;
    let errors = &mut resolved.plan.errors;
    let with_id = topic
        .id
        .as_ref()
        .and_then(|id| errors.skip_by_topic_id.remove(id));
    errors.skip.extend(with_id.unwrap_or_default());
    let plan = &resolved.plan;
    let records = samples::read(&admin, &topic, plan, count, report).await?;
    let allows_duplicates = resolved.job.spec.source.allow_duplicate_rows;
    match kafka::overlaps(&admin, &topic, plan, peers).await {
        Ok(overlaps) => {
            for fault in overlaps {
                match fault.reason {
                    _ if allows_duplicates => report.warning(fault.message),
                    Reason::DuplicateJob => report.error(fault),
                    _ => report.warning(fault),
                }
            }
        }
        Err(fault) => report.warning(format_args!(
            "whether another job loads the same rows is not known: {}",
            fault.message
        )),
    }
    Ok(records)
}

/// Checks the credentials, the table and the job's mapping, and then makes a dry run with the sample messages.
async fn check_table(
    resolved: &ResolvedJob,
    records: &[OwnedRecord],
    report: &mut Reporter,
) -> Result<(), Fault> {
    let plan = &resolved.plan;
    let destination = &plan.destination;
    let warehouse = Warehouse::new(
        &plan.endpoints,
        CredentialsSource::Fixed(resolved.credentials.clone()),
    )?;
    match warehouse.check_table(destination).await {
        Err(fault) if fault.reason == Reason::TableNotFound && plan.rows.create_table.is_some() => {
            report.ok(format_args!(
                "table {}.{} does not exist yet",
                destination.database, destination.table
            ));
            let mut encoder =
                Encoder::for_missing_table(&plan.rows)?.with_purpose(Purpose::Preview);
            return encode(resolved, &warehouse, &mut encoder, records, None, report)
                .await
                .map(drop);
        }
        // What the messages hold is what someone needs to know to write the table.
        Err(fault)
            if matches!(
                fault.reason,
                Reason::TableNotFound | Reason::DatabaseNotFound
            ) =>
        {
            report.error(fault);
            if let Ok(mut encoder) = Encoder::new(&plan.rows, None) {
                encode(resolved, &warehouse, &mut encoder, records, None, report).await?;
            }
            return Ok(());
        }
        checked => checked?,
    }
    report.ok_of_job(format_args!(
        "the login may load {}.{}",
        destination.database, destination.table
    ));
    let engine = plan.rows.dialect;
    match warehouse.version().await {
        _ if report.is_about_messages => {}
        Ok(Some(version)) => report.ok(format_args!("the warehouse is {engine:?} {version}")),
        Ok(None) => report.warning("the warehouse does not show its version to this login"),
        Err(fault) => report.warning(format_args!(
            "the warehouse's version is not known: {}",
            fault.message
        )),
    }
    let table = warehouse.schema(destination).await?;
    if let Some(warning) = schema_warning(&plan.rows, table.as_ref()) {
        report.warning(warning);
    }
    let mut encoder = Encoder::new(&plan.rows, table.as_ref())?.with_purpose(Purpose::Preview);
    let samples = encode(
        resolved,
        &warehouse,
        &mut encoder,
        records,
        table.as_ref(),
        report,
    )
    .await?;
    if encoder.awaits_table() {
        return Ok(());
    }
    if let Some(table) = &table {
        let rows = samples.iter().flat_map(|sample| &sample.rows);
        for warning in columns::warnings(&plan.rows, table, rows) {
            report.warning(warning);
        }
    }
    warehouse.check_options(destination, &plan.rows).await?;
    let layout = encoder.layout();
    match warehouse
        .validate_mapping(destination, &plan.rows, layout)
        .await
    {
        Ok(()) => dry_run(&warehouse, plan, layout, &samples, report).await?,
        Err(fault)
            if fault.reason == Reason::TwoPhaseCommitRefused
                && plan.delivery == Delivery::AtLeastOnce =>
        {
            report.warning("this table cannot prepare a load without committing it, so the rows' types were not tried");
        }
        Err(fault) => return Err(fault),
    }
    if plan.delivery == Delivery::ExactlyOnce && !report.is_about_messages {
        check_in_doubt_recovery(&warehouse, plan, report).await;
    }
    Ok(())
}

/// Encodes each message and prints its rows. Returns the messages that produce at least one row.
async fn encode(
    resolved: &ResolvedJob,
    warehouse: &Warehouse,
    encoder: &mut Encoder,
    records: &[OwnedRecord],
    table: Option<&TableSchema>,
    report: &mut Reporter,
) -> Result<Vec<EncodedMessage>, Fault> {
    let plan = &resolved.plan;
    let registry = SchemaRegistry::new(&plan.rows)?;
    let registry = registry.as_ref();
    encoder.begin(&unused_label());
    if plan.rows.envelope.is_some() {
        let lookback = match table {
            None if encoder.awaits_table() => Encoder::for_missing_table(&plan.rows)?,
            _ => Encoder::new(&plan.rows, table)?,
        };
        encoder.set_sample(&change_events(plan, registry, records, lookback).await?);
    }
    let mut samples = Vec::new();
    let mut last_source = None;
    for record in records {
        let location = format!("partition {} offset {}", record.partition, record.offset);
        if plan
            .errors
            .skip
            .iter()
            .any(|range| range.contains(record.partition, record.offset))
        {
            report.ok(format_args!("{location} is in errors.skip"));
            continue;
        }
        let mut body = Vec::new();
        let outcome = encode_fetching_schemas(plan, registry, encoder, record, &mut body).await?;
        for observation in encoder.observations() {
            if let Observation::Warning(warning) = observation {
                report.warning(warning);
            }
        }
        match outcome {
            Err(EncodeError::BadRow(why)) => samples::report_bad_row(plan, &location, &why, report),
            // A loader also reads earlier events, which may show that no column was renamed. So the halt is not
            // certain.
            Err(EncodeError::Halt(fault))
                if fault.reason == Reason::UnknownField && plan.rows.on_new_field.is_none() =>
            {
                report.warning(format_args!("{location} may halt its partition: {fault}"));
            }
            Err(EncodeError::Halt(fault)) => {
                report.error(format_args!("{location} would halt its partition: {fault}"));
            }
            Err(EncodeError::NeedsTableChange(source)) if last_source.as_ref() == Some(&source) => {
                report.ok(format_args!("{location} needs the same"));
            }
            Err(EncodeError::NeedsTableChange(source)) => {
                report.ok(format_args!("before {location}, the job would run:"));
                for statement in table_change::statements(warehouse, plan, &source, table).await? {
                    report.statement(&statement);
                }
                last_source = Some(source);
            }
            Err(need @ (EncodeError::Needs(_) | EncodeError::NeedsSchema(_))) => {
                report.error(format_args!("{location} could not be tried: {need:?}"));
            }
            Ok(0) if encoder.was_unselected() => {
                report.ok(format_args!("{location} is left out by select"));
            }
            Ok(0) => report.ok(format_args!("{location} gives no row")),
            Ok(count) => {
                let unfiltered = if plan.rows.has_filter() {
                    ", before the job's filter"
                } else {
                    ""
                };
                report.ok(format_args!(
                    "{location} gives {}{unfiltered}:",
                    format_row_count(count.into())
                ));
                let rows = columns::readable_rows(&body, encoder.layout(), table);
                for row in rows.iter().take(ROWS_SHOWN_PER_MESSAGE) {
                    report.detail(row);
                }
                samples.push(EncodedMessage {
                    location,
                    body,
                    rows,
                });
            }
        }
    }
    Ok(samples)
}

/// Collects the change events in the messages, from which the encoder identifies the job's source table as a
/// loader would.
async fn change_events(
    plan: &JobPlan,
    registry: Option<&SchemaRegistry>,
    records: &[OwnedRecord],
    encoder: Encoder,
) -> Result<routineload_format::StreamSample, Fault> {
    let mut encoder = encoder.with_purpose(Purpose::Lookback(StreamHistory::default()));
    let mut sample = routineload_format::StreamSample {
        target: plan.destination.table.clone(),
        ..routineload_format::StreamSample::default()
    };
    for record in records {
        // An encoding error is ignored here, because `encode` reports it.
        let _ =
            encode_fetching_schemas(plan, registry, &mut encoder, record, &mut Vec::new()).await?;
        for observation in encoder.observations() {
            if let Observation::ChangeEvent(event) = observation {
                sample.upcoming.push(event.clone());
            }
        }
    }
    Ok(sample)
}

/// Calls [`Encoder::encode`], and fetches any schema that it needs. The outer error is the schema registry's.
pub async fn encode_fetching_schemas(
    plan: &JobPlan,
    registry: Option<&SchemaRegistry>,
    encoder: &mut Encoder,
    record: &OwnedRecord,
    body: &mut Vec<u8>,
) -> Result<Result<u32, EncodeError>, Fault> {
    loop {
        match (encoder.encode(&record.as_record(), body), registry) {
            (Err(EncodeError::NeedsSchema(id)), Some(registry)) => {
                let topic = &plan.source.topic;
                let record = record.as_record();
                encoder.add_schema(id, registry.fetch(id, topic, &record).await?);
            }
            (outcome, _) => return Ok(outcome),
        }
    }
}

/// Returns a random label that no load has used.
fn unused_label() -> String {
    format!("rl_check_{:016x}", rand::random::<u64>())
}

fn format_row_count(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}

/// Loads the samples in a transaction that is then aborted. If the warehouse rejects rows, each message is tried
/// alone to find out which.
async fn dry_run(
    warehouse: &Warehouse,
    plan: &JobPlan,
    layout: &Layout,
    samples: &[EncodedMessage],
    report: &mut Reporter,
) -> Result<(), Fault> {
    if samples.is_empty() {
        report.ok_of_job("the warehouse takes the job's mapping");
        return Ok(());
    }
    let load = |samples: &[EncodedMessage]| {
        let rows = samples.iter().flat_map(|sample| &sample.body);
        let mut compressor = Compressor::new(&plan.rows);
        let mut body = compressor.push(rows.copied().collect());
        body.extend(compressor.finish());
        warehouse.validate_rows(&plan.destination, &plan.rows, layout, body)
    };
    match load(samples).await {
        Ok(None) => {
            report.warning("the warehouse would filter out every row; the trial load was aborted");
            return Ok(());
        }
        Ok(Some(counts)) => {
            report.ok(format_args!(
                "the warehouse would load {} and filter out {}; the trial load was aborted",
                format_row_count(counts.loaded),
                counts.unselected
            ));
            let is_mixed = counts.unselected > 0 && samples.len() > 1;
            for sample in samples.iter().take(MAX_FILTER_TRIALS).filter(|_| is_mixed) {
                let alone = load(std::slice::from_ref(sample)).await?;
                let filtered = alone.map_or(sample.rows.len() as u64, |counts| counts.unselected);
                if filtered > 0 {
                    report.detail(format_args!(
                        "{}: the filter leaves out {}",
                        sample.location,
                        format_row_count(filtered)
                    ));
                }
            }
            return Ok(());
        }
        Err(fault) if fault.reason == Reason::RowsRejected => {}
        Err(fault) => return Err(fault),
    }
    for sample in samples {
        match load(std::slice::from_ref(sample)).await {
            Ok(_) => {}
            Err(fault) if fault.reason == Reason::RowsRejected => {
                samples::report_bad_row(plan, &sample.location, &fault.message, report);
            }
            Err(fault) => return Err(fault),
        }
    }
    Ok(())
}

/// Checks that a loader could resolve an in-doubt transaction from the table. It asks about an unused label,
/// which looks like a batch whose label has expired and that left no rows.
async fn check_in_doubt_recovery(warehouse: &Warehouse, plan: &JobPlan, report: &Reporter) {
    let query = LabelQuery {
        label: unused_label(),
        column: plan.rows.metadata.batch.clone(),
        last_committed_label: None,
    };
    let resolution = match warehouse.query_label(&plan.destination, &query).await {
        Ok(result) => {
            resolve(&query, plan.rows.upserts_whole_rows(), &result).map_err(String::from)
        }
        Err(fault) => Err(format!("the table cannot be queried: {}", fault.message)),
    };
    match resolution {
        Ok(_) => report.ok("a range in doubt can be settled from the table"),
        Err(why) => report.warning(format_args!(
            "a range in doubt (a crash in mid-commit, then a warehouse that has forgotten the batch) could halt its partition: {why}"
        )),
    }
}
