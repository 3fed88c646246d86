//! Tests of each verdict: the models produce its cause, and the verdict is read from the job's status.
//!
//! A verdict must hold for many seconds in a row, so a test fails if it flaps.

use std::{ops::Range, time::Duration};

use routineload_core::{
    Fault, Reason,
    schedule::{diagnosis::Verdict, pods::ScaleHint},
    wire::report::BatchTime,
};

use super::{
    topic::{MB, TopicModel},
    warehouse::{
        IDLE, LANE_BYTES_PER_SECOND, Load, Metrics, NETWORK_BOUND_PODS, Scripted, UNLIMITED,
        streaming, usual_cost,
    },
    world::{JobModel, TargetModel, World},
};

/// Asserts that the first job has `verdict` in every one of `seconds`, and that its last message
/// contains all of `words`.
#[track_caller]
fn assert_verdict(world: &mut World, seconds: Range<usize>, verdict: Verdict, words: &[&str]) {
    let mut message = String::new();
    for second in seconds {
        let found = world.run_until(second).status(0).diagnosis;
        message = found.message;
        assert_eq!(found.verdict, verdict.name(), "second {second}: {message}");
    }
    for word in words {
        assert!(message.contains(word), "no {word:?} in: {message}");
    }
}

fn single_job(job: JobModel, warehouse: Scripted) -> World {
    World::new(TargetModel::default_settings(), vec![job], warehouse)
}

fn steady(partitions: usize, megabytes: f64) -> JobModel {
    JobModel::new(TopicModel::steady(partitions, megabytes * MB))
}

fn with_cost(cost: fn(&Load) -> BatchTime) -> Scripted {
    Scripted { cost, ..UNLIMITED }
}

fn lane_time(load: &Load, times: f64) -> Duration {
    Duration::from_secs_f64(times * load.bytes / LANE_BYTES_PER_SECOND)
}

#[test]
fn healthy() {
    let mut world = single_job(steady(6, 20.0), UNLIMITED);
    assert_verdict(&mut world, 2..200, Verdict::Healthy, &["maxLag of 60s"]);
}

#[test]
fn starting_and_then_loaders_missing() {
    let mut world = single_job(steady(6, 1.0), UNLIMITED);
    for loader in &mut world.loaders {
        loader.alive = false;
    }
    assert_verdict(&mut world, 1..59, Verdict::Starting, &["0 of its 3"]);
    let words = ["0 of its 3", "kubectl describe"];
    assert_verdict(&mut world, 61..90, Verdict::LoadersMissing, &words);
}

#[test]
fn one_loader_of_three_missing() {
    let mut world = single_job(steady(6, 1.0), UNLIMITED);
    world.run_until(65).loaders[1].alive = false;
    assert_verdict(
        &mut world,
        130..160,
        Verdict::LoadersMissing,
        &["2 of its 3"],
    );
}

#[test]
fn suspended() {
    let mut world = single_job(steady(6, 1.0), UNLIMITED);
    world.run_until(20).jobs[0].suspended = true;
    assert_verdict(&mut world, 21..40, Verdict::Suspended, &["spec.suspend"]);
}

#[test]
fn catching_up_with_the_time_left() {
    let topic = TopicModel::steady(6, 20.0 * MB).with_backlog(50_000.0 * MB);
    let mut world = single_job(JobModel::new(topic), UNLIMITED);
    assert_verdict(&mut world, 60..100, Verdict::CatchingUp, &["left"]);
    let message = world.run_until(120).status(0).diagnosis.message;
    let (_, left) = message.split_once("about ").unwrap();
    let promised: f64 = left.trim_end_matches("s left.").parse().unwrap();
    world.run_until(400);
    let took = world.lag[0][120..].iter().position(|&lag| lag < 20.0);
    let error = promised / took.unwrap() as f64;
    assert!((0.7..1.3).contains(&error), "{promised} s, {took:?}");
    assert_verdict(&mut world, 400..430, Verdict::Healthy, &[]);
}

#[test]
fn adding_lanes() {
    let mut world = single_job(steady(48, 2000.0).pods(1), UNLIMITED);
    assert_verdict(&mut world, 15..25, Verdict::AddingLanes, &["gets more"]);
}

fn competing_jobs() -> Vec<JobModel> {
    vec![steady(12, 500.0), steady(12, 500.0), steady(3, 0.001)]
}

#[test]
fn waiting_for_slots_and_who_holds_them() {
    let target = TargetModel {
        max_per_backend: 10,
        ..TargetModel::fixed(3, 1)
    };
    let mut world = World::new(target, competing_jobs(), UNLIMITED);
    let words = ["the others go to sim/job-1", "spec.priority"];
    assert_verdict(&mut world, 22..36, Verdict::WaitingForSlots, &words);
    assert!(world.pool_status().waiting > 0);
}

