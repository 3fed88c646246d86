//! The protocol, one scenario at a time. `tests/simulation` covers the interleavings.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::*;
use crate::{
    Fault, Offset, OffsetRange, Partition, Reason, TopicKey, Watermarks,
    checkpoint::{
        marker::{BudgetUsed, LeftOutCounts, Marker, Pending},
        start::Started,
    },
    config::plan::{self, Resume, TxnOutcome},
    topic::CommittedOffset,
    warehouse::{CommitMode, KeyModel, LabelQueryResult, TableTraits, TxnState},
};

/// A scripted driver: the coordinator's requests wait until the test answers them.
struct Driver {
    coordinator: TxnCoordinator,
    epochs: AssignmentEpochs,
    now: Instant,
    effects: Vec<Effect>,
}

fn settings() -> TxnSettings {
    let started = Started {
        topic_id: Some("topic".into()),
        partitions: 2,
        replays: Vec::new(),
    };
    TxnSettings {
        label_prefix: "b".into(),
        batch_column: Some("_batch".into()),
        ..TxnSettings::new(&plan::example(), &started, 0)
    }
}

fn checkpoint(offset: Offset) -> CommittedOffset {
    settings().blank.at(offset)
}

/// The checkpoint of an owner that crashed after writing the commit intent, before committing the
/// offsets.
fn with_intent(start: Offset, end: Offset) -> CommittedOffset {
    let mut marker = settings().blank;
    marker.pending = Some(Pending {
        label: "old".into(),
        txn: 7,
        end,
        rows: 5,
        column: Some("_batch".into()),
        whole_rows: true,
        left_out: LeftOutCounts::default(),
        budget_used: BudgetUsed::default(),
    });
    marker.at(start)
}

fn fault(reason: Reason) -> Fault {
    Fault::new(reason, "scripted failure")
}

fn range(partition: i32, start: Offset, end: Offset) -> OffsetRange {
    OffsetRange {
        partition: partition.into(),
        start,
        end,
    }
}

/// Describes a request, such as `write 0@10 pending b_0 to 20` or `commit b_0`.
fn describe(effect: &Effect) -> Option<String> {
    let marker = |(token, stored): &(FencingToken, CommittedOffset)| {
        let Some(marker) = Marker::read(0.into(), stored).unwrap() else {
            return format!("{:?}@{} halted", token.partition, stored.offset);
        };
        let pending = marker
            .pending
            .iter()
            .map(|p| format!(" pending {} to {}", p.label, p.end));
        let open = marker.open.iter().map(|label| format!(" open {label}"));
        let notes: String = pending.chain(open).collect();
        format!("{:?}@{}{notes}", token.partition, stored.offset)
    };
    Some(match effect {
        Effect::ReadMarkers(_) => "read".into(),
        Effect::WriteMarkers(all) => {
            let markers: Vec<_> = all.iter().map(marker).collect();
            format!("write {}", markers.join(", "))
        }
        Effect::Load(order) => format!("load {}", order.label),
        Effect::CutShort(_) => "cut short".into(),
        Effect::Cancel(_) => "cancel".into(),
        Effect::Commit(_, txn) => format!("commit {}", txn.label),
        Effect::Abort(_, txn) => format!("abort {}", txn.label),
        Effect::QueryLabel(_, query) => format!("query {}", query.label),
        Effect::Finished(..) | Effect::Notify(_) => return None,
    })
}

impl Driver {
    /// A driver that is assigned partitions 0, 1, … with these committed offsets.
    fn with_offsets(settings: TxnSettings, stored: &[CommittedOffset]) -> Self {
        Self::assigned(
            settings,
            crate::topic::by_number((0..).zip(stored.iter().cloned())),
        )
    }

