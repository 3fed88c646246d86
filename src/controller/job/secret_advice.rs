//! Names the Secret that holds refused credentials. The clients that meet the refusal do not know it.

use kube::ResourceExt;
use routineload_core::Reason;

use crate::api::RoutineLoadJob;

/// The sentence to add to the message of a stall with this reason, if a Secret is its likely cause.
pub fn sentence(reason: &str, job: &RoutineLoadJob) -> Option<String> {
    let namespace = job.namespace().unwrap_or_default();
    match Reason::named(reason) {
        Reason::LoginRefused => {
            let name = &job.spec.target.secret_ref.name;
            Some(format!(
                r#"That is Secret {namespace}/{name}: `kubectl patch secret {name} -n {namespace} -p '{{"stringData":{{"password":"PASSWORD"}}}}'`"#
            ))
        }
        Reason::KafkaLoginRefused | Reason::TokenRefused | Reason::KerberosRefused => {
            let name = &job.spec.source.sasl.as_ref()?.secret_ref.as_ref()?.name;
            Some(format!("That is Secret {namespace}/{name}."))
        }
        _ => None,
    }
}