#[test]
fn the_target_is_full_and_which_jobs_to_move() {
    let mut world = World::new(TargetModel::fixed(3, 2), competing_jobs(), UNLIMITED);
    let words = ["slots.maxPerBackend", "move sim/job-1"];
    assert_verdict(&mut world, 90..300, Verdict::TargetFull, &words);

    let busy = Scripted {
        metrics: Metrics {
            cpu_percent: 80.0,
            ..IDLE
        },
        ..UNLIMITED
    };
    let target = TargetModel {
        max_per_backend: 10,
        ..TargetModel::fixed(3, 2)
    };
    let mut world = World::new(target, competing_jobs(), busy);
    assert_verdict(
        &mut world,
        90..300,
        Verdict::TargetFull,
        &["80% of its CPU"],
    );
}

#[test]
fn held_by_the_targets_slots_per_job() {
    let target = TargetModel {
        max_per_job: Some(4),
        ..TargetModel::default_settings()
    };
    let mut world = World::new(target, vec![steady(12, 500.0)], UNLIMITED);
    let words = ["all 4 slots", "slots.maxPerJob"];
    assert_verdict(&mut world, 60..200, Verdict::HeldBySlotLimit, &words);
}

#[test]
fn held_by_partitions() {
    let mut world = single_job(steady(2, 300.0), UNLIMITED);
    let words = ["Add partitions"];
    assert_verdict(&mut world, 60..200, Verdict::HeldByConcurrency, &words);
}

#[test]
fn held_by_each_other_term_of_the_pod_formula() {
    for (pods, desired, backends, advice) in [
        (2, 2, 3, "raise spec.desiredConcurrency"),
        (3, 4, 3, "add backends"),
        (5, 6, 8, "maxConcurrencyPerJob"),
    ] {
        let job = JobModel {
            desired: Some(desired),
            ..steady(30, 600.0).pods(pods)
        };
        let mut world = World::new(
            TargetModel::fixed(backends, 5),
            vec![job],
            NETWORK_BOUND_PODS,
        );
        assert_verdict(&mut world, 120..300, Verdict::HeldByConcurrency, &[advice]);
        assert_eq!(world.status(0).scale_hint, ScaleHint::Up);
    }
}

#[test]
fn held_by_a_batch_limit() {
    let mut job = steady(3, 20.0);
    job.batch.max_rows = 1000;
    let words = ["1000 messages", "Raise spec.batch.maxRows"];
    assert_verdict(
        &mut single_job(job, UNLIMITED),
        30..120,
        Verdict::HeldByBatchLimit,
        &words,
    );

    let mut world = single_job(steady(3, 20.0).max_megabytes(1), UNLIMITED);
    let words = ["Raise spec.batch.maxBytes"];
    assert_verdict(&mut world, 30..120, Verdict::HeldByBatchLimit, &words);

    let mut job = steady(3, 1.0).interval(120);
    job.max_lag = Duration::from_mins(1);
    let words = ["Lower spec.batch.maxInterval"];
    let mut world = single_job(job, UNLIMITED);
    assert_verdict(&mut world, 70..115, Verdict::HeldByBatchLimit, &words);
    assert_verdict(&mut world, 190..235, Verdict::HeldByBatchLimit, &words);
}

#[test]
fn one_hot_partition() {
    let mut job = steady(6, 100.0);
    job.topic.weights = vec![0.02, 0.02, 0.02, 0.02, 0.9, 0.02];
    let words = ["Partition 4", "producers' keys"];
    assert_verdict(
        &mut single_job(job, UNLIMITED),
        60..300,
        Verdict::HotPartition,
        &words,
    );
}

#[test]
fn the_loaders_cpu() {
    // The lanes of a pod share one core.
    let warehouse = with_cost(|load| BatchTime {
        encode: lane_time(load, 2.0 * f64::from(load.lanes_in_pod)),
        ..streaming(0.1)
    });
    let mut world = single_job(steady(24, 300.0), warehouse);
    assert_verdict(&mut world, 120..300, Verdict::LoaderCpu, &["more CPU"]);
}

#[test]
fn the_warehouse_applies_backpressure() {
    let warehouse = Scripted {
        refusal: |load| (load.began > 30.0).then_some(Reason::WarehouseOutOfMemory),
        ..UNLIMITED
    };
    let mut world = single_job(steady(6, 1.0), warehouse);
    let words = ["WarehouseOutOfMemory", "lower batch.maxBytes"];
    assert_verdict(&mut world, 45..50, Verdict::WarehousePushback, &words);
    let pool = world.pool_status();
    assert!(pool.size < 15 && pool.message.contains("WarehouseOutOfMemory"));
    assert_verdict(&mut world, 50..200, Verdict::WarehousePushback, &words);
    assert_eq!(
        world.pool_status().size,
        15,
        "one table's trouble holds the others back no longer"
    );
}