    /// A driver that is assigned these partitions, and has read their committed offsets.
    fn assigned(settings: TxnSettings, stored: BTreeMap<Partition, CommittedOffset>) -> Self {
        let mut driver = Self {
            coordinator: TxnCoordinator::new(settings, 0),
            epochs: AssignmentEpochs::default(),
            now: crate::test_clock::origin(),
            effects: Vec::new(),
        };
        let tokens: Vec<_> = stored
            .keys()
            .map(|&partition| driver.epochs.assign(partition))
            .collect();
        driver.handle(Event::Assigned(tokens.clone()));
        driver.take("read");
        driver.handle(Event::MarkersRead(tokens, Ok(stored)));
        driver
    }

    /// An idle driver that owns partitions 0 and 1, both at offset 10.
    fn idle(settings: TxnSettings) -> Self {
        let mut driver = Self::with_offsets(settings, &[checkpoint(10), checkpoint(10)]);
        driver.stores("write 0@10, 1@10");
        driver
    }

    fn handle(&mut self, event: Event) {
        self.coordinator.handle(event, self.now);
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.coordinator.tick(self.now);
    }

    fn requests(&mut self) -> Vec<String> {
        self.effects
            .extend(std::iter::from_fn(|| self.coordinator.poll_effect()));
        self.effects.iter().filter_map(describe).collect()
    }

    #[track_caller]
    fn take(&mut self, request: &str) -> Effect {
        let requests = self.requests();
        let found = self
            .effects
            .iter()
            .position(|e| describe(e).as_deref() == Some(request));
        assert!(found.is_some(), "no {request:?} among {requests:?}");
        self.effects.remove(found.unwrap())
    }

    #[track_caller]
    fn assert_no_requests(&mut self) {
        assert_eq!(self.requests(), [""; 0]);
    }

    #[track_caller]
    fn stores(&mut self, write: &str) {
        self.take(write);
        self.handle(Event::MarkersWritten(Ok(())));
    }

    #[track_caller]
    fn fails_to_store(&mut self, write: &str) {
        self.take(write);
        self.handle(Event::MarkersWritten(Err(fault(Reason::KafkaUnreachable))));
    }

    #[track_caller]
    fn begin(&mut self, ranges: &[OffsetRange]) {
        self.coordinator.begin(ranges, self.now).unwrap();
    }

    /// Answers a load that read all of its ranges with this result.
    #[track_caller]
    fn loads(&mut self, load: &str, result: LoadResult) {
        let Effect::Load(order) = self.take(load) else {
            unreachable!()
        };
        let reached = |range: &OffsetRange| Reached {
            end: range.end,
            sent: range.len(),
            last_sent: range.end - 1,
            ..Reached::default()
        };
        let streamed = Streamed {
            reached: order
                .ranges
                .iter()
                .map(|r| (r.partition, reached(r)))
                .collect(),
            ..Streamed::default()
        };
        self.handle(Event::Loaded(order.batch, streamed, result));
    }

    #[track_caller]
    fn prepares(&mut self, load: &str) {
        self.loads(load, LoadResult::Prepared { txn: 1, rows: 10 });
    }

    #[track_caller]
    fn answers(&mut self, request: &str, state: Result<TxnState, Fault>) {
        let (Effect::Commit(id, _) | Effect::Abort(id, _)) = self.take(request) else {
            unreachable!()
        };
        self.handle(Event::TxnState(id, state));
    }

    #[track_caller]
    fn answers_query(&mut self, query_label: &str, keys: KeyModel, label_found: bool) {
        let Effect::QueryLabel(id, _) = self.take(query_label) else {
            unreachable!()
        };
        let found = LabelQueryResult {
            label_found: Some(label_found),
            last_committed_found: None,
            table: TableTraits {
                keys: Some(keys),
                key_columns: Vec::new(),
                generates_keys: false,
                expires_rows: false,
            },
        };
        self.handle(Event::LabelQueried(id, Ok(found)));
    }

    /// A driver whose batch `b_0` of partition 0 has its intent stored, and its commit unanswered.
    fn about_to_commit() -> Self {
        let mut driver = Self::idle(settings());
        driver.begin(&[range(0, 10, 20)]);
        driver.stores("write 0@10 open b_0");
        driver.prepares("load b_0");
        driver.stores("write 0@10 pending b_0 to 20");
        driver
    }

