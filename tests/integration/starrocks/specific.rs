//! Behaviour that is specific to StarRocks.

use kit::{Broker, Manifest, Message, PATIENCE, eventually, starrocks_release};
use routineload::warehouse::{CredentialsSource, Warehouse};
use routineload_core::{
    Reason,
    config::{plan::Destination, security::Credentials},
};
use serde_json::json;
use standin::{Call, Effect, FakeWarehouse, Fault, State};

use crate::harness::{EVENTS, Ended, Rig, assert_mentions};

const ACCOUNTS: &str = "(id BIGINT NOT NULL, name VARCHAR(20), version INT) PRIMARY KEY (id)";

fn accounts(rig: &Rig) -> Vec<String> {
    rig.warehouse.lines("SELECT * FROM shop.events ORDER BY id")
}

fn load(rig: &Rig, messages: &[&str]) {
    rig.topic
        .produce(messages.iter().copied().map(Message::new));
    rig.catch_up();
}

#[test]
fn a_successor_resolves_a_crash_at_every_step_through_a_follower() {
    let mut rig = Rig::on(
        Broker::shared(),
        FakeWarehouse::builder()
            .release(starrocks_release())
            .frontends(2),
        "sr-crashes",
        2,
        EVENTS,
    );
    rig.manifest.target["spec"]["frontends"] = json!([rig.warehouse.frontend_urls()[1]]);
    rig.shorten_session();
    let steps = [
        Fault::after(Call::Begin, Effect::Hold),
        Fault::during_load(Effect::Hold),
        Fault::after(Call::Load, Effect::Hold),
        Fault::before(Call::Commit, Effect::Hold),
        Fault::after(Call::Commit, Effect::Hold),
    ];
    rig.assert_recovers_from_crashes(steps);
}

#[test]
fn a_backend_that_restarts_unnoticed_holds_nothing_up() {
    let rig = Rig::new_on(starrocks_release(), "sr-restart", 1);
    let hold = rig
        .warehouse
        .inject(Fault::during_load(Effect::Hold).times(1));
    rig.produce(0..100);
    let loader = rig.spawn(&["run", "--until-caught-up"]);
    eventually("an open load", PATIENCE, || hold.hits() == 1);
    let backend = rig.warehouse.backend(rig.warehouse.loads()[0].backend);
    backend.kill_unnoticed();
    backend.revive();
    assert_eq!(Ended::of(loader).code, Some(0));
    rig.assert_ids(0..100);
    assert_eq!(rig.warehouse.transactions()[0].state, State::Prepare);
}

#[test]
fn a_batch_that_the_filter_empties_is_skipped() {
    let mut rig = Rig::new_on(starrocks_release(), "sr-emptied", 1);
    rig.edit(json!({"where": "id >= 20", "batch": {"maxRows": 10}}));
    rig.produce(0..30);
    let ended = rig.catch_up();
    rig.assert_ids(20..30);
    assert_eq!(rig.group.lag(&rig.topic), Some(0));
    assert!(
        ended.logs("batch not committed").is_empty(),
        "{}",
        ended.stderr
    );
}

