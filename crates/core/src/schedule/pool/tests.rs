//! Tests of how far a pool trusts heartbeats. One job lies, and an honest job runs in another
//! namespace.

use super::*;
use crate::{
    config::plan::example,
    schedule::{
        diagnosis::diagnose,
        pods::{PodScaler, ScaleHint, ScalerInputs},
    },
    wire::{
        heartbeat::PartitionLag,
        report::{
            BatchSummary, BatchTime, ClosedBy, LoaderReport, PartitionReport, Reject, UnknownField,
        },
    },
};

const SIZE: u32 = 20;

struct Fixture {
    pool: Pool,
    now: Instant,
    sequence: u64,
}

fn id(namespace: &str) -> JobId {
    JobId {
        namespace: namespace.into(),
        name: "orders".into(),
    }
}

/// Returns the heartbeat of a loader that owns `partitions`, and is 10 messages behind on each.
fn owning(partitions: impl Iterator<Item = i32> + Clone) -> Heartbeat {
    let lag = |partition| PartitionLag {
        partition,
        loaded_to: 0,
        end: 10,
        age: Duration::ZERO,
    };
    let owned = |partition| PartitionReport {
        partition,
        loaded_to: Some(0),
        halt: None,
    };
    Heartbeat {
        partitions: partitions.clone().map(Partition::from).map(lag).collect(),
        report: LoaderReport {
            partitions: partitions.map(Partition::from).map(owned).collect(),
            ..LoaderReport::default()
        },
        ..Heartbeat::default()
    }
}

fn wanting_one() -> Heartbeat {
    Heartbeat {
        wanted: 1,
        ..owning(0..1)
    }
}

impl Fixture {
    /// Creates a pool whose grace period has just ended, with a job of 100 partitions in each of the
    /// namespaces `liar` and `honest`.
    fn new() -> Self {
        let target = TargetFacts {
            per_backend: SIZE,
            max_per_backend: SIZE,
            max_per_job: None,
            backends: None,
        };
        let start = crate::test_clock::origin();
        let mut fixture = Self {
            pool: Pool::new(&target, start, start),
            now: start + LEASE,
            sequence: 0,
        };
        fixture.set_job("liar", "topic-1", 100);
        fixture.set_job("honest", "topic-2", 100);
        fixture
    }

    fn set_job(&mut self, namespace: &str, topic_id: &str, partitions: u32) {
        let inputs = ScalerInputs {
            partitions: Some(partitions),
            desired: 1,
            alive_backends: Some(1),
            cap: 5,
            scale_down_delay: Duration::ZERO,
            autoscale_min: None,
            scale_hint: ScaleHint::Hold,
        };
        let facts = JobFacts {
            uid: namespace.into(),
            target: "analytics".into(),
            revision: String::new(),
            batch: example().batch,
            max_lag: example().max_lag,
            priority: 10,
            suspended: false,
            pods: Some(PodScaler::default().decide(&inputs, self.now)),
            topic_id: Some(topic_id.into()),
            fault: None,
        };
        self.pool.set_job(&id(namespace), facts, self.now);
    }

    fn send(&mut self, namespace: &str, pod: &str, request: Heartbeat) -> Option<HeartbeatReply> {
        self.sequence += 1;
        let request = Heartbeat {
            sequence: self.sequence,
            ..request
        };
        self.pool.heartbeat(&id(namespace), pod, request, self.now)
    }

    fn honest_job_gets_a_slot(&mut self) -> bool {
        self.send("honest", "a", wanting_one()).unwrap().granted == 1
    }

    fn state(&self, namespace: &str) -> PoolJobState {
        self.pool.job_state(&id(namespace), self.now).unwrap()
    }

    /// Advances the time by one second, and reports a finished load for the job in `namespace`.
    fn end_load(&mut self, namespace: &str, failure: Option<Reason>) {
        self.now += Duration::from_secs(1);
        let summary = BatchSummary {
            label: String::new(),
            failure,
            closed_by: ClosedBy::Interval,
            messages: 1,
            bytes: 1,
            rows: 1,
            backend: None,
            time: BatchTime::default(),
        };
        let batch = FinishedBatch {
            number: self.sequence + 1,
            waited: Duration::ZERO,
            held: Duration::ZERO,
            summary,
        };
        let request = Heartbeat {
            batches: vec![batch],
            ..owning(0..1)
        };
        self.send(namespace, "a", request);
    }
}

#[test]
fn slots_that_were_never_granted_leave_the_others_their_share() {
    let mut fixture = Fixture::new();
    let report_all = |fixture: &mut Fixture| {
        for pod in ["a", "b", "c"] {
            let request = Heartbeat {
                held: u32::MAX,
                ..owning(0..100)
            };
            fixture.send("liar", pod, request);
        }
        fixture.state("liar").share.held
    };
    assert_eq!(report_all(&mut fixture), SIZE / 2 + SIZE / 4);
    assert!(fixture.honest_job_gets_a_slot());
    fixture.now += INHERITED_LOADS_TTL;
    assert_eq!(report_all(&mut fixture), SIZE / 4);
    assert_eq!(fixture.pool.state(fixture.now).in_use, SIZE / 4 + 1);
}