    /// The result for partition 0 of a watermark poll that begins now.
    fn watermarks(&self, start: Offset, end: Offset) -> Event {
        let (token, loaded_to) = self.coordinator.positions().next().unwrap();
        Event::Watermarks(vec![(token, loaded_to, Watermarks { start, end })])
    }

    fn ready(&self) -> Vec<(i32, Offset)> {
        let ready = self.coordinator.ready(self.now);
        ready.iter().map(|r| (r.partition.number, r.next)).collect()
    }

    fn halt(&self) -> Option<Fault> {
        self.coordinator.partitions().remove(0).halt
    }
}

#[test]
fn each_of_a_batchs_five_steps_waits_for_the_one_before() {
    let mut driver = Driver::idle(settings());
    driver.begin(&[range(0, 10, 20), range(1, 10, 15)]);
    let label_write = "write 0@10 open b_0, 1@10 open b_0";
    assert_eq!(driver.requests(), [label_write]);
    driver.stores(label_write);
    driver.prepares("load b_0");
    let intent_write = "write 0@10 pending b_0 to 20, 1@10 pending b_0 to 15";
    assert_eq!(driver.requests(), [intent_write]);
    driver.stores(intent_write);
    assert_eq!(driver.requests(), ["commit b_0"]);
    driver.answers("commit b_0", Ok(TxnState::Committed));
    assert!(!driver.coordinator.is_idle());
    driver.stores("write 0@20, 1@15");
    assert!(driver.coordinator.is_idle());
}

#[test]
fn partition_0_of_two_topics_is_kept_apart() {
    let first = TopicKey(0).partition(0);
    let second = TopicKey(1).partition(0);
    let mut driver = Driver::assigned(
        settings(),
        [(first, checkpoint(10)), (second, checkpoint(50))].into(),
    );
    driver.stores("write 0@10, 1/0@50");

    let of_second = |start, end| OffsetRange {
        partition: second,
        start,
        end,
    };
    assert_eq!(
        driver.coordinator.begin(&[of_second(10, 20)], driver.now),
        None
    );
    driver.begin(&[range(0, 10, 20), of_second(50, 55)]);
    driver.stores("write 0@10 open b_0, 1/0@50 open b_0");
    driver.prepares("load b_0");
    driver.stores("write 0@10 pending b_0 to 20, 1/0@50 pending b_0 to 55");
    driver.answers("commit b_0", Ok(TxnState::Committed));
    driver.stores("write 0@20, 1/0@55");

    // Revoking one leaves the other's batch and fencing token alone.
    driver.begin(&[of_second(55, 60)]);
    driver.stores("write 1/0@55 open b_1");
    driver.epochs.revoke(first);
    driver.handle(Event::Revoked(vec![first]));
    driver.prepares("load b_1");
    driver.stores("write 1/0@55 pending b_1 to 60");
    driver.answers("commit b_1", Ok(TxnState::Committed));
    driver.stores("write 1/0@60");
    let [(token, loaded_to)] = driver.coordinator.positions().collect::<Vec<_>>()[..] else {
        panic!("one partition should be left");
    };
    assert_eq!((token.partition, loaded_to), (second, 60));
    assert!(driver.epochs.holds(token));
}

#[test]
fn an_intent_write_that_keeps_failing_ends_in_an_abort() {
    let mut driver = Driver::idle(settings());
    driver.begin(&[range(0, 10, 20)]);
    driver.stores("write 0@10 open b_0");
    driver.prepares("load b_0");
    while let [write] = &driver.requests()[..]
        && write.contains("pending b_0")
    {
        driver.fails_to_store(write);
        driver.wait(5);
    }
    assert!(!driver.requests().contains(&"commit b_0".into()));
    driver.take("abort b_0");
}

