//! The exactly-once protocol: a two-phase commit between the warehouse and Kafka's committed offsets.
//!
//! [`TxnCoordinator`] is a state machine with no I/O. A *driver* (the loader, or the simulation) passes
//! it [`Event`]s and carries out the [`Effect`]s that it returns.
//!
//! Each partition's checkpoint is its committed offset together with a
//! [marker](crate::checkpoint::marker) in that offset's metadata. The checkpoint also serves as the
//! coordinator's write-ahead log, so the protocol needs no other storage.
//!
//! # Flow
//! A batch is one warehouse transaction, named by a unique label, over offset ranges of one or more
//! partitions. It takes five steps, three of which are offset commits:
//!
//! | Step | Where | Action | After a crash here, the next owner |
//! |---|---|---|---|
//! | 1. Record the label | Kafka | Commit the *start* offsets, with the label in `open` | aborts the label |
//! | 2. Prepare | warehouse | Stream the rows into a transaction, and prepare it | aborts the label |
//! | 3. Write the commit intent | Kafka | Commit the *start* offsets, with the batch in `pending` | resolves the transaction |
//! | 4. Commit | warehouse | Commit the transaction | resolves the transaction |
//! | 5. Commit the offsets | Kafka | Commit the *end* offsets, without the intent | continues from there |
//!
//! Each step starts only after the one before it is acknowledged. A partition's next batch may run
//! steps 1 and 2 while the previous batch is in steps 3 and 4. Under `delivery: AtLeastOnce`, step 2
//! commits the rows, and steps 3 and 4 are omitted.
//!
//! The steps do not write markers themselves. A partition's checkpoint is computed from its state, and
//! one offset commit at a time stores the checkpoints that differ from what Kafka is known to hold. A
//! single commit can therefore carry step 5 of one batch and step 3 of the next.
//!
//! # Recovery
//! A commit intent in a newly assigned partition's marker means that the transaction is *in doubt*. The
//! new owner never commits it. It aborts the transaction, which fences the previous owner and has no
//! effect if that owner has already committed, and then reads the final state. The partition continues
//! from the batch's end if the state is committed, and from its start if it is aborted. If the
//! warehouse no longer knows the label, [`in_doubt`] looks for proof in the table.
//!
//! # Guarantees
//! Under `delivery: ExactlyOnce`:
//! - A transaction is committed only after its intent is stored for every partition that it covers.
//! - A committed offset passes a message only once the message's rows are committed, or the job's spec
//!   says to leave the message out. A bad row's dead letter is stored first.
//! - A partition's batches are committed in offset order.
//! - An outcome is never guessed. A range in doubt is loaded again only if its transaction was aborted,
//!   or if a second load cannot change the table. Otherwise its partitions halt until there is proof,
//!   or until `recovery.batches` gives the outcome.
//!
//! `docs/guarantee.md` lists the limits of these guarantees.
//!
//! # What the driver must do
//! - Answer every [`Effect`] that is a request with exactly one [`Event`], even if the request fails.
//!   Each effect names the event that answers it.
//! - Fence offset commits. Send one only if [`AssignmentEpochs`] holds all of its [`FencingToken`]s,
//!   and let no rebalance callback run between that check and the commit's result.
//! - Report every assignment and revocation, and poll the watermarks of its partitions.
//! - Pass each message of a load through [`PartitionProgress`], in offset order.
//! - Drain [`TxnCoordinator::poll_effect`] after every call, and call [`TxnCoordinator::tick`] at
//!   [`TxnCoordinator::next_wake`].
//!
//! # Files
//! | File | Place in the flow |
//! |---|---|
//! | `coordinator` | The entry points, and the transitions from one step to the next |
//! | `messages`, `settings` | The interface to the driver |
//! | `batch`, `partition` | The state of one batch, and of one partition |
//! | `markers`, `fencing` | Steps 1, 3 and 5, and reading checkpoints after an assignment |
//! | `progress`, `load_result` | Step 2: the rules that the driver applies during a load |
//! | `load`, `bad_rows` | The end of step 2: what follows a load that succeeded or failed |
//! | `outcome`, `in_doubt` | Step 4, aborts, and recovery |
//! | `resume`, `backoff` | Resuming a halted partition, and retry delays |
//! | `routed` | The same flow for each table of a topic whose messages are routed to many |
//! | `topic_coordinator` | One interface to both kinds of topic |

mod backoff;
mod bad_rows;
mod batch;
mod coordinator;
mod fencing;
pub mod in_doubt;
mod load;
mod load_result;
mod markers;
mod messages;
mod outcome;
mod partition;
mod progress;
mod resume;
mod routed;
mod settings;
#[cfg(test)]
mod tests;
mod topic_coordinator;

pub use backoff::Backoff;
pub use coordinator::TxnCoordinator;
pub use fencing::{AssignmentEpochs, FencingToken};
pub use load_result::{DlqStatus, LoadResult};
pub use messages::{
    BadRowState, BatchId, Bisected, Effect, Event, LoadOrder, Notice, Reached, Ready, Stop,
    Streamed,
};
pub use progress::{Disposition, PartitionProgress};
pub use routed::{RoutedCoordinator, TableBatch};
pub use settings::TxnSettings;
pub use topic_coordinator::TopicCoordinator;

pub use crate::config::plan::MAX_MARKER_BYTES;
