//! Starts the requests that a pipeline's coordinator asks for, and takes their results.

use std::time::Instant;

use routineload_core::{
    Fault, Reason, TableKey,
    txn::{BatchId, Effect, Event, LoadOrder, RoutedCoordinator},
};
use tokio::task::AbortHandle;

use super::{Completion, Pipeline, Shared};
use crate::{
    kafka::Requester,
    loader::{
        attempt::Attempt,
        load::{Control, Load},
        messages::Messages,
        table_change,
        table_loads::TableChange,
    },
};

pub(super) fn spawn(
    requester: &Requester,
    shared: &mut Shared<'_>,
    request: impl Future<Output = Completion> + Send + 'static,
) -> AbortHandle {
    let requester = requester.clone();
    shared
        .requests
        .spawn(async move { (requester, request.await) })
}

impl Pipeline {
    /// Starts the I/O that the coordinator has asked for.
    pub(super) fn run_effects(&mut self, shared: &mut Shared<'_>) {
        while let Some((table, effect)) = self.coordinator.poll_effect() {
            let job = self.loads(table.as_ref()).table.job.clone();
            match effect {
                Effect::ReadMarkers(tokens) => shared.member.read(self.requester.clone(), tokens),
                Effect::WriteMarkers(offsets) => {
                    shared.member.write(self.requester.clone(), offsets);
                }
                Effect::Load(order) => self.start_load(table, order, shared),
                Effect::CutShort(id) => self.control(id).cut_short.cancel(),
                Effect::Cancel(id) => self.control(id).cancel.cancel(),
                Effect::Commit(id, txn) => self.end_transaction(id, shared, async move {
                    let state = job.warehouse.commit(&job.plan.destination.database, &txn);
                    Event::TxnState(id, state.await)
                }),
                Effect::Abort(id, txn) => {
                    // One of several tables has had no check at startup, from which a client learns how to
                    // reach the backends. Any error of that check shows in the abort too.
                    let is_one_of_several = job.whole.is_some() || table.is_some();
                    let is_first_request = is_one_of_several && !self.in_flight.contains_key(&id);
                    self.end_transaction(id, shared, async move {
                        if is_first_request {
                            let _ = job.warehouse.check_credentials(&job.plan.destination).await;
                        }
                        let state = job.warehouse.abort(&job.plan.destination.database, &txn);
                        Event::TxnState(id, state.await)
                    });
                }
                Effect::QueryLabel(id, query) => {
                    spawn(&self.requester, shared, async move {
                        let found = job.warehouse.query_label(&job.plan.destination, &query);
                        Completion::Answered(Box::new(Event::LabelQueried(id, found.await)))
                    });
                }
                Effect::Finished(id, failure) => self.finish_batch(id, failure.as_ref(), shared),
                Effect::Notify(notice) => {
                    shared
                        .telemetry
                        .notice(self.key, table.as_ref(), notice, &job.findings);
                }
            }
        }
    }

    /// Starts the change to each table that waits for one, once it has no batch in flight.
    pub(super) fn start_table_changes(&mut self, shared: &mut Shared<'_>) {
        for key in &self.changing {
            let is_idle = self.in_flight.values().all(|batch| batch.table != *key);
            let is_due = |change: &mut _| matches!(change, TableChange::Waiting(_)) && is_idle;
            if let Some(loads) = self.tables.get_mut(key)
                && let Some(TableChange::Waiting(source)) = loads.change.take_if(is_due)
            {
                let (change, key) = (
                    table_change::apply(loads.table.clone(), source),
                    key.clone(),
                );
                let running = spawn(&self.requester, shared, async {
                    change.await;
                    Completion::TableChanged(key)
                });
                loads.change = Some(TableChange::Running(running));
            }
        }
    }

    pub fn on_completion(&mut self, completion: Completion, shared: &mut Shared<'_>, now: Instant) {
        self.next_tick = Some(now);
        let event = match completion {
            Completion::TableChanged(key) => {
                self.loads(key.as_ref()).change = None;
                return self.set_changing(key, false, now);
            }
            Completion::SchemaRechecked(key) => {
                return self.loads(key.as_ref()).is_rechecking_schema = false;
            }
            Completion::Answered(event) => *event,
            Completion::Read(id, read) => {
                self.idle_router = read.router;
                self.shared_read = Some((id, read.messages));
                let event = self.on_attempt(id, None, read.attempt, shared, now);
                let closed_by = self.in_flight.get(&id).map(|read| read.summary.closed_by);
                self.read_closed_by = closed_by.unwrap_or(self.read_closed_by);
                event
            }
            Completion::Loaded(id, key, attempt) => {
                self.on_attempt(id, key.as_ref(), *attempt, shared, now)
            }
        };
        self.coordinator.handle(event, now);
    }