#[test]
fn a_commit_whose_reply_is_lost_is_retried_and_never_loaded_again() {
    let mut driver = Driver::about_to_commit();
    driver.answers("commit b_0", Err(fault(Reason::BackendUnreachable)));
    assert_eq!(driver.ready(), [(1, 10)]);
    driver.wait(1);
    driver.answers("commit b_0", Ok(TxnState::Committed));
    driver.stores("write 0@20");
}

#[test]
fn a_commit_that_keeps_being_refused_is_aborted_and_the_state_then_decides() {
    for (reason, commits, state, next) in [
        (Reason::TableNotFound, 1, TxnState::Aborted, 10),
        (Reason::Unknown, 8, TxnState::Aborted, 10),
        (Reason::Unknown, 8, TxnState::Committed, 20),
    ] {
        let mut driver = Driver::about_to_commit();
        for _ in 0..commits {
            driver.wait(5);
            driver.answers("commit b_0", Err(fault(reason)));
        }
        assert_eq!(driver.ready(), [(1, 10)]);
        driver.answers("abort b_0", Ok(state));
        driver.wait(1);
        assert_eq!(driver.ready(), [(0, next), (1, 10)]);
    }
}

#[test]
fn a_batch_that_stays_unpublished_halts_its_partition_until_its_rows_show() {
    let mut driver = Driver::with_offsets(settings(), &[with_intent(10, 20), checkpoint(10)]);
    for _ in 0..20 {
        assert_eq!(driver.halt(), None);
        driver.answers("abort old", Ok(TxnState::Unpublished));
        driver.wait(5);
    }
    let halt = driver.halt().unwrap();
    assert_eq!(halt.reason, Reason::RangeInDoubt);
    assert!(halt.message.ends_with("dropped during the load"), "{halt}");
    assert_eq!(driver.ready(), [(1, 10)]);
    driver.answers("abort old", Ok(TxnState::Committed));
    assert_eq!(driver.ready(), [(0, 20), (1, 10)]);
}

#[test]
fn a_batch_that_stays_unpublished_does_not_keep_the_one_behind_it_prepared() {
    let mut driver = Driver::about_to_commit();
    driver.begin(&[range(0, 20, 30)]);
    driver.stores("write 0@10 pending b_0 to 20 open b_1");
    driver.prepares("load b_1");
    for _ in 0..20 {
        driver.wait(5);
        driver.answers("commit b_0", Ok(TxnState::Unpublished));
    }
    driver.answers("abort b_1", Ok(TxnState::Aborted));
    driver.wait(5);
    driver.answers("abort b_0", Ok(TxnState::Unpublished));
    assert_eq!(driver.halt().unwrap().reason, Reason::RangeInDoubt);
    driver.wait(5);
    driver.answers("abort b_0", Ok(TxnState::Committed));
    assert_eq!(driver.ready(), [(0, 20), (1, 10)]);
}

#[test]
fn the_next_batch_streams_early_but_writes_its_intent_only_after_the_previous_commit() {
    let mut driver = Driver::about_to_commit();
    driver.begin(&[range(0, 20, 30)]);
    driver.stores("write 0@10 pending b_0 to 20 open b_1");
    driver.prepares("load b_1");
    assert_eq!(driver.requests(), ["commit b_0"]);
    driver.answers("commit b_0", Ok(TxnState::Committed));
    driver.stores("write 0@20 pending b_1 to 30");
    driver.take("commit b_1");
}

#[test]
fn a_batch_that_streamed_early_is_aborted_when_the_previous_one_is() {
    let mut driver = Driver::about_to_commit();
    driver.begin(&[range(0, 20, 30)]);
    driver.stores("write 0@10 pending b_0 to 20 open b_1");
    driver.prepares("load b_1");
    driver.answers("commit b_0", Ok(TxnState::Aborted));
    driver.answers("abort b_1", Ok(TxnState::Aborted));
    driver.wait(1);
    assert_eq!(driver.ready(), [(0, 10), (1, 10)]);
}

