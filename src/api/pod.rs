//! `spec.podTemplate`: the settings of its loader pods that a job may customize.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Affinity, Toleration, TopologySpreadConstraint},
    apimachinery::pkg::api::resource::Quantity,
};
use routineload_core::Fault;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{GROUP, invalid, rules};

/// The labels that a job may not set, besides those under `routineload.dev/`. Deployments, monitors and network
/// policies select loaders by them.
const RESERVED_LABELS: &[&str] = &[
    "app.kubernetes.io/component",
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/name",
    "pod-template-hash",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodTemplate {
    /// Labels to add to the pods. Those that the operator sets cannot be changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = [reserved_keys_rule(RESERVED_LABELS)]))]
    pub labels: BTreeMap<String, String>,

    /// Annotations to add to the pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64, "x-kubernetes-validations" = [reserved_keys_rule(&[])]))]
    pub annotations: BTreeMap<String, String>,

    /// What each pod requests and may use. Naming a resource here, such as memory, replaces both
    /// the request and the limit that the operator's chart gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,

    /// The labels that a node must have, as in a pod's spec.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub node_selector: BTreeMap<String, String>,

    /// The taints that the pods tolerate, as in a pod's spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub tolerations: Vec<Toleration>,

    /// The nodes and pods to run on, beside or away from, as in a pod's spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,

    /// How the pods spread, as in a pod's spec. One with no labelSelector counts this job's pods.
    /// If unset, they spread over nodes where they can; [] leaves it to the scheduler's defaults.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,

    /// The pods' PriorityClass. For a job's share of slots, see spec.priority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = [rules::object_name()]))]
    pub priority_class_name: Option<String>,

    /// The pods' ServiceAccount, by which they can log in to Amazon MSK. They get no token for the
    /// API server. If unset, the namespace's default one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = [rules::object_name()]))]
    pub service_account_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// What the scheduler sets aside, such as {cpu: 500m, memory: 128Mi}.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16, "additionalProperties" = quantity_schema()))]
    pub requests: BTreeMap<String, Quantity>,

    /// The most that a pod may use, such as {memory: 1Gi}.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16, "additionalProperties" = quantity_schema()))]
    pub limits: BTreeMap<String, Quantity>,
}

impl PodTemplate {
    /// Rejects a malformed resource quantity. The API server's error for one does not name the field, as its
    /// errors for other bad values do.
    pub(super) fn validate(&self) -> Result<(), Fault> {
        let Resources { requests, limits } = self.resources.clone().unwrap_or_default();
        for (kind, amounts) in [("requests", requests), ("limits", limits)] {
            if let Some((name, _)) = amounts.iter().find(|(_, amount)| !is_quantity(&amount.0)) {
                let field = format_args!("spec.podTemplate.resources.{kind}.{name}");
                return Err(invalid(
                    field,
                    "must be a quantity such as 2, 500m or 256Mi",
                ));
            }
        }
        Ok(())
    }
}

fn is_quantity(text: &str) -> bool {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let mut units = "m k M G T P E Ki Mi Gi Ti Pi Ei".split(' ').chain([""]);
    text[..text.len() - unit.len()].parse::<f64>().is_ok() && units.any(|known| known == unit)
}

fn quantity_schema() -> Value {
    json!({"x-kubernetes-int-or-string": true, "maxLength": 32})
}

/// The CEL rule that a map has none of `keys`, and no key under `routineload.dev/`.
fn reserved_keys_rule(keys: &[&str]) -> Value {
    let mut tests = vec![format!("!key.startsWith('{GROUP}/')")];
    tests.extend(keys.iter().map(|key| format!("key != '{key}'")));
    let prefix = format!("{GROUP}/*");
    let names = [&[prefix.as_str()], keys].concat();
    rules::rule(
        &format!("self.all(key, {})", tests.join(" && ")),
        &format!("these are the operator's to set: {}", names.join(", ")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_a_number_with_a_kubernetes_suffix() {
        for good in ["2", "0.5", "500m", "1.5Gi", "1G"] {
            assert!(is_quantity(good), "{good}");
        }
        for bad in ["", "Mi", "1GB", "1gi", "-1", "1.2.3", "1 Gi"] {
            assert!(!is_quantity(bad), "{bad}");
        }
    }
}
