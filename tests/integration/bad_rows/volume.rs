//! A large topic in which one message in a thousand is bad. Only the warehouse can detect half of those.

use std::time::Instant;

use super::*;

fn is_bad(id: i64) -> bool {
    // Scattered: one in each thousand, at no fixed place.
    id % 1000 == id / 1000 * 617 % 1000
}

fn message(id: i64, with_bad: bool) -> Message {
    let fields = |id: &str, day, qty, note: &str| {
        Message::new(format!(
            r#"{{"id":{id},"day":"{day}","qty":{qty},"note":"{note}"}}"#
        ))
    };
    let text = id.to_string();
    let note = format!("n{}", id % 9973);
    match (with_bad && is_bad(id)).then_some(id / 1000 % 8) {
        None => fields(&text, "2026-03-04", "7", &note),
        Some(1) => fields(&text, "2026-03-04", r#""many""#, &note),
        Some(3) => fields("null", "2026-03-04", "7", &note),
        Some(5) => fields(&text, "2026-03-04", "7", &format!("{id:x<40}")),
        Some(7) => fields(&text, "1970-01-01", "7", &note),
        Some(_) => broken(id),
    }
}

/// Prints what it cost, and returns the number of loads.
fn load(count: i64, with_bad: bool) -> usize {
    let mut rig = rig("volume", 4);
    let dead = add_dead_letter_topic(&mut rig);
    rig.topic
        .produce((0..count).map(|id| message(id, with_bad)));
    let began = Instant::now();
    let cpu_before = kit::own_cpu_time();
    let mut loader = rig.spawn(&["run", "--until-caught-up"]);
    assert!(loader.wait(kit::PATIENCE).success(), "{}", loader.stderr());
    let took = began.elapsed();
    let loads = rig.warehouse.loads();
    println!(
        "bad rows: {with_bad}; {took:.1?}, {} loads, {} MB sent; CPU: stand-in {:.1?}, loader {:.1?}; {} MiB",
        loads.len(),
        loads.iter().map(|load| load.bytes).sum::<u64>() / 1_000_000,
        kit::own_cpu_time().saturating_sub(cpu_before),
        loader.cpu_time(),
        loader.peak_rss() >> 20,
    );

    let bad = if with_bad { count / 1000 } else { 0 };
    rig.assert_ids((0..count).filter(|&id| !(with_bad && is_bad(id))));
    assert_eq!(rig.warehouse.count("shop.events") as i64, count - bad);
    let dead_letters = dead.read();
    assert_eq!(
        (dead_letters.len() as i64, identities(&dead).len() as i64),
        (bad, bad)
    );
    for dead_letter in &dead_letters {
        let signs = [
            ("many", "qty"),
            ("null", "null"),
            ("xxx", "too long"),
            ("1970-", "partition"),
        ];
        let sign = signs
            .iter()
            .find(|(sign, _)| dead_letter.text().contains(sign));
        let reason = header(dead_letter, "reason");
        assert!(
            reason.contains(sign.map_or("JSON", |(_, why)| why)),
            "{reason}: {}",
            dead_letter.text()
        );
    }
    assert_eq!(rig.warehouse.open_transactions(), 0);
    loads.len()
}

#[test]
fn bad_rows_among_forty_thousand_take_a_few_loads() {
    let loads = load(40_000, true);
    assert!(loads <= 8, "{loads} loads");
}

#[test]
#[ignore = "a long run: see docs/coverage.md"]
fn a_million_rows_end_as_999_000_rows_and_1_000_dead_letters() {
    for _ in 0..3 {
        load(1_000_000, false);
        load(1_000_000, true);
    }
}
