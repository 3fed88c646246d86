//! Gets the ServiceAccount token with which a job assumes its role in AWS.

use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::ServiceAccount,
};
use kube::{Api, Client, api::PostParams};
use routineload_core::config::{
    plan::Source,
    security::{AWS_AUDIENCE, AWS_TOKEN_FILE_VARIABLE, WebIdentity},
};

/// A command requests its token once, and an audit can take hours.
const LIFETIME_SECONDS: i64 = 12 * 3600;

/// Asks the API server for a token that only AWS accepts.
pub async fn request_token(
    client: &Client,
    namespace: &str,
    account: &str,
) -> kube::Result<WebIdentity> {
    let request = TokenRequest {
        spec: TokenRequestSpec {
            audiences: vec![AWS_AUDIENCE.into()],
            expiration_seconds: Some(LIFETIME_SECONDS),
            bound_object_ref: None,
        },
        ..TokenRequest::default()
    };
    // The name goes into a path. The schema checks it too, but tenancy must not rest on which CRD is installed.
    let account: String = url::form_urlencoded::byte_serialize(account.as_bytes()).collect();
    let issued = Api::<ServiceAccount>::namespaced(client.clone(), namespace)
        .create_token_request(&account, &PostParams::default(), &request)
        .await?;
    let token = issued.status.map(|status| status.token);
    Ok(WebIdentity::Token(token.unwrap_or_default()))
}

/// Has the job use the token file that this process's environment names. That is for a process which runs
/// one job as itself, and never for the operator.
pub fn use_own_token(source: &mut Source) {
    if let Some(file) = std::env::var_os(AWS_TOKEN_FILE_VARIABLE) {
        source.set_web_identity(WebIdentity::File(file.into()));
    }
}
