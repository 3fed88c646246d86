//! Whether the operator is running. Its Lease shows that, and status cannot: an idle job's is never written.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client};
use serde::Serialize;

use crate::{api::RoutineLoadJob, cli::job_ref::object_name};

/// A Lease that was renewed within this time has a leader.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(15);
/// Longer than a leader takes to renew its Lease, and than a standby takes to pick up one that was given up.
const SECOND_LOOK_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all_fields = "camelCase")]
pub enum Operator {
    Running {
        pod: String,
    },
    Down {
        namespace: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        last_seen: Option<Timestamp>,
    },
    Unknown {
        why: String,
    },
}

impl Operator {
    /// Reads the Lease that the status of one of these jobs names.
    pub async fn of<'a>(
        client: Client,
        jobs: impl IntoIterator<Item = &'a RoutineLoadJob>,
    ) -> Self {
        let named = jobs
            .into_iter()
            .find_map(|job| job.status.as_ref()?.operator_lease.clone());
        let named = named.as_deref().and_then(|lease| lease.split_once('/'));
        let is_valid = |(namespace, name): &(&str, &str)| {
            object_name(namespace).and(object_name(name)).is_ok()
        };
        let Some((namespace, name)) = named.filter(is_valid) else {
            return Self::Unknown {
                why: "no job's status names its Lease".into(),
            };
        };
        let leases = Api::<Lease>::namespaced(client, namespace);
        let read =
            async || Ok::<_, kube::Error>(leases.get_opt(name).await?.and_then(|lease| lease.spec));
        let looks = async {
            let first = read().await?.unwrap_or_default();
            if let state @ Self::Running { .. } =
                Self::judge(namespace, &first, &first, Timestamp::now())
            {
                return Ok(state);
            }
            tokio::time::sleep(SECOND_LOOK_AFTER).await;
            let second = read().await?.unwrap_or_default();
            Ok(Self::judge(namespace, &first, &second, Timestamp::now()))
        };
        looks.await.unwrap_or_else(|error| Self::Unknown {
            why: match error {
                kube::Error::Api(status) if status.code == 403 => {
                    format!("you may not get Lease {namespace}/{name}")
                }
                other => format!("Lease {namespace}/{name} cannot be read: {other}"),
            },
        })
    }

    /// Judges two readings of the Lease. A renewal between them counts even if this machine's clock is ahead.
    pub(super) fn judge(
        namespace: &str,
        first: &LeaseSpec,
        second: &LeaseSpec,
        now: Timestamp,
    ) -> Self {
        let renewed = second.renew_time.as_ref().map(|time| time.0);
        let is_live = second.renew_time != first.renew_time
            || renewed.is_some_and(|at| now.duration_since(at).abs() < FRESH_FOR);
        match second
            .holder_identity
            .clone()
            .filter(|pod| is_live && !pod.is_empty())
        {
            Some(pod) => Self::Running { pod },
            None => Self::Down {
                namespace: namespace.into(),
                last_seen: renewed,
            },
        }
    }

    pub fn is_down(&self) -> bool {
        matches!(self, Self::Down { .. })
    }
}
