//! What a seed decides before its run starts: the job, and how often each kind of fault happens.

use std::time::Duration;

use routineload_core::{
    config::plan::{ErrorBudget, OnBadRow, WHOLE},
    txn::MAX_MARKER_BYTES,
};

use super::rng::Rng;

/// The [`Odds::crash`] at which loaders crash most often.
const MOST_CRASHES: u64 = 15;
/// The odds at which requests fail most often.
const MOST_FAILURES: u64 = 3;
/// Seeds with this bit run against the model of StarRocks, and the others against Doris.
pub const FIRST_STARROCKS_SEED: u64 = 1 << 32;
/// In the runs of seeds with this bit, the topic's messages are routed to several tables.
pub const FIRST_ROUTED_SEED: u64 = 1 << 33;

/// The kind of destination table, which decides how an in-doubt transaction is resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    /// A duplicate-key table whose rows carry their batch's label.
    Labelled,
    /// A duplicate-key table without labels, so the user must resolve an in-doubt transaction.
    Unlabelled,
    /// A unique-key table that takes whole rows. A range may load again, if all later rows then follow in order.
    Upserted,
    /// Any table under `delivery: AtLeastOnce`.
    OnePhase,
}

/// Which offsets a job loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    /// The job follows the topic.
    Continuous,
    /// The job follows the topic, and its user may add one replay to the spec before the faults stop.
    Replayed,
    /// The job has start and end offsets.
    Backfill,
}

/// How the warehouse reacts to a load that holds a bad row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// It rejects the load, and dry runs find the row.
    Bisectable,
    /// It rejects the load and takes no dry runs, so the coordinator must halve the batch.
    Opaque,
    /// It accepts the load, but splits the row in two. Only its row count shows that, and dry runs find nothing.
    Miscounted,
}

/// How often each fault happens: once in this many chances, or never for 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Odds {
    // For each event that a loader handles
    pub crash: u64,
    pub freeze: u64,
    pub blocked_thread: u64,
    pub rolling_update: u64,
    pub rebalance: u64,
    pub change_lanes: u64,
    pub replay: u64,
    pub route_edit: u64,
    // For each request
    pub kafka_failure: u64,
    pub dlq_failure: u64,
    pub warehouse_failure: u64,
    pub delay: u64,
    pub eviction: u64,
    pub failover: u64,
    // For each message
    pub bad_row: u64,
    pub retention: u64,
}

/// How a run's topic mixes several tables.
#[derive(Clone, Copy, Debug)]
pub struct Mix {
    /// How many source tables the topic holds.
    pub sources: u8,
    /// How many of the tables do not exist until all the others have caught up.
    pub missing_tables: usize,
    /// How often the user may edit the routes.
    pub route_edits: u64,
    /// The brokers' limit on an offset's metadata.
    pub max_marker_bytes: usize,
}

/// The fixed parameters of one run.
#[derive(Clone, Debug)]
pub struct Setup {
    pub is_starrocks: bool,
    pub partitions: usize,
    pub loaders: usize,
    pub kind: JobKind,
    pub table: Table,
    /// The policy in the job's first spec. The user may raise its budget later.
    pub on_bad_row: OnBadRow,
    pub skip_lost_messages: bool,
    pub rejection: Rejection,
    /// The warehouse refuses a load of more rows than this.
    pub largest_load: usize,
    /// For how many steps faults happen and messages arrive.
    pub fault_steps: u64,
    pub odds: Odds,
    pub mix: Option<Mix>,
}

