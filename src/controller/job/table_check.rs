//! Checks a job's credentials, its table, and that the job fits the table, before any pod gets the spec.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::Client;
use routineload_core::{
    Fault, Handling, JobPlan, Reason,
    config::{plan::Delivery, security::Credentials},
    ddl::advise_grants,
    warehouse::TableSchema,
};
use routineload_format::Encoder;
use tracing::debug;

use super::observed::{FoundTable, Observed, Request};
use crate::{
    controller::{kube_api, warehouse_cache::WarehouseCache},
    warehouse::Warehouse,
};

/// The interval between checks of a table that exists. Loaders report what goes wrong in the meantime.
const INTERVAL: Duration = Duration::from_secs(30);

/// One job's table check, and its cached result.
pub struct TableCheck {
    client: Client,
    warehouse: WarehouseCache,
    /// The plan and the Secret of the last check, and its time.
    checked: Option<(JobPlan, String, Instant)>,
    fault: Option<Fault>,
    found: Option<FoundTable>,
    schema: Option<Arc<TableSchema>>,
    credentials: Option<Credentials>,
    /// The user of the last check, even if it was refused.
    user: Option<String>,
}

impl TableCheck {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            warehouse: WarehouseCache::default(),
            checked: None,
            fault: None,
            found: None,
            schema: None,
            credentials: None,
            user: None,
        }
    }

    /// Returns what is known of the table, checking again if that is due.
    pub async fn check(&mut self, request: &Request) -> Observed {
        let is_fresh = self.checked.as_ref().is_some_and(|(plan, secret, at)| {
            (plan, secret) == (&request.plan, &request.secret) && at.elapsed() < INTERVAL
        });
        if request.suspended {
            self.checked = None;
            self.fault = None;
            self.found = None;
            self.credentials = None;
        } else if !is_fresh {
            self.checked = None;
            self.found = None;
            self.fault = self.check_now(request).await.err();
            if let Some(fault) = &mut self.fault {
                advise_grants(fault, &request.plan, || self.user.clone());
            }
        }
        Observed {
            table_fault: self.fault.clone(),
            credentials: self.credentials.clone(),
            table: self.found.clone(),
            schema: self.schema.clone(),
            ..Observed::default()
        }
    }

    async fn check_now(&mut self, request: &Request) -> Result<(), Fault> {
        let Request { plan, secret, .. } = request;
        let warehouse = self.connect(request).await.inspect_err(|fault| {
            self.credentials
                .take_if(|_| fault.handling() == Handling::Stall);
        })?;
        let Some(warehouse) = warehouse else {
            return Ok(());
        };
        let (table, rows) = (&plan.destination, &plan.rows);
        // Loading does not need the table's id, so a failure is only logged.
        let id = warehouse
            .table_id(table)
            .await
            .inspect_err(|fault| debug!(%fault, "cannot tell which table this is"));
        self.found = Some(FoundTable {
            id: id.unwrap_or_default(),
        });
        self.schema = warehouse.schema(table).await?.map(Arc::new);
        let encoder = Encoder::new(rows, self.schema.as_deref())?;
        if encoder.awaits_table() {
            return Ok(());
        }
        let layout = encoder.layout().clone();
        warehouse.check_options(table, rows).await?;

        // Recorded even if the dry run fails, since each uses up one of the labels that the database remembers.
        self.checked = Some((plan.clone(), secret.clone(), Instant::now()));
        if !request.edits_mapping {
            return Ok(());
        }
        match warehouse.validate_mapping(table, rows, &layout).await {
            Err(fault)
                if fault.reason == Reason::TwoPhaseCommitRefused
                    && plan.delivery == Delivery::AtLeastOnce =>
            {
                Ok(())
            }
            tried => tried,
        }
    }

    /// Returns `None` if the table is missing, and the loaders are to create it.
    async fn connect(&mut self, request: &Request) -> Result<Option<Arc<Warehouse>>, Fault> {
        let plan = &request.plan;
        let credentials =
            kube_api::credentials(&self.client, &plan.id.namespace, &request.secret).await?;
        let warehouse = self.warehouse.open(&plan.endpoints, &credentials)?;
        self.user = warehouse.user();
        // The credentials are offered before they have worked, or a target would never find out that its warehouse is down.
        self.credentials.get_or_insert_with(|| credentials.clone());
        let exists = match warehouse.check_table(&plan.destination).await {
            Err(fault)
                if fault.reason == Reason::TableNotFound && plan.rows.create_table.is_some() =>
            {
                false
            }
            checked => checked.map(|()| true)?,
        };
        self.credentials = Some(credentials);
        Ok(exists.then_some(warehouse))
    }
}