#[test]
fn the_warehouse_is_slow() {
    let warehouse = Scripted {
        cost: |load| streaming(lane_time(load, load.open.into()).as_secs_f64()),
        metrics: Metrics {
            cpu_percent: 97.0,
            ..IDLE
        },
        ..UNLIMITED
    };
    let mut world = single_job(steady(24, 300.0), warehouse);
    let words = ["97% of its CPU", "Add backends"];
    assert_verdict(&mut world, 150..300, Verdict::WarehouseSlow, &words);
}

#[test]
fn loads_hang() {
    let mut world = single_job(steady(3, 1.0), with_cost(|_| streaming(3600.0)));
    let words = ["No load has ended"];
    assert_verdict(&mut world, 32..200, Verdict::WarehouseSlow, &words);
}

#[test]
fn small_loads_take_long() {
    let job = steady(1, 0.01).interval(1);
    let mut world = single_job(job, with_cost(|_| streaming(8.0)));
    let words = ["takes 8s over a load of only"];
    assert_verdict(&mut world, 30..200, Verdict::WarehouseSlow, &words);
}

#[test]
fn one_slow_backend() {
    let warehouse = with_cost(|load| match load.backend {
        1 if load.began > 60.0 => streaming(20.0),
        _ => usual_cost(load),
    });
    let mut world = single_job(steady(6, 10.0).interval(2), warehouse);
    let late: Vec<_> = (120..600)
        .map(|second| world.run_until(second).status(0).diagnosis)
        .filter(|found| found.verdict != "Healthy")
        .collect();
    assert!(!late.is_empty());
    for found in late {
        assert_eq!(found.verdict, "SlowBackend", "{}", found.message);
        assert!(found.message.contains("be1:8040"));
    }
    let backends = world.pool_status().backends;
    let slow: Vec<_> = backends.iter().map(|backend| backend.slow).collect();
    assert_eq!(slow, [false, true, false]);
    let loads = || world.loads_begun(120.0..600.0);
    assert!(loads().filter(|l| l.load.backend == 1).count() * 10 < loads().count());
}

#[test]
fn loads_keep_failing() {
    let warehouse = Scripted {
        refusal: |_| Some(Reason::WarehouseBusy),
        ..UNLIMITED
    };
    let mut world = single_job(steady(6, 1.0), warehouse);
    assert_verdict(
        &mut world,
        20..120,
        Verdict::LoadsFailing,
        &["WarehouseBusy"],
    );
}

#[test]
fn kafka_is_slow() {
    let warehouse = with_cost(|load| BatchTime {
        kafka: lane_time(load, 5.0),
        ..streaming(0.1)
    });
    let mut world = single_job(steady(6, 100.0), warehouse);
    assert_verdict(
        &mut world,
        60..300,
        Verdict::KafkaSlow,
        &["waiting for Kafka"],
    );
}

#[test]
fn kafka_is_unreachable() {
    let mut world = single_job(steady(6, 0.0), UNLIMITED);
    let fault = Fault::new(Reason::KafkaUnreachable, "kafka:9092 refused");
    world.run_until(20).loaders[1].fault = Some(fault);
    let words = ["kafka:9092 refused", "source.brokers"];
    assert_verdict(&mut world, 25..60, Verdict::KafkaUnreachable, &words);
}

#[test]
fn rebalancing_too_often() {
    let mut world = single_job(steady(6, 1.0), UNLIMITED);
    for second in (10..=70).step_by(10) {
        for loader in &mut world.run_until(second).loaders {
            loader.rebalances += 1;
        }
    }
    assert_verdict(
        &mut world,
        75..120,
        Verdict::Rebalancing,
        &["session.timeout.ms"],
    );
    assert_verdict(&mut world, 140..160, Verdict::Healthy, &[]);
}

#[test]
fn halted_on_data() {
    let mut world = single_job(steady(6, 1.0), UNLIMITED);
    let halt = routineload_core::txn::Stop::bad_row(4.into(), 7, "it is not JSON").fault;
    world.run_until(20).loaders[1].partitions[1].halt = Some(halt);
    let words = ["partition 4 offset 7", "errors.skip"];
    assert_verdict(&mut world, 25..200, Verdict::HaltedOnData, &words);
    assert_eq!(world.status(0).slots.limit, 3, "its lag wins it no lanes");
}

#[test]
fn stalled() {
    let warehouse = Scripted {
        refusal: |_| Some(Reason::TableNotFound),
        ..UNLIMITED
    };
    let mut world = single_job(steady(6, 1.0), warehouse);
    assert_verdict(&mut world, 15..60, Verdict::Stalled, &["Create the table"]);
}