    /// Keeps what an attempt has finished with, and returns its result for the coordinator.
    fn on_attempt(
        &mut self,
        id: BatchId,
        key: Option<&TableKey>,
        mut attempt: Attempt,
        shared: &mut Shared<'_>,
        now: Instant,
    ) -> Event {
        let loads = self.loads(key);
        loads.last_load = now;
        let (messages, encoder) = attempt
            .lane
            .take()
            .map(|lane| (lane.messages, lane.encoder))
            .unzip();
        loads.idle_encoders.extend(encoder);
        let reader = messages.and_then(Messages::into_reader);
        if let Some(reader) = reader.or(attempt.reader.take()) {
            shared.readers.put(reader, now);
        }
        shared.dispatcher.observe_queue(attempt.stats.reader_memory);
        if let Some(source) = attempt.stats.table_change.take() {
            loads.change.get_or_insert(TableChange::Waiting(source));
            self.set_changing(key.cloned(), true, now);
        }
        shared
            .telemetry
            .load_ended(self.key, key, &mut attempt.stats);
        if let Some(batch) = self.in_flight.get_mut(&id) {
            batch.loaded(&attempt);
        }
        Event::Loaded(id, attempt.stats.streamed, attempt.result)
    }

    /// A table begins no batch while it waits for a change.
    fn set_changing(&mut self, key: Option<TableKey>, is_changing: bool, now: Instant) {
        if let Some((key, routed)) = key.as_ref().zip(self.coordinator.routed_mut()) {
            routed.set_paused(key, is_changing, now);
        }
        if is_changing {
            self.changing.insert(key);
        } else {
            self.changing.remove(&key);
        }
    }

    /// Gives up the batches that are still in flight, and frees their slots.
    pub fn close(&mut self, shared: &mut Shared<'_>) {
        let fault = Fault::new(
            Reason::TransactionAborted,
            "the loader left with the batch open; the next owner resolves it",
        );
        while let Some(&id) = self.in_flight.keys().next() {
            self.control(id).cancel.cancel();
            self.finish_batch(id, Some(&fault), shared);
        }
        self.tables.clear();
    }

    /// An inherited batch has no load, so cancelling its control does nothing.
    fn control(&self, id: BatchId) -> Control {
        let batch = self.in_flight.get(&id);
        batch.map(|batch| batch.control.clone()).unwrap_or_default()
    }

    fn start_load(&mut self, key: Option<TableKey>, order: LoadOrder, shared: &mut Shared<'_>) {
        let id = order.batch;
        if let Some(batch) = self.in_flight.get_mut(&id) {
            batch.summary.label.clone_from(&order.label);
            batch.end_step();
        }
        // A slow backend still gets a few loads, or its recovery would go unnoticed.
        let slow_backends = if rand::random_ratio(1, 8) {
            Vec::new()
        } else {
            shared.dispatcher.slow_backends().to_vec()
        };
        let load = Load {
            table: self.loads(key.as_ref()).table.clone(),
            order,
            control: self.control(id),
            topic_id: self.topic_id.clone(),
            slow_backends,
        };
        if self.is_routed() && key.is_none() {
            self.shared_read = None;
            let read = load.read_shared(shared.readers.take(), self.idle_router.take());
            spawn(&self.requester, shared, async move {
                Completion::Read(id, Box::new(read.await))
            });
            return;
        }
        // Once a read is over, its partitions may have had another owner, and other routes.
        let current = self
            .coordinator
            .routed()
            .and_then(RoutedCoordinator::current_read);
        let read = self
            .shared_read
            .as_ref()
            .filter(|(read, _)| Some(*read) == current);
        let in_memory = read
            .zip(key.as_ref())
            .and_then(|((_, read), key)| read.of(key, &load.order.ranges));
        let reader = in_memory.is_none().then(|| shared.readers.take()).flatten();
        let attempt = load.run(
            in_memory,
            reader,
            self.loads(key.as_ref()).idle_encoders.pop(),
        );
        spawn(&self.requester, shared, async move {
            Completion::Loaded(id, key, Box::new(attempt.await))
        });
    }

    fn end_transaction(
        &mut self,
        id: BatchId,
        shared: &mut Shared<'_>,
        request: impl Future<Output = Event> + Send + 'static,
    ) {
        if let Some(batch) = self.in_flight.get_mut(&id) {
            batch.begin_ending();
        }
        spawn(&self.requester, shared, async move {
            Completion::Answered(Box::new(request.await))
        });
    }

    fn finish_batch(&mut self, id: BatchId, failure: Option<&Fault>, shared: &mut Shared<'_>) {
        let Some(mut batch) = self.in_flight.remove(&id) else {
            return;
        };
        let now = Instant::now();
        batch.end_step();
        batch.summary.failure = failure.map(|fault| fault.reason);
        if let Some(key) = batch
            .table
            .as_ref()
            .filter(|_| failure.is_none() && batch.summary.rows > 0)
        {
            self.job.tables.on_rows_loaded(&key.table);
        }
        shared.telemetry.batch_finished(self.key, &batch, failure);
        shared
            .telemetry
            .used_slot(shared.dispatcher.slot_times(batch.slot, now));
        shared
            .dispatcher
            .finish_batch(batch.slot, batch.summary, now);
    }
}