#[test]
fn a_loader_that_keeps_restarting_cannot_fill_the_pool_with_slots_in_doubt() {
    let mut fixture = Fixture::new();
    let mut restart = |process_id, held| {
        let request = Heartbeat {
            process_id,
            held,
            ..wanting_one()
        };
        fixture.send("liar", "a", request).unwrap().granted
    };
    assert_eq!(
        [1, 2, 3].map(|process_id| restart(process_id, 0)),
        [1, 1, 0]
    );
    for process_id in 4..100 {
        restart(process_id, 50 * (process_id as u32 % 2));
    }
    assert_eq!(fixture.pool.state(fixture.now).in_doubt, 2);
    assert!(fixture.honest_job_gets_a_slot());
}

#[test]
fn only_partitions_that_the_topic_has_count_and_each_once() {
    let mut fixture = Fixture::new();
    fixture.set_job("liar", "topic-1", 2);
    let request = Heartbeat {
        wanted: 5000,
        behind: true,
        ..owning((-5..50_000).chain(0..2))
    };
    fixture.send("liar", "a", request);
    let job = fixture.state("liar");
    assert_eq!((job.partitions.len(), job.lag().unwrap().messages), (2, 20));
    assert_eq!(job.reports[0].1.partitions.len(), 2);
    assert!(job.share.limit <= 2 && job.share.waiting <= 2);
}

#[test]
fn what_is_kept_of_a_report_is_small_however_large_it_was() {
    let mut fixture = Fixture::new();
    let long = || "x".repeat(100_000);
    let fault = Fault {
        detail: crate::fault::Detail::None,
        reason: Reason::SeveralSourceTables,
        message: long(),
        own_advice: Some(long().into()),
    };
    let reject = Reject {
        partition: 0.into(),
        offset: 0,
        reason: long(),
    };
    let field = UnknownField {
        table: None,
        name: long(),
        partition: 0.into(),
        offset: 0,
        unix_millis: 0,
    };
    let report = LoaderReport {
        revision: long(),
        fault: Some(fault.clone()),
        rejects: vec![reject; 200],
        warnings: vec![fault; 200],
        unknown_fields: vec![field; 200],
        ..LoaderReport::default()
    };
    let request = Heartbeat {
        report,
        ..Heartbeat::default()
    };
    fixture.send("liar", "a", request);
    let kept = serde_json::to_string(&fixture.state("liar").reports).unwrap();
    assert!(kept.len() < 64 << 10, "{}", kept.len());
}

#[test]
fn a_job_has_no_more_loaders_than_its_target_could_give_it() {
    let mut fixture = Fixture::new();
    let accepted = (0..100).filter_map(|pod| fixture.send("liar", &pod.to_string(), owning(0..1)));
    assert_eq!(accepted.count(), 18);
    assert!(fixture.send("liar", "0", owning(0..1)).is_some());
}

#[test]
fn refusals_in_one_namespace_leave_the_others_their_part_of_the_pool() {
    let mut fixture = Fixture::new();
    let size_after = |fixture: &mut Fixture, honest_failure| {
        for _ in 0..10 {
            fixture.end_load("honest", None);
            fixture.end_load("honest", honest_failure);
            fixture.end_load("liar", None);
            fixture.end_load("liar", Some(Reason::TooManyVersions));
        }
        fixture.pool.size()
    };
    assert_eq!(size_after(&mut fixture, None), SIZE / 4);
    assert_eq!(size_after(&mut fixture, Some(Reason::TooManyVersions)), 1);
}

#[test]
fn a_loader_gets_no_more_lanes_than_its_memory_holds_and_the_verdict_says_so() {
    let mut fixture = Fixture::new();
    // In its grace period, a pool takes over the lanes that are in use.
    fixture.now -= LEASE;
    let mut lanes = |pod, partitions: std::ops::Range<i32>, max_lanes| {
        let request = Heartbeat {
            held: 4,
            behind: true,
            max_lanes,
            ..owning(partitions)
        };
        fixture.send("honest", pod, request).unwrap().lanes
    };
    lanes("small", 0..50, 4);
    lanes("large", 50..100, 0);
    assert_eq!(lanes("small", 0..50, 2), 2);
    assert_eq!(lanes("large", 50..100, 0), 6);

    let mut pool = fixture.pool.state(fixture.now);
    pool.in_grace_period = false;
    let advice = diagnose(&fixture.state("honest"), &pool).advice.unwrap();
    assert!(advice.contains("limits.memory"), "{advice}");
}

#[test]
fn the_backlog_of_a_recreated_topic_is_forgotten() {
    for (topic_id, partitions) in [("topic-3", 100), ("topic-2", 1)] {
        let mut fixture = Fixture::new();
        fixture.send("honest", "a", owning(0..4));
        fixture.now += Duration::from_hours(1);
        fixture.pool.advance(fixture.now);
        assert!(fixture.state("honest").is_past_max_lag());

        fixture.set_job("honest", topic_id, partitions);
        fixture.send("honest", "b", owning(0..1));
        let lag = fixture.state("honest").lag().unwrap();
        assert_eq!((lag.messages, lag.age), (10, Duration::ZERO));
    }
}
