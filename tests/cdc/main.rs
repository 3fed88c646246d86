//! Change data capture from end to end: real MySQL and PostgreSQL, real Debezium and Kafka, loaders
//! that are killed, and a stand-in for each engine. `tests/e2e/cdc.rs` does the same on Kubernetes.

mod database;
mod job;
mod source;

use kit::{Broker, PATIENCE, eventually};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use standin::{Call, Effect, FakeWarehouse, Fault, Release};

use self::{
    job::Job,
    source::{Engine, Source},
};

fn every_table_equals_its_source(engine: Engine, rounds: usize, changes: usize) {
    let mut source = Source::start(engine, Broker::shared());
    let warehouses = [Release::Doris, Release::StarRocks]
        .map(|release| kit::warehouse(FakeWarehouse::builder().release(release)));
    let mut jobs = warehouses.each_ref().map(|warehouse| {
        let specs = source.prepare(warehouse).into_iter();
        specs
            .map(|spec| Job::new(warehouse, spec))
            .collect::<Vec<_>>()
    });
    jobs.iter_mut().flatten().for_each(Job::restart);

    // Each round kills the loaders of each engine, one of them within a transaction.
    let mut random = StdRng::seed_from_u64(source::seed());
    for _ in 0..rounds {
        let holds = warehouses.each_ref().map(|warehouse| {
            let fault = match random.random_range(0..3) {
                0 => Fault::after(Call::Load, Effect::Hold),
                1 => Fault::before(Call::Commit, Effect::Hold),
                _ => Fault::after(Call::Commit, Effect::Hold),
            };
            warehouse.inject(fault.times(1))
        });
        source.change(changes);
        for (hold, jobs) in holds.iter().zip(&mut jobs) {
            eventually("a request to kill a loader at", PATIENCE, || {
                hold.hits() == 1
            });
            jobs.iter_mut().for_each(Job::restart);
            hold.remove();
        }
    }

    for (warehouse, jobs) in warehouses.iter().zip(&mut jobs) {
        eventually("the tables to equal their sources", PATIENCE, || {
            jobs.iter().for_each(Job::assert_not_stopped);
            source.compare(warehouse)
        });
        jobs.iter_mut().for_each(Job::catch_up);
        let values = source.compare(warehouse).unwrap();
        let events: usize = source.topics.iter().map(|topic| topic.read().len()).sum();
        let release = warehouse.release();
        let kills = rounds * jobs.len();
        println!(
            "{engine:?} to {release:?}: {events} messages, {kills} loaders killed, {values} values equal"
        );
    }

    let warehouse = &warehouses[0];
    let job = &mut jobs[0][1];
    passes_over_events_with_no_row(&source, warehouse);
    halts_at_a_truncate(&source, job);
}

/// Debezium's other topics, read into a table that they must leave as it is.
fn passes_over_events_with_no_row(source: &Source, warehouse: &FakeWarehouse) {
    let prefix = &source.prefix;
    let mut topics = vec![
        format!("__debezium-heartbeat.{prefix}"),
        format!("{prefix}.transaction"),
    ];
    if source.server.engine == Engine::MySql {
        topics.push(prefix.clone());
    }
    for topic in topics {
        let spec = json!({
            "source": {"topic": topic},
            "target": {"table": source.copy_name(&source.tables[1])},
            "format": {"envelope": "Debezium"},
        });
        Job::new(warehouse, spec).catch_up();
    }
    source.compare(warehouse).unwrap();
}

fn halts_at_a_truncate(source: &Source, job: &mut Job<'_>) {
    source.server.run("TRUNCATE TABLE order_lines;");
    job.restart();
    let halt = eventually("the job to halt", PATIENCE, || job.stop_reason());
    let names_both = halt.to_lowercase().contains("truncate") && halt.contains("order_lines");
    assert!(names_both, "{halt}");

    // The checker, too, must see that the copy is not what the source holds. The loader must be gone, or a
    // partition that has not halted would load this row.
    job.kill();
    let row = "INSERT INTO order_lines VALUES (-1, 'a', 1, 1, 'b');";
    source.server.run(row);
    let differences = source.compare(job.warehouse).unwrap_err();
    assert!(differences[0].ends_with("is missing"), "{differences:?}");
    assert!(
        differences[1].ends_with("is not in the source"),
        "{differences:?}"
    );
}

/// One table's events stay whole, and the other's are flattened. Neither has `REPLICA IDENTITY FULL`.
#[test]
fn postgres_keeps_the_large_values_that_an_update_leaves_out() {
    let source = Source::with_documents(Broker::shared());
    for table in &source.tables {
        source.server.run(&format!(
            "INSERT INTO {0} SELECT id, 1, string_agg(md5(n::text), '') FROM generate_series(-3, -1) id, \
                 generate_series(1, 400) n GROUP BY id;
             UPDATE {0} SET version = 2 WHERE id < -1;
             DELETE FROM {0} WHERE id = -3;
             UPDATE {0} SET body = NULL WHERE id = -1;",
            table.name
        ));
    }
    let warehouse = kit::warehouse(FakeWarehouse::builder().release(Release::Doris));
    let specs = source.prepare(&warehouse).into_iter();
    let mut jobs = Vec::new();
    for (mut spec, envelope) in specs.zip(["Debezium", "DebeziumFlattened"]) {
        let table = spec["target"]["table"].as_str().unwrap();
        warehouse.execute(&format!(
            "ALTER TABLE shop.{table} ENABLE FEATURE \"UPDATE_FLEXIBLE_COLUMNS\""
        ));
        spec["format"]["envelope"] = json!(envelope);
        spec["load"]["partialUpdate"] = json!("Flexible");
        jobs.push(Job::new(&warehouse, spec));
    }
    jobs.iter_mut().for_each(Job::restart);
    eventually("the tables to equal their sources", PATIENCE, || {
        jobs.iter().for_each(Job::assert_not_stopped);
        source.compare(&warehouse)
    });
    for topic in &source.topics {
        let mut values = topic.read().into_iter().filter_map(|record| record.value);
        assert!(values.any(|value| String::from_utf8_lossy(&value).contains("unavailable_value")));
    }
}

#[test]
fn mysql_short() {
    every_table_equals_its_source(Engine::MySql, 2, 100);
}

#[test]
fn postgres_short() {
    every_table_equals_its_source(Engine::Postgres, 2, 100);
}

#[test]
#[ignore = "takes minutes: make cdc"]
fn mysql_long() {
    every_table_equals_its_source(Engine::MySql, 15, 200);
}

#[test]
#[ignore = "takes minutes: make cdc"]
fn postgres_long() {
    every_table_equals_its_source(Engine::Postgres, 15, 200);
}
