//! What the loader costs, beside its peers and a loop that only reads Kafka. `docs/performance.md` has the method.
//!
//! A filter picks parts by name: `make bench FILTER=idle`, or `make bench FILTER="'cost 66 B JSON'"`.
//! `PEERS=0` leaves the peers out, and `ROUTINELOAD_TEST_BINARY` names another build to measure.
//! `BASELINE` names a build to run beside it in the `cost` part.

mod chart;
mod compare;
mod floor;
mod footprint;
mod growth;
mod latency;
mod measure;
mod ours;
mod peers;
mod routing;
mod shapes;
mod sinks;
mod tables;
mod tls;

use kit::bench_is_selected;
use shapes::Feed;

/// The floor gets the loader's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    if let [_, mode, broker, topic, rows, sink] = &arguments[..]
        && mode == floor::MODE
    {
        return println!(
            "{}",
            floor::relay(broker, topic, rows.parse().unwrap(), sink)
        );
    }

    let feeds = Feed::all().filter(|feed| bench_is_selected(&format!("cost {feed}")));
    let feeds: Vec<_> = feeds.collect();
    if !feeds.is_empty() {
        compare::run(&feeds);
    }
    let parts: [(_, fn()); 8] = [
        ("tls", tls::run),
        ("latency", latency::run),
        ("footprint busy", footprint::busy),
        ("footprint compressed", footprint::compressed),
        ("footprint idle", footprint::idle),
        ("growth with work", growth::work),
        ("growth with slots", growth::slots),
        ("many tables", tables::run),
    ];
    for (name, run) in parts {
        if bench_is_selected(name) {
            run();
        }
    }
    routing::run();
}
