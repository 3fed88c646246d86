//! The bad-row policies `Halt` and `Skip`.

use kit::{PATIENCE, eventually};
use standin::{Call, Effect, Fault};

use super::*;
use crate::harness::{assert_mentions, wait_for_metrics};

#[test]
fn a_halt_names_its_offset_and_stops_only_its_partition_until_one_edit_skips_it() {
    let mut rig = rig("halt", 2);
    let wrong = Message::new(r#"{"id":4,"day":"2026-03-04","qty":"many"}"#);
    let first = [row(0), row(1), broken(2), row(3), wrong, row(5)];
    rig.topic.produce(first.map(|message| message.partition(0)));
    rig.topic.produce((10..20).map(|id| row(id).partition(1)));

    let error = rig.fail_to_catch_up();
    assert_mentions(
        &error,
        &[
            "BadRow",
            "{errors: {skip: [{partition: 0, from: 2, to: 2, topicId: ",
        ],
    );
    rig.assert_ids((0..2).chain(10..20));

    rig.edit(json!({"errors": {"skip": [{"partition": 0, "from": 2}]}}));
    let error = rig.fail_to_catch_up();
    assert_mentions(
        &error,
        &[
            "partition 0 offset 4",
            rig.by_engine("column(qty)", "column=qty"),
        ],
    );
    rig.assert_ids([0, 1, 3].into_iter().chain(10..20));

    rig.edit(json!({"errors": {"skip": [{"partition": 0, "from": 2, "to": 4}]}}));
    rig.catch_up();
    rig.assert_ids([0, 1, 3, 5].into_iter().chain(10..20));
    assert_eq!(left_out(&rig, "skipped"), 2);
}

#[test]
fn a_halt_ends_by_itself_once_the_table_is_fixed() {
    let rig = rig("halt-cured", 1);
    rig.topic
        .produce([row(0), dated(1, 2099), dated(2, 2099), row(3)]);
    let mut loader = rig.start();
    loader.wait_for_stderr("partition halted", PATIENCE);
    rig.assert_ids([0]);
    add_partition(&rig, 2099);
    rig.wait_until_committed();
    rig.assert_ids(0..4);
}

#[test]
fn skips_are_counted_with_their_reasons_and_their_limit_outlasts_a_restart() {
    let mut rig = rig("skip", 1);
    rig.edit(json!({"errors": {"onBadRow": "Skip", "maxBadRows": 3, "maxBadRatio": 0}}));
    rig.topic
        .produce([row(0), broken(1), dated(2, 1970), row(3)]);
    let bad = rig.catch_up().logs("bad row");
    assert_eq!(
        (&bad[0]["offset"], &bad[1]["offset"]),
        (&json!(1), &json!(2))
    );
    assert_mentions(
        &bad[1].to_string(),
        &[rig.by_engine("no partition", "out of partition ranges")],
    );
    assert_eq!(left_out(&rig, "skipped"), 2);

    rig.topic.produce([broken(4), row(5), broken(6), row(7)]);
    let error = rig.fail_to_catch_up();
    assert_mentions(
        &error,
        &["TooManyBadRows", "offset 6", "errors.maxBadRows (3)"],
    );
    rig.assert_ids([0, 3, 5]);

    rig.edit(json!({"errors": {"maxBadRows": 4}}));
    rig.catch_up();
    rig.assert_ids([0, 3, 5, 7]);
    assert_eq!(left_out(&rig, "skipped"), 4);
}

#[test]
fn every_row_of_a_message_stays_out_with_its_bad_one() {
    let mut rig = rig("several-rows", 1);
    rig.edit(json!({"errors": {"onBadRow": "Skip"}, "format": {"type": "Csv", "separator": ","}}));
    rig.edit(
        json!({"columns": [{"name": "id"}, {"name": "qty"}], "load": {"compression": "Gzip"}}),
    );
    let values = ["0,1\n1,1", "2,1\n3,many\n4,1", "5,1"];
    rig.topic.produce(values.map(Message::new));
    rig.catch_up();
    rig.assert_ids([0, 1, 5]);
    assert_eq!(left_out(&rig, "skipped"), 1);
}

#[test]
fn a_successor_aborts_the_probe_that_a_crash_left_prepared() {
    let mut rig = rig("probe-crash", 1);
    rig.edit(json!({"errors": {"onBadRow": "Skip"}}));
    rig.topic
        .produce([row(0), row(1), dated(2, 1970), dated(3, 1970)]);
    // With no log the rows are halved. The third abort is that of the first half, which is clean.
    rig.warehouse
        .inject(Fault::before(Call::ErrorLog, Effect::Http(404)));
    let refusal = rig
        .warehouse
        .inject(Fault::before(Call::Abort, Effect::Http(503)).skip(2));
    let mut loader = rig.start();
    eventually("the probe's abort", PATIENCE, || refusal.hits() > 0);
    loader.kill();
    refusal.remove();
    assert_eq!(rig.warehouse.open_transactions(), 1);

    rig.catch_up();
    rig.assert_ids(0..2);
    assert_eq!(rig.warehouse.open_transactions(), 0);
}

#[test]
fn a_table_that_refuses_probes_is_searched_by_halves() {
    let table = "(id BIGINT NOT NULL, qty INT) UNIQUE KEY (id) \
                 PROPERTIES ('enable_unique_key_merge_on_write' = 'true')";
    let cloud = standin::FakeWarehouse::builder().configure(|settings| settings.cloud = true);
    let mut rig = Rig::on(Broker::shared(), cloud, "halves", 1, table);
    rig.edit(json!({"delivery": "AtLeastOnce"}));
    let dead = add_dead_letter_topic(&mut rig);
    let qty = |id| if id == 11 { r#""many""# } else { "1" };
    let message = |id| Message::new(format!(r#"{{"id":{id},"qty":{}}}"#, qty(id)));
    rig.topic.produce((0..16).map(message));
    rig.catch_up();
    rig.assert_ids((0..16).filter(|&id| id != 11));
    assert_eq!(offsets(&dead), [11]);
}

#[test]
fn metrics_count_what_was_left_out_and_the_probes() {
    let mut rig = rig("bad-metrics", 1);
    add_dead_letter_topic(&mut rig);
    rig.topic.produce([row(0), broken(1), dated(2, 1970)]);
    let (_loader, address) = rig.start_listening();
    wait_for_metrics(
        address,
        &[
            "routineload_left_out_messages_total{why=\"dead_lettered\"} 2\n",
            "routineload_probes_total 2\n",
        ],
    );
}
