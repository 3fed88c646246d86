//! The coordinator of one topic, whichever kind its plan needs.

use std::time::Instant;

use super::{
    BatchId, Effect, Event, FencingToken, Ready, RoutedCoordinator, TxnCoordinator, TxnSettings,
};
use crate::{
    Fault, JobPlan, Offset, OffsetRange, Partition, TableKey, checkpoint::marker::StoredRoutes,
    wire::report::PartitionReport,
};

/// [`TxnCoordinator`] documents the methods.
#[derive(Debug)]
pub enum TopicCoordinator {
    OneTable(Box<TxnCoordinator>),
    Routed(Box<RoutedCoordinator>),
}

/// Calls the method that both kinds have.
macro_rules! either {
    ($self:ident.$($call:tt)*) => {
        match $self {
            Self::OneTable(coordinator) => coordinator.$($call)*,
            Self::Routed(coordinator) => coordinator.$($call)*,
        }
    };
}

impl TopicCoordinator {
    /// `plan` is the job's plan for this topic.
    pub fn new(plan: &JobPlan, settings: TxnSettings, seed: u64) -> Self {
        match &plan.message_routing {
            None => Self::OneTable(TxnCoordinator::new(settings, seed).into()),
            Some(routing) => {
                let routes = StoredRoutes::new(routing, &plan.rows);
                let limit = plan.source.marker_limit();
                Self::Routed(RoutedCoordinator::new(settings, routes, limit, seed).into())
            }
        }
    }

    pub fn routed(&self) -> Option<&RoutedCoordinator> {
        match self {
            Self::OneTable(_) => None,
            Self::Routed(routed) => Some(routed),
        }
    }

    pub fn routed_mut(&mut self) -> Option<&mut RoutedCoordinator> {
        match self {
            Self::OneTable(_) => None,
            Self::Routed(routed) => Some(routed),
        }
    }

    /// The next effect, and the table that it is for if the topic has many.
    pub fn poll_effect(&mut self) -> Option<(Option<TableKey>, Effect)> {
        match self {
            Self::OneTable(coordinator) => Some((None, coordinator.poll_effect()?)),
            Self::Routed(coordinator) => coordinator.poll_effect(),
        }
    }

    pub fn positions(&self) -> impl Iterator<Item = (FencingToken, Offset)> {
        self.of_partitions().positions()
    }

    pub fn end(&self, partition: Partition) -> Option<Offset> {
        self.of_partitions().end(partition)
    }

    pub fn partitions(&self) -> Vec<PartitionReport> {
        self.of_partitions().partitions()
    }

    /// The coordinator that keeps each partition's position.
    fn of_partitions(&self) -> &TxnCoordinator {
        match self {
            Self::OneTable(coordinator) => coordinator,
            Self::Routed(routed) => &routed.topic,
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        either!(self.handle(event, now));
    }

    pub fn tick(&mut self, now: Instant) {
        either!(self.tick(now));
    }

    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        either!(self.next_wake(now))
    }

    pub fn ready(&self, now: Instant) -> Vec<Ready> {
        either!(self.ready(now))
    }

    pub fn begin(&mut self, ranges: &[OffsetRange], now: Instant) -> Option<BatchId> {
        either!(self.begin(ranges, now))
    }

    pub fn has_released(&self, partitions: &[Partition]) -> bool {
        either!(self.has_released(partitions))
    }

    pub fn is_idle(&self) -> bool {
        either!(self.is_idle())
    }

    pub fn fault(&self) -> Option<&Fault> {
        either!(self.fault())
    }
}