#[test]
fn losing_one_partition_of_a_batch_before_its_intent_is_stored_aborts_all_of_it() {
    let mut driver = Driver::idle(settings());
    driver.begin(&[range(0, 10, 20), range(1, 10, 20)]);
    driver.stores("write 0@10 open b_0, 1@10 open b_0");
    driver.prepares("load b_0");
    driver.handle(Event::Revoked(vec![1.into()]));
    driver.stores("write 0@10 pending b_0 to 20, 1@10 pending b_0 to 20");
    driver.answers("abort b_0", Ok(TxnState::Aborted));
    driver.stores("write 0@10 open b_0");
    driver.stores("write 0@10");
    driver.assert_no_requests();
}

#[test]
fn a_partition_that_is_leaving_finishes_its_batch_while_the_others_go_on() {
    let mut driver = Driver::about_to_commit();
    driver.handle(Event::Leaving(vec![0.into()]));
    assert_eq!(driver.ready(), [(1, 10)]);
    driver.answers("commit b_0", Ok(TxnState::Committed));
    assert!(!driver.coordinator.has_released(&[0.into()]));
    driver.stores("write 0@20");
    assert!(driver.coordinator.has_released(&[0.into()]));
}

#[test]
fn a_new_owner_aborts_an_in_doubt_batch_and_continues_from_its_outcome() {
    for (state, next) in [(TxnState::Committed, 20), (TxnState::Aborted, 10)] {
        let mut driver = Driver::with_offsets(settings(), &[with_intent(10, 20)]);
        driver.stores("write 0@10 pending old to 20");
        driver.answers("abort old", Ok(TxnState::Open));
        assert_eq!(driver.ready(), []);
        driver.wait(1);
        driver.answers("abort old", Ok(state));
        driver.stores(&format!("write 0@{next}"));
        assert_eq!(driver.ready(), [(0, next)]);
    }
}

#[test]
fn a_batch_that_is_found_committed_without_an_intent_is_reported() {
    use CommitMode::{OnePhase, TwoPhase};

    let notice = |commit_mode, state| {
        let mut marker = settings().blank;
        marker.open = vec!["old".into()];
        let mut driver = Driver::with_offsets(
            TxnSettings {
                commit_mode,
                ..settings()
            },
            &[marker.at(10)],
        );
        let aborts = if state == TxnState::Unpublished { 9 } else { 1 };
        for _ in 0..aborts {
            driver.wait(5);
            driver.answers("abort old", Ok(state));
        }
        assert_eq!(driver.ready(), [(0, 10)]);
        driver.requests();
        driver.effects.into_iter().find_map(|effect| match effect {
            Effect::Notify(notice) => Some(notice),
            _ => None,
        })
    };

    assert_eq!(notice(TwoPhase, TxnState::Aborted), None);
    let Some(Notice::Warning(fault)) = notice(TwoPhase, TxnState::Committed) else {
        panic!("no warning");
    };
    assert!(
        fault.message.starts_with("batch old ")
            && fault.message.ends_with("partition 0 from offset 10"),
        "{fault}"
    );
    assert_eq!(
        notice(TwoPhase, TxnState::Unpublished),
        Some(Notice::Warning(fault))
    );
    let label = "old".into();
    assert_eq!(
        notice(OnePhase, TxnState::Committed),
        Some(Notice::LoadsAgain { label })
    );
}

#[test]
fn a_batch_with_an_unknown_label_is_resolved_from_its_rows() {
    for (is_there, next) in [(true, 20), (false, 10)] {
        let mut driver = Driver::with_offsets(settings(), &[with_intent(10, 20)]);
        driver.answers("abort old", Ok(TxnState::Unknown));
        driver.answers_query("query old", KeyModel::Duplicate, is_there);
        assert_eq!(driver.ready(), [(0, next)]);
    }
}