impl Setup {
    /// Draws the setup of `seed`, and returns it with the generator that the run continues with.
    ///
    /// Each run has only some kinds of fault, because one kind can mask another.
    pub fn draw(seed: u64) -> (Self, Rng) {
        use JobKind::{Backfill, Continuous, Replayed};
        use Rejection::{Bisectable, Miscounted, Opaque};
        use Table::{Labelled, OnePhase, Unlabelled, Upserted};

        let mut rng = Rng::new(seed);
        let kind = rng.pick(&[
            Continuous, Continuous, Continuous, Continuous, Replayed, Backfill,
        ]);
        let table = rng.pick(&[
            Labelled, Labelled, Labelled, Unlabelled, Unlabelled, Upserted, OnePhase,
        ]);
        let odds = Odds {
            crash: rng.pick(&[0, MOST_CRASHES, 50]),
            freeze: rng.pick(&[0, 15, 50]),
            blocked_thread: rng.pick(&[0, 15, 50]),
            rolling_update: rng.pick(&[0, 0, 30]),
            rebalance: rng.pick(&[0, 8, 25]),
            change_lanes: rng.pick(&[0, 8]),
            replay: if kind == Replayed { 15 } else { 0 },
            route_edit: 60,
            kafka_failure: rng.pick(&[0, MOST_FAILURES, 10]),
            dlq_failure: rng.pick(&[0, 2, 4]),
            warehouse_failure: rng.pick(&[0, MOST_FAILURES, 10]),
            delay: rng.pick(&[0, 6, 25]),
            eviction: rng.pick(&[0, 1, 4]),
            failover: rng.pick(&[0, 0, 12]),
            bad_row: rng.pick(&[0, 0, 0, 0, 10, 5]),
            retention: rng.pick(&[0, 0, 0, 12]),
        };
        let mut setup = Self {
            is_starrocks: seed & FIRST_STARROCKS_SEED != 0,
            partitions: rng.pick(&[1, 2, 2, 3, 4]),
            loaders: rng.pick(&[1, 2, 2, 3]),
            kind,
            table,
            on_bad_row: draw_policy(&mut rng),
            skip_lost_messages: rng.one_in(2),
            rejection: match rng.pick(&[Bisectable, Bisectable, Opaque, Miscounted]) {
                // A one-phase load is committed before its count can be checked, so the split row stays in the table.
                Miscounted if table == OnePhase => Opaque,
                rejection => rejection,
            },
            largest_load: rng.pick(&[3, 100, 100, 100]),
            // Finding a bad row takes many steps, and faults must still happen when the job then moves past it.
            fault_steps: rng.between(60, if odds.bad_row > 0 { 450 } else { 250 }),
            odds,
            mix: None,
        };
        if seed & FIRST_ROUTED_SEED != 0 {
            let route_edits = rng.pick(&[0, 0, 2]);
            // The smaller limits leave room for only a few tables, and for none of the earlier routes.
            let reserved = setup.on_bad_row.budget().map_or(0, |_| 700);
            let small = [900 + reserved, 1_024, 1_300 + reserved, MAX_MARKER_BYTES];
            setup.mix = Some(Mix {
                sources: rng.pick(&[2, 3, 5, 16]),
                missing_tables: rng.pick(&[0, 0, 1, 3]),
                route_edits,
                max_marker_bytes: if route_edits > 0 {
                    MAX_MARKER_BYTES
                } else {
                    rng.pick(&small)
                },
            });
            // A shared read takes a batch for each of its tables.
            setup.fault_steps *= 2;
        }
        (setup, rng)
    }

    /// Whether the run has the most crashes and failed offset commits, and a table in which a duplicate row shows.
    pub fn is_harshest(&self) -> bool {
        matches!(self.table, Table::Labelled | Table::Unlabelled)
            && self.kind == JobKind::Continuous
            && self.partitions > 1
            && self.odds.crash == MOST_CRASHES
            && self.odds.kafka_failure == MOST_FAILURES
    }
}

fn draw_policy(rng: &mut Rng) -> OnBadRow {
    let budget = if rng.one_in(2) {
        ErrorBudget::UNLIMITED
    } else {
        ErrorBudget {
            rows: rng.between(1, 2),
            share: rng.pick(&[0, WHOLE / 5]),
            hold_for: Duration::ZERO,
        }
    };
    match rng.between(0, 3) {
        0 => OnBadRow::Halt,
        1 => OnBadRow::Skip(budget),
        _ => OnBadRow::DeadLetter {
            topic: String::new(),
            budget,
        },
    }
}
