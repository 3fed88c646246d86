//! A model of the job's user, who writes the spec, asks for a replay, and answers halts.

use std::collections::BTreeMap;

use routineload_core::{
    Fault, JobPlan, Offset, OffsetRange, Partition, Reason,
    config::plan::{self, Delivery, Destination, End, OnBadRow, Replay, TxnOutcome},
    wire::report::PartitionReport,
};

use super::{
    rng::Rng,
    setup::{JobKind, Setup, Table},
    topic::Log,
    world::{LoaderId, World},
};

/// The job's first spec. A backfill's range lies within `logs`.
pub fn first_spec(setup: &Setup, logs: &[Log], rng: &mut Rng) -> JobPlan {
    let mut spec = plan::example();
    // Short names keep the markers short, and the run fast.
    spec.destination = Destination {
        target: String::new(),
        database: String::new(),
        table: String::new(),
    };
    spec.rows.metadata.batch = (setup.table == Table::Labelled).then(|| "b".into());
    if setup.table == Table::OnePhase {
        spec.delivery = Delivery::AtLeastOnce;
    }
    spec.errors.on_bad_row = setup.on_bad_row.clone();
    spec.errors.skip_lost_messages = setup.skip_lost_messages;
    if setup.kind == JobKind::Backfill {
        let mut offsets = BTreeMap::new();
        for (partition, log) in (0..).map(Partition::from).zip(logs) {
            let end = rng.between(0, log.end() as u64);
            let start = rng.between(0, end.min(3));
            spec.source.start_offsets.insert(partition, start as Offset);
            offsets.insert(partition, end as Offset);
        }
        spec.source.end = Some(End { at: None, offsets });
    }
    spec
}

impl World {
    /// Adds a replay to the spec, which moves most partitions back or ahead, and stops every loader for it.
    pub fn request_replay(&mut self) {
        let mut offsets = BTreeMap::new();
        for (partition, log) in (0..).map(Partition::from).zip(&self.logs) {
            if !self.rng.one_in(4) {
                let target = self.rng.between(log.start as u64, log.end() as u64);
                offsets.insert(partition, target as Offset);
            }
        }
        self.note(|| format!("  the user asks for a replay to {offsets:?}"));
        self.spec.source.replay = Some(Replay {
            tables: self.draw_replayed_tables(),
            token: "r".into(),
            from: None,
            offsets,
        });
        self.on_spec_edited();
        self.is_replay_due = true;
        self.odds.replay = 0;
        self.replace_all();
    }

    /// Edits the spec for each halt that a loader reports, and replaces that loader. Panics on a halt that has no cause.
    ///
    /// With one table, a halt at a bad row under `onBadRow: Halt` is never answered: the partition must stay there.
    pub fn answer_halts(&mut self, id: LoaderId) {
        for report in self.loader(id).reports() {
            let Some(halt) = &report.halt else {
                continue;
            };
            match halt.reason {
                Reason::RangeInDoubt => self.answer_in_doubt(id, halt),
                Reason::TooManyBadRows => self.answer_too_many_bad_rows(id, &report),
                Reason::MessagesLost => self.answer_messages_lost(id, report.partition, halt),
                Reason::BadRow
                    if self.mixed.is_some() && self.setup.on_bad_row == OnBadRow::Halt =>
                {
                    self.skip_bad_row(&report);
                    self.replace(id);
                }
                Reason::TableNotFound if self.mixed.is_some() => {}
                Reason::BadRow if self.setup.on_bad_row == OnBadRow::Halt => {}
                _ => panic!("needless halt: {halt}"),
            }
        }
        self.on_spec_edited();
    }

    /// Takes the label from the halt's message, looks in the table, and adds an entry to `recovery.batches`.
    fn answer_in_doubt(&mut self, id: LoaderId, halt: &Fault) {
        // The job must get past this halt by itself, once the table can be queried again.
        if halt.message.contains("the table could not be asked") {
            return;
        }
        let is_unpublished = halt.message.contains("have not become visible");
        let is_needed = is_unpublished || self.setup.table == Table::Unlabelled;
        assert!(is_needed, "needless halt: {halt}");
        let label = suggested(halt, "label");
        let outcome = if self.warehouse.has_rows_of(label) {
            TxnOutcome::Committed
        } else {
            TxnOutcome::Aborted
        };
        let earlier = self.spec.recovery.batches.insert(label.into(), outcome);
        self.replace(id);
        // Otherwise a loader with the old spec could inherit this batch, and would take a minute to halt on it too.
        if earlier.is_none() && is_unpublished {
            self.replace_all();
        }
    }

    /// Either names the row in `errors.skip` or raises `errors.maxBadRows`.
    fn answer_too_many_bad_rows(&mut self, id: LoaderId, report: &PartitionReport) {
        if self.loader(id).is_stopping() {
            return;
        }
        if self.rng.one_in(2) {
            self.skip_bad_row(report);
            self.count("error budget halts answered with errors.skip");
        } else if let OnBadRow::Skip(budget) | OnBadRow::DeadLetter { budget, .. } =
            &mut self.spec.errors.on_bad_row
        {
            budget.rows = (budget.rows * 2).min(1_000);
            self.count("error budget halts answered with a higher limit");
        }
        self.replace(id);
    }

    fn skip_bad_row(&mut self, report: &PartitionReport) {
        let start = report.loaded_to.expect("the partition halted at a row");
        self.spec.errors.skip.push(OffsetRange {
            partition: report.partition,
            start,
            end: start + 1,
        });
    }

    /// Copies the entry that the halt's message suggests into `errors.skip`.
    fn answer_messages_lost(&mut self, id: LoaderId, partition: Partition, halt: &Fault) {
        assert!(!self.setup.skip_lost_messages, "needless halt: {halt}");
        let offset = |field| suggested(halt, field).parse::<Offset>().unwrap();
        let lost = OffsetRange {
            partition,
            start: offset("from"),
            end: offset(if halt.message.contains(", to: ") {
                "to"
            } else {
                "from"
            }) + 1,
        };
        if !self.spec.errors.skip.contains(&lost) {
            self.spec.errors.skip.push(lost);
            self.count("lost message halts answered with errors.skip");
        }
        self.replace(id);
    }
}

/// The value of `field` in the first edit that a halt's message suggests.
fn suggested<'a>(halt: &'a Fault, field: &str) -> &'a str {
    let (_, edit) = halt.message.split_once("[{").unwrap();
    let (_, value) = edit.split_once(&format!("{field}: ")).unwrap();
    value.split([',', '}']).next().unwrap()
}