#[test]
fn a_large_batch_goes_in_several_requests_of_one_transaction() {
    let rig = Rig::new_on(starrocks_release(), "sr-large", 1);
    rig.warehouse
        .configure(|settings| settings.record_requests = true);
    let padding = "x".repeat(500_000);
    let message = |id| Message::new(format!(r#"{{"id":{id},"padding":"{padding}"}}"#));
    rig.topic.produce((0..80).map(message));
    rig.catch_up();
    rig.assert_ids(0..80);
    let requests = rig.warehouse.requests().into_iter();
    let bodies = requests.filter(|request| request.path.ends_with("/transaction/load"));
    assert_eq!((bodies.count(), rig.warehouse.transactions().len()), (2, 1));
}

#[test]
fn a_change_stream_upserts_and_deletes_and_a_payload_cannot() {
    let mut rig = Rig::with_table_on(starrocks_release(), "sr-changes", 1, ACCOUNTS);
    load(
        &rig,
        &[r#"{"id":1,"name":"a"}"#, r#"{"id":2,"name":"b","__op":0}"#],
    );
    rig.edit(json!({"errors": {"onBadRow": "Skip"}}));
    load(&rig, &[r#"{"id":2,"name":"x","__op":1}"#]);
    assert_eq!(accounts(&rig), ["1|a|NULL", "2|b|NULL"]);

    rig.edit(json!({"format": {"envelope": "Debezium"}, "errors": null}));
    load(
        &rig,
        &[
            r#"{"op":"d","before":{"id":1},"after":null}"#,
            r#"{"op":"u","after":{"id":2,"name":"c"}}"#,
        ],
    );
    assert_eq!(accounts(&rig), ["2|c|NULL"]);

    let columns = json!([{"name": "id"}, {"name": "name"}, {"name": "kind"}]);
    rig.edit(json!({"format": {"envelope": null}, "columns": columns, "load": {"mergeType": "Merge", "deleteWhere": "kind = 'D'"}}));
    load(&rig, &[r#"{"id":2,"kind":"D"}"#, r#"{"id":3,"name":"d"}"#]);
    assert_eq!(accounts(&rig), ["3|d|NULL"]);
}

#[test]
fn a_partial_update_keeps_other_columns_and_a_sequence_keeps_the_newest() {
    let mut rig = Rig::with_table_on(starrocks_release(), "sr-partial", 1, ACCOUNTS);
    rig.edit(json!({"load": {"sequenceColumn": "version"}}));
    load(
        &rig,
        &[
            r#"{"id":1,"name":"new","version":2}"#,
            r#"{"id":1,"name":"old","version":1}"#,
        ],
    );
    assert_eq!(accounts(&rig), ["1|new|2"]);

    rig.edit(json!({"columns": [{"name": "id"}, {"name": "version"}], "load": {"sequenceColumn": null, "partialUpdate": "Fixed"}}));
    load(&rig, &[r#"{"id":1,"version":7}"#]);
    assert_eq!(accounts(&rig), ["1|new|7"]);

    rig.edit(json!({"columns": [{"name": "id"}, {"name": "Version"}]}));
    load(&rig, &[r#"{"id":1,"version":8}"#]);
    assert_eq!(accounts(&rig), ["1|new|8"]);
}

#[test]
fn deletes_never_reach_a_table_that_would_store_them_as_rows() {
    let mut rig = Rig::new_on(starrocks_release(), "sr-no-key", 1);
    rig.warehouse.execute("REVOKE SELECT ON shop.* FROM loader");
    rig.edit(json!({"format": {"envelope": "Debezium"}}));
    rig.topic
        .produce([Message::new(r#"{"op":"d","before":{"id":1}}"#)]);
    assert_mentions(
        &rig.fail_to_catch_up(),
        &["TableMismatch", "primary-key table"],
    );
    assert_eq!((rig.ids().len(), rig.warehouse.open_transactions()), (0, 0));
}

#[test]
fn a_missing_field_is_null_and_a_timestamp_stays_in_utc() {
    let mut rig = Rig::with_table_on(
        starrocks_release(),
        "sr-values",
        1,
        "(id INT, tier VARCHAR(8) DEFAULT 'free', at DATETIME)",
    );
    rig.edit(json!({"metadataColumns": {"timestamp": "at"}, "load": {"timeZone": "+08:00"}}));
    rig.topic
        .produce([Message::new(r#"{"id":1}"#).timestamp(1000)]);
    rig.catch_up();
    assert_eq!(accounts(&rig), ["1|NULL|1970-01-01 00:00:01"]);
}

#[test]
fn a_live_check_of_a_compressed_job_commits_nothing() {
    let mut rig = Rig::new_on(starrocks_release(), "sr-check", 1);
    rig.edit(json!({"format": {"type": "Csv"}, "columns": [{"name": "id"}], "load": {"compression": "Gzip"}}));
    rig.topic.produce([Message::new("1")]);
    let ended = rig.command(&["check", "--live"]);
    assert_eq!(ended.code, Some(0), "{}{}", ended.stdout, ended.stderr);
    assert_eq!((rig.ids().len(), rig.warehouse.open_transactions()), (0, 0));
}

#[test]
fn a_target_with_the_wrong_engine_is_told_so() {
    let mut rig = Rig::new_on(starrocks_release(), "sr-engine", 1);
    rig.manifest.target["spec"]["engine"] = json!("Doris");
    rig.start()
        .wait_for_stderr("answers as StarRocks does", PATIENCE);
}

#[test]
fn nodes_are_found_with_the_grant_to_list_them_or_only_to_load() {
    let rig = Rig::new_on(starrocks_release(), "sr-nodes", 1);
    rig.warehouse.backend(1).kill();
    rig.warehouse
        .backend(2)
        .configure(|backend| backend.compaction_score = 70);
    let target = serde_json::from_value(rig.manifest.target.clone()).unwrap();
    let endpoints = routineload::api::endpoints(&target).unwrap();
    let client = |username: &str, password: &str| {
        let username = username.into();
        let password = password.into();
        Warehouse::new(
            &endpoints,
            CredentialsSource::Fixed(Credentials { username, password }),
        )
        .unwrap()
    };
    let table = Destination {
        target: "analytics".into(),
        database: "shop".into(),
        table: "events".into(),
    };
    let address = |index| rig.warehouse.backend(index).address().to_string();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for shared_data in [false, true] {
            rig.warehouse
                .configure(|settings| settings.cloud = shared_data);
            let nodes = client("root", "").backends(None).await.unwrap();
            assert_eq!(
                nodes.iter().map(|node| node.alive).collect::<Vec<_>>(),
                [true, false, true]
            );
        }
        let loader = client(Manifest::USER, Manifest::PASSWORD);
        assert_eq!(
            loader.backends(None).await.unwrap_err().reason,
            Reason::WarehouseAccessDenied
        );
        let seen = loader.backends(Some(&table)).await.unwrap();
        let mut alive = [address(0), address(2)];
        alive.sort();
        assert_eq!(
            seen.into_iter()
                .map(|node| node.address)
                .collect::<Vec<_>>(),
            alive
        );

        let sample = loader.sample(&address(2)).await.unwrap();
        assert!(sample.cpu.is_some() && sample.compaction_score == Some(70.0));
    });
}

#[test]
fn an_auto_increment_column_takes_the_rows_values_or_numbers_the_rows_that_have_none() {
    let keyed = "(id BIGINT NOT NULL AUTO_INCREMENT, name VARCHAR(8)) UNIQUE KEY (id)";
    let unkeyed = "(name VARCHAR(8), id BIGINT NOT NULL AUTO_INCREMENT) DUPLICATE KEY (name)";
    let given = [r#"{"id":70,"name":"a"}"#, r#"{"id":70,"name":"b"}"#];
    let table = |rig: &Rig| {
        rig.warehouse
            .lines("SELECT id, name FROM shop.events ORDER BY name")
    };
    for (columns, messages, expected) in [
        (keyed, given, &["70|b"][..]),
        (unkeyed, given, &["70|a", "70|b"]),
        (
            keyed,
            [r#"{"name":"a"}"#, r#"{"name":"b"}"#],
            &["1|a", "2|b"],
        ),
    ] {
        let rig = Rig::with_table_on(starrocks_release(), "sr-numbered", 1, columns);
        load(&rig, &messages);
        assert_eq!(table(&rig), expected);
    }
}

#[test]
fn a_generated_column_stays_out_of_the_list_of_fields() {
    let table = "(id INT, twice INT AS (id * 2), _offset BIGINT) DUPLICATE KEY (id)";
    let mut rig = Rig::with_table_on(starrocks_release(), "sr-generated", 1, table);
    rig.edit(json!({"format": {"type": "Csv"}, "metadataColumns": {"offset": "_offset"}}));
    load(&rig, &["4"]);
    assert_eq!(rig.warehouse.lines("SELECT * FROM shop.events"), ["4|8|0"]);
}

#[test]
fn the_hidden_column_of_a_partition_expression_stays_out_of_the_list_of_fields() {
    let table = "(id INT, ts BIGINT NOT NULL, _offset BIGINT) DUPLICATE KEY (id) PARTITION BY from_unixtime(ts)";
    let mut rig = Rig::with_table_on(starrocks_release(), "sr-hidden", 1, table);
    rig.edit(json!({"format": {"type": "Csv"}, "metadataColumns": {"offset": "_offset"}}));
    load(&rig, &["4\t60"]);
    let rows = rig
        .warehouse
        .lines("SELECT id, ts, _offset FROM shop.events");
    assert_eq!(rows, ["4|60|0"]);
}

#[test]
fn a_boolean_loads_into_a_number_column() {
    let rig = Rig::with_table_on(
        starrocks_release(),
        "sr-boolean",
        1,
        "(id INT, paid TINYINT, note VARCHAR(8))",
    );
    let messages = [
        r#"{"id":1,"paid":true,"note":"true"}"#,
        r#"{"id":2,"paid":false,"note":""}"#,
    ];
    load(&rig, &messages);
    let rows = rig.warehouse.lines("SELECT * FROM shop.events ORDER BY id");
    assert_eq!(rows, ["1|1|true", "2|0|"]);
}
