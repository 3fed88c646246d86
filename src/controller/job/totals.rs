//! The rows that a job has loaded, and whether it has lately left bad rows out.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use routineload_core::{JobPlan, config::plan::OnBadRow};

use crate::{
    api::status::{JobStatus, LeftOut, Loaded},
    controller::conditions::whole_second,
};

/// How long a bad row keeps a job from being Healthy. The alert on messages that are left out looks as far back.
const BAD_ROW_REPORTED_FOR: SignedDuration = SignedDuration::from_mins(15);

/// Adds the rows that the pool counts to the total in status. The pool's count starts again whenever the job joins it.
pub struct RowCounter {
    total: Option<Loaded>,
    last_in_pool: u64,
}

impl RowCounter {
    pub fn resume(total: Option<Loaded>) -> Self {
        Self {
            total,
            last_in_pool: 0,
        }
    }

    /// Returns the total. `in_pool` is `None` while the job is in no pool.
    pub fn update(
        &mut self,
        in_pool: Option<u64>,
        has_started: bool,
        now: Timestamp,
    ) -> Option<Loaded> {
        let in_pool = in_pool.unwrap_or(0);
        let added = in_pool.checked_sub(self.last_in_pool).unwrap_or(in_pool);
        self.last_in_pool = in_pool;
        if has_started {
            let since = Time(whole_second(now));
            let total = self.total.get_or_insert(Loaded { rows: 0, since });
            total.rows = total.rows.saturating_add_unsigned(added);
        }
        self.total.clone()
    }
}

/// The next `status.lastBadRow`. Under `onBadRow: Halt`, only messages that the user has named are skipped.
pub fn last_bad_row(
    previous: &JobStatus,
    left_out: Option<LeftOut>,
    plan: Option<&JobPlan>,
    now: Timestamp,
) -> Option<Time> {
    let skips = plan.is_some_and(|plan| matches!(plan.errors.on_bad_row, OnBadRow::Skip(_)));
    let has_risen = |(old, new): (LeftOut, LeftOut)| {
        new.dead_lettered > old.dead_lettered || (skips && new.skipped > old.skipped)
    };
    if previous.left_out.zip(left_out).is_some_and(has_risen) {
        Some(Time(whole_second(now)))
    } else {
        previous.last_bad_row.clone()
    }
}

/// The message of the verdict `BadRows`, if that applies.
pub fn recent_bad_rows(
    last: Option<&Time>,
    left_out: Option<LeftOut>,
    now: Timestamp,
) -> Option<String> {
    last.filter(|last| now.duration_since(last.0) < BAD_ROW_REPORTED_FOR)?;
    let LeftOut {
        skipped,
        dead_lettered,
        ..
    } = left_out?;
    let redrive = if dead_lettered > 0 {
        ", and then load the dead letters with routineload redrive"
    } else {
        ""
    };
    Some(format!(
        "The job keeps up, but has left out bad rows in the last 15 minutes: in all, {skipped} skipped and {dead_lettered} dead-lettered. \
         status.rejects says why. Fix the producer, the table or the mapping{redrive}."
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_outlasts_the_operator_and_the_jobs_place_in_the_pool() {
        let now = Timestamp::UNIX_EPOCH;
        let mut counter = RowCounter::resume(None);
        assert_eq!(counter.update(Some(0), false, now), None);
        let mut rows = |in_pool| counter.update(in_pool, true, now).unwrap().rows;
        assert_eq!(
            [Some(5), Some(5), Some(8), None, Some(9), Some(2)].map(&mut rows),
            [5, 5, 8, 8, 17, 19]
        );
        let mut restarted = RowCounter::resume(counter.total);
        assert_eq!(restarted.update(Some(1), true, now).unwrap().rows, 20);
    }

    #[test]
    fn a_dead_letter_is_reported_for_a_while_and_a_skip_that_the_user_named_is_not() {
        let now = Timestamp::UNIX_EPOCH;
        let plan = routineload_core::config::plan::example();
        let previous = JobStatus {
            left_out: Some(LeftOut::default()),
            ..JobStatus::default()
        };
        let counts = |skipped, dead_lettered| {
            Some(LeftOut {
                skipped,
                dead_lettered,
                lost: 0,
            })
        };
        assert_eq!(
            last_bad_row(&previous, counts(1, 0), Some(&plan), now),
            None
        );
        let last = last_bad_row(&previous, counts(0, 3), Some(&plan), now);
        let message = recent_bad_rows(last.as_ref(), counts(0, 3), now).unwrap();
        assert!(
            message.contains("0 skipped and 3 dead-lettered"),
            "{message}"
        );
        assert_eq!(
            recent_bad_rows(last.as_ref(), counts(0, 3), now + BAD_ROW_REPORTED_FOR),
            None
        );
    }
}
