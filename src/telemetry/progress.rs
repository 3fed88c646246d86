//! Tells a person at a terminal how far a long command has got. A pipe or a file gets nothing.

use std::{
    io::{IsTerminal, Write},
    time::{Duration, Instant},
};

use routineload_core::schedule::diagnosis::humanize::{count, duration};

const INTERVAL: Duration = Duration::from_secs(2);

/// Progress through some number of offsets. Each report is a line of its own, because log lines come between them.
pub struct Progress {
    what: String,
    began: Instant,
    /// `None` if standard error is no terminal.
    next_line_at: Option<Instant>,
    total: u64,
}

impl Progress {
    /// `what` begins each line, as in `auditing partition 3`.
    pub fn new(what: impl Into<String>) -> Self {
        let began = Instant::now();
        Self {
            what: what.into(),
            began,
            next_line_at: std::io::stderr().is_terminal().then(|| began + INTERVAL),
            total: 0,
        }
    }

    /// Starts the clock again, for work that begins only now.
    pub fn restart(&mut self) {
        *self = Self::new(std::mem::take(&mut self.what));
    }

    pub fn is_shown(&self) -> bool {
        self.next_line_at.is_some()
    }

    /// Records how many offsets are left, and prints a line if one is due. The most that were ever left is the total.
    pub fn set_left(&mut self, left: u64) {
        self.total = self.total.max(left);
        let Some(due) = self.next_line_at else { return };
        let now = Instant::now();
        if now >= due && self.total > 0 {
            self.next_line_at = Some(now + INTERVAL);
            let _ = writeln!(
                std::io::stderr(),
                "{}: {}",
                self.what,
                line(left, self.total, now - self.began)
            );
        }
    }
}

fn line(left: u64, total: u64, elapsed: Duration) -> String {
    let done = total - left;
    let percent = u128::from(done) * 100 / u128::from(total);
    let text = format!(
        "{} of {} offsets ({percent}%)",
        count(done as f64),
        count(total as f64)
    );
    match Duration::try_from_secs_f64(elapsed.as_secs_f64() * left as f64 / done as f64) {
        Ok(time) if left > 0 => format!("{text}, about {} left", duration(time)),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_is_given_once_there_is_a_pace() {
        let after = |left| line(left, 4000, Duration::from_secs(10));
        assert_eq!(after(4000), "0 of 4000 offsets (0%)");
        assert_eq!(after(3000), "1000 of 4000 offsets (25%), about 30s left");
        assert_eq!(after(1), "3999 of 4000 offsets (99%), about 0s left");
    }
}