#[test]
fn with_no_proof_only_that_partition_halts_until_the_spec_answers() {
    let queried = |settings| {
        let mut driver = Driver::with_offsets(settings, &[with_intent(10, 20), checkpoint(10)]);
        driver.answers("abort old", Ok(TxnState::Unknown));
        driver.answers_query("query old", KeyModel::Aggregate, false);
        driver
    };
    let driver = queried(settings());
    assert_eq!(driver.ready(), [(1, 10)]);
    let message = driver.halt().unwrap().message;
    assert!(message.starts_with("partition 0 offsets 10 to 19 may"));
    assert!(message.contains("[{label: old, outcome: Committed}]"));

    let mut answered = settings();
    answered
        .recovery
        .batches
        .insert("older".into(), TxnOutcome::Committed);
    assert_eq!(queried(answered.clone()).ready(), [(1, 10)]);
    answered
        .recovery
        .batches
        .insert("old".into(), TxnOutcome::Committed);
    assert_eq!(queried(answered).ready(), [(0, 20), (1, 10)]);
}

#[test]
fn a_table_that_cannot_be_queried_halts_the_partition_only_until_it_answers() {
    let mut driver = Driver::with_offsets(settings(), &[with_intent(10, 20)]);
    driver.answers("abort old", Ok(TxnState::Unknown));
    while driver.halt().is_none() {
        let Effect::QueryLabel(id, _) = driver.take("query old") else {
            unreachable!()
        };
        driver.handle(Event::LabelQueried(
            id,
            Err(fault(Reason::WarehouseUnreachable)),
        ));
        driver.wait(15);
    }
    driver.answers_query("query old", KeyModel::Duplicate, true);
    assert_eq!((driver.halt(), driver.ready()), (None, vec![(0, 20)]));
}

#[test]
fn a_one_phase_load_whose_reply_was_lost_counts_once_the_warehouse_reports_it_committed() {
    let mut driver = Driver::idle(settings());
    driver.begin(&[range(0, 10, 20)]);
    driver.stores("write 0@10 open b_0");
    let fault = fault(Reason::BackendUnreachable);
    driver.loads("load b_0", LoadResult::Failed { fault, txn: None });
    driver.answers("abort b_0", Ok(TxnState::Committed));
    driver.stores("write 0@20");
}

#[test]
fn markers_are_written_again_so_that_a_late_commit_is_overwritten() {
    let mut driver = Driver::idle(settings());
    driver.wait(9);
    driver.assert_no_requests();
    driver.wait(1);
    driver.stores("write 0@10, 1@10");
}

/// A spec with one entry in `recovery.offsets`, for partition 0.
fn answering(halted_at: Offset, resume_at: Offset, halt_id: Option<&str>) -> TxnSettings {
    let mut settings = settings();
    settings.recovery.offsets.push(Resume {
        partition: 0.into(),
        halted_at,
        resume_at,
        halt_id: halt_id.map(Into::into),
    });
    settings.label_prefix = format!("b{halt_id:?}");
    settings
}

fn skipping(skip: Vec<OffsetRange>) -> TxnSettings {
    let errors = plan::ErrorPolicy {
        skip,
        ..Default::default()
    };
    TxnSettings {
        skip: crate::checkpoint::skips::Skips::new(&errors, Some("topic")),
        ..settings()
    }
}

impl Driver {
    /// Acknowledges this write, and returns what it stored for partition 0.
    #[track_caller]
    fn stored_by(&mut self, write: &str) -> [CommittedOffset; 1] {
        let Effect::WriteMarkers(mut all) = self.take(write) else {
            unreachable!()
        };
        self.handle(Event::MarkersWritten(Ok(())));
        [all.remove(0).1]
    }

    fn halt_id(&self) -> Option<String> {
        let message = self.halt().unwrap().message;
        Some(
            message
                .split_once("haltId: \"")?
                .1
                .split_once('"')?
                .0
                .into(),
        )
    }
}

fn reset_to(offset: Offset) -> [CommittedOffset; 1] {
    [CommittedOffset {
        offset,
        leader_epoch: None,
        metadata: String::new(),
    }]
}

