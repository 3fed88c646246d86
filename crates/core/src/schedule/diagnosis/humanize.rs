//! Formats durations, counts, sizes and lists for people to read.

use std::time::Duration;

const MAX_LISTED: usize = 5;

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", (seconds + 30) / 60),
        seconds => format!("{:.1}h", seconds as f64 / 3600.0),
    }
}

pub fn count(n: f64) -> String {
    match n {
        ..1e4 => format!("{n:.0}"),
        ..1e6 => format!("{:.0}k", n / 1e3),
        ..1e9 => format!("{:.1}M", n / 1e6),
        _ => format!("{:.1}G", n / 1e9),
    }
}

/// A count with its noun, such as `1 message` or `12k messages`.
pub fn counted(n: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        count(n as f64),
        if n == 1 { "" } else { "s" }
    )
}

pub fn bytes(n: f64) -> String {
    match n {
        ..1024.0 => format!("{n:.0} B"),
        ..1_048_576.0 => format!("{:.0} KiB", n / 1024.0),
        ..1_073_741_824.0 => format!("{:.1} MiB", n / 1_048_576.0),
        _ => format!("{:.1} GiB", n / 1_073_741_824.0),
    }
}

pub fn percent(fraction: f64) -> String {
    format!("{:.0}%", fraction.min(1.0) * 100.0)
}

/// Joins the first few items with commas, and says how many more there are.
pub fn list(mut items: impl Iterator<Item = String>) -> String {
    let first: Vec<_> = items.by_ref().take(MAX_LISTED).collect();
    match items.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
