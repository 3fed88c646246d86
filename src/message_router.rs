//! A [`Router`] that fetches the schemas it needs.

use std::sync::Arc;

use routineload_core::{
    Fault, JobPlan, Reason, TableKey, checkpoint::stored_routes::EarlierRoutes,
    config::writer_schema::SchemaId, topic::Record,
};
use routineload_format::{NeedsSchema, Router, Target};
use tokio::runtime::Handle;

use crate::registry::SchemaRegistry;

/// Routes the messages of one topic. It may wait for the registry, so use it on a blocking thread.
pub struct MessageRouter {
    router: Router,
    registry: Option<Arc<SchemaRegistry>>,
}

impl MessageRouter {
    /// `plan` is the job's plan for the topic.
    pub fn new(plan: &JobPlan, registry: Option<Arc<SchemaRegistry>>) -> Result<Self, Fault> {
        let no_routes = || Fault::new(Reason::InvalidSpec, "the job does not route by message");
        let routing = plan.message_routing.clone().ok_or_else(no_routes)?;
        Ok(Self {
            router: Router::new(routing, &plan.rows)?,
            registry,
        })
    }

    /// For a command, which has no registry client to share.
    pub fn connect(plan: &JobPlan) -> Result<Self, Fault> {
        Self::new(plan, SchemaRegistry::new(&plan.rows)?.map(Arc::new))
    }

    pub fn table(&self, index: usize) -> &TableKey {
        self.router.table(index)
    }

    pub fn begin(&mut self) {
        self.router.begin();
    }

    /// See [`Router::route`]. `topic` is the one that the message was produced to.
    #[inline]
    pub fn route(
        &mut self,
        topic: &str,
        record: &Record<'_>,
        earlier: &EarlierRoutes,
    ) -> Result<Target, Fault> {
        self.with_schemas(topic, record, |router| router.route(record, earlier))
    }

    /// The table that the present routes give a message, if they give it one.
    pub fn table_of(
        &mut self,
        topic: &str,
        record: &Record<'_>,
    ) -> Result<Option<&TableKey>, Fault> {
        Ok(
            match self.route(topic, record, &EarlierRoutes::default())? {
                Target::Table(index) => Some(self.table(index)),
                _ => None,
            },
        )
    }

    /// See [`Router::needs_no_table`].
    pub fn needs_no_table(&mut self, topic: &str, record: &Record<'_>) -> Result<bool, Fault> {
        self.with_schemas(topic, record, |router| router.needs_no_table(record))
    }

    #[inline]
    fn with_schemas<T>(
        &mut self,
        topic: &str,
        record: &Record<'_>,
        call: impl Fn(&mut Router) -> Result<T, NeedsSchema>,
    ) -> Result<T, Fault> {
        loop {
            match call(&mut self.router) {
                Ok(result) => return Ok(result),
                Err(NeedsSchema(id)) => self.fetch_schema(id, topic, record)?,
            }
        }
    }

    #[cold]
    fn fetch_schema(
        &mut self,
        id: SchemaId,
        topic: &str,
        record: &Record<'_>,
    ) -> Result<(), Fault> {
        let no_registry = || Fault::new(Reason::InvalidSpec, "the format needs a schema registry");
        let registry = self.registry.as_ref().ok_or_else(no_registry)?;
        let schema = Handle::current().block_on(registry.fetch(id, topic, record))?;
        self.router.add_schema(id, schema);
        Ok(())
    }
}