#[test]
fn an_offset_that_something_else_set_halts_until_the_spec_accepts_it() {
    let mut driver = Driver::with_offsets(settings(), &reset_to(3));
    assert_eq!(driver.halt().unwrap().reason, Reason::OffsetReset);
    assert_eq!(driver.halt_id(), None);
    driver.fails_to_store("write 0@3 halted");
    assert!(!driver.coordinator.is_idle());
    driver.wait(1);
    let halted = driver.stored_by("write 0@3 halted");
    driver.wait(10);
    driver.assert_no_requests();
    assert!(driver.coordinator.is_idle());

    assert_eq!(
        Driver::with_offsets(answering(3, 4, None), &halted).ready(),
        [(0, 4)]
    );
}

#[test]
fn an_entry_that_is_older_than_a_reset_never_answers_it() {
    let mut id = None;
    for _ in 0..2 {
        let older = answering(3, 4, id.as_deref());
        let mut driver = Driver::with_offsets(older.clone(), &reset_to(3));
        let halted = driver.stored_by("write 0@3 halted");
        id = driver.halt_id();
        let restarted = Driver::with_offsets(older, &halted);
        assert_eq!(
            (restarted.ready(), restarted.halt_id()),
            (vec![], id.clone())
        );
        let answered = Driver::with_offsets(answering(3, 9, id.as_deref()), &halted);
        assert_eq!(answered.ready(), [(0, 9)]);
    }
}

#[test]
fn an_entry_that_is_older_than_a_truncation_never_answers_it() {
    let mut driver = Driver::idle(answering(10, 2, None));
    driver.handle(driver.watermarks(0, 4));
    driver.handle(driver.watermarks(0, 4));
    let halted = driver.stored_by("write 0@10");
    assert!(halted[0].metadata.starts_with("{\"routineload\":2,"));
    assert_eq!(
        Driver::with_offsets(answering(10, 2, None), &halted).ready(),
        []
    );

    let mut answered = Driver::with_offsets(answering(10, 4, driver.halt_id().as_deref()), &halted);
    assert_eq!(answered.stored_by("write 0@4"), [checkpoint(4)]);
}

#[test]
fn a_truncated_partition_waits_until_no_skip_names_its_reused_offsets() {
    let mut marker = settings().blank;
    marker.truncated_to = Some(4);
    let with_skip_at = |offset| {
        let skip = skipping(vec![range(0, offset, offset + 1)]).skip;
        let settings = TxnSettings {
            skip,
            ..answering(10, 4, None)
        };
        Driver::with_offsets(settings, &[marker.at(10)])
    };
    assert!(
        with_skip_at(4)
            .halt()
            .unwrap()
            .message
            .contains("remove that entry")
    );
    assert_eq!(with_skip_at(3).ready(), [(0, 4)]);
}

#[test]
fn stale_skips_are_left_out_of_loads_and_forgotten_once_removed_and_passed() {
    let mut marker = settings().blank;
    marker.stale_skips_below = Some(13);
    let spec = skipping(vec![range(0, 12, 13), range(0, 15, 16)]);
    let mut driver = Driver::with_offsets(spec.clone(), &[marker.at(10)]);
    driver.stores("write 0@10");
    driver.begin(&[range(0, 10, 20)]);
    driver.stores("write 0@10 open b_0");
    assert!(
        matches!(driver.take("load b_0"), Effect::Load(order) if order.skip == [range(0, 15, 16)])
    );

    let kept = |spec, offset| {
        Driver::with_offsets(spec, &[marker.at(offset)]).stored_by(&format!("write 0@{offset}"))
    };
    assert_eq!(kept(spec, 13), [marker.at(13)]);
    assert_eq!(kept(settings(), 12), [marker.at(12)]);
    assert_eq!(kept(settings(), 13), [checkpoint(13)]);
}

