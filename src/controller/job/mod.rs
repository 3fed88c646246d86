//! The controller of one `RoutineLoadJob`. Start at [`reconcile`].

mod apply;
mod backfill;
mod decide;
pub mod delete_group;
mod group_conflicts;
mod lag;
mod lookups;
mod observed;
mod open_transactions;
mod peers;
mod placement;
mod pod_check;
mod positions;
mod progress;
mod reconcile;
mod render;
mod rollout;
mod secret_advice;
mod secrets;
mod status;
mod table_check;
mod tables;
mod topics;
mod topics_record;
mod totals;
mod warnings;

use std::sync::Arc;

use routineload_core::config::plan::JobId;
use tokio::sync::Notify;

use self::reconcile::JobController;
use super::{context::Context, tick};

/// The label that holds the job's name, on its Deployment and its pods.
pub const JOB_LABEL: &str = "routineload.dev/job";

/// Reconciles the job with this uid until it is gone. `wake` is notified when a watch sees a change.
pub async fn run(context: Arc<Context>, id: JobId, uid: String, wake: Arc<Notify>) {
    let current = || {
        context
            .job(&id)
            .filter(|job| job.metadata.uid.as_ref() == Some(&uid))
    };
    let Some(job) = current() else { return };
    let mut controller = JobController::new(&context, &id, &uid, &job, wake.clone());
    drop(job);
    while let Some(job) = current() {
        let requeue_after = controller.reconcile(&job).await;
        tick::wait_for_change(&wake, requeue_after).await;
    }
}