#[test]
fn a_marker_with_an_unknown_field_stalls_and_is_never_written() {
    let mut newer = checkpoint(10);
    newer.metadata = newer.metadata.replace('}', r#","behind":[]}"#);
    let mut driver = Driver::with_offsets(settings(), &[newer, checkpoint(10)]);
    assert_eq!(
        driver.coordinator.fault().unwrap().reason,
        Reason::MarkerUnreadable
    );
    driver.stores("write 1@10");
    driver.wait(10);
    assert_eq!(driver.requests(), ["read", "write 1@10"]);
}

#[test]
fn retention_halts_a_partition_unless_the_spec_skips_all_that_is_gone() {
    let overtaken = |skip| {
        let mut driver = Driver::idle(skipping(skip));
        driver.handle(driver.watermarks(40, 50));
        driver
    };
    let driver = overtaken(vec![range(0, 10, 39)]);
    assert!(driver.halt().unwrap().message.contains("offsets 10 to 39"));
    assert_eq!(driver.ready(), [(1, 10)]);
    assert_eq!(
        overtaken(vec![range(0, 10, 40)]).ready(),
        [(0, 40), (1, 10)]
    );
}

#[test]
fn a_log_seen_twice_to_end_below_the_progress_halts_even_once_it_has_grown_again() {
    let mut driver = Driver::idle(settings());
    driver.handle(driver.watermarks(0, 4));
    assert_eq!(driver.halt(), None);
    driver.handle(driver.watermarks(0, 4));
    driver.handle(driver.watermarks(0, 50));
    assert_eq!(driver.halt().unwrap().reason, Reason::OffsetBeyondEnd);
}

#[test]
fn a_batch_that_commits_while_the_watermarks_are_polled_is_not_a_truncation() {
    let mut driver = Driver::idle(settings());
    for (batch, start) in [(0, 10), (1, 20)] {
        let label = format!("b_{batch}");
        let end = start + 10;
        let slow_answer = driver.watermarks(0, start);
        driver.begin(&[range(0, start, end)]);
        driver.stores(&format!("write 0@{start} open {label}"));
        driver.prepares(&format!("load {label}"));
        driver.stores(&format!("write 0@{start} pending {label} to {end}"));
        driver.answers(&format!("commit {label}"), Ok(TxnState::Committed));
        driver.stores(&format!("write 0@{end}"));
        driver.handle(slow_answer);
    }
    assert_eq!(driver.halt(), None);
}

#[test]
fn a_replay_moves_a_partition_only_once_its_pending_batch_has_an_outcome() {
    for outcome in [TxnState::Committed, TxnState::Aborted] {
        let mut marker = Marker::read(0.into(), &with_intent(10, 20))
            .unwrap()
            .unwrap();
        marker.move_to = Some(4);
        let mut driver = Driver::with_offsets(settings(), &[marker.at(10)]);
        driver.stores("write 0@10 pending old to 20");
        assert_eq!(driver.coordinator.ready(driver.now), []);
        driver.answers("abort old", Ok(outcome));
        driver.stores("write 0@4");
        driver.begin(&[range(0, 4, 9)]);
        driver.stores("write 0@4 open b_1");
    }
}

#[test]
fn a_backfill_stops_at_its_end_and_does_not_miss_what_retention_takes_beyond_it() {
    let mut settings = settings();
    settings.blank.extent = Some(crate::checkpoint::marker::Extent {
        start: 0,
        end: 20,
        of: "range".into(),
    });
    let stored = [settings.blank.at(10), settings.blank.at(20)];
    let mut driver = Driver::with_offsets(settings, &stored);
    assert_eq!(driver.coordinator.ready(driver.now)[0].stop_at, Some(20));

    let log = Watermarks { start: 50, end: 90 };
    let watermarks = driver
        .coordinator
        .positions()
        .map(|(token, at)| (token, at, log));
    driver.handle(Event::Watermarks(watermarks.collect()));
    let partitions = driver.coordinator.partitions();
    let halt = partitions[0].halt.as_ref().unwrap();
    assert!(halt.message.contains("offsets 10 to 19 "), "{halt}");
    assert_eq!(partitions[1].halt, None);
}
