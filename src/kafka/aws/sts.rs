//! Gets a role's temporary keys from AWS's Security Token Service.

use std::time::Duration;

use http::{StatusCode, header};
use jiff::Timestamp;
use routineload_core::{
    Fault, Reason,
    config::security::{AWS_TOKEN_FILE_VARIABLE, AwsKeys, AwsRole, WebIdentity},
};
use url::form_urlencoded;

use super::sigv4::Signer;
use crate::net;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
/// It never changes, because MSK closes a connection whose principal does.
const SESSION_NAME: &str = "routineload";
/// The error codes that are shown, and whether a retry may help. Nothing else from an error reply is, because it
/// may echo the request, or come from a server that only the operator can reach.
const ERROR_CODES: &[(&str, bool)] = &[
    ("AccessDenied", false),
    ("ExpiredToken", false),
    ("ExpiredTokenException", false),
    ("IDPCommunicationError", true),
    ("IDPRejectedClaim", false),
    ("InvalidClientTokenId", false),
    ("InvalidIdentityToken", false),
    ("RegionDisabledException", false),
    ("RequestExpired", false),
    ("SignatureDoesNotMatch", false),
    ("Throttling", true),
    ("ValidationError", false),
];

/// A role's keys, and when they expire.
type Issued = (AwsKeys, Timestamp);

pub async fn assume_with_keys(
    role: &AwsRole,
    region: &str,
    keys: &AwsKeys,
) -> Result<Issued, Fault> {
    let mut parameters = parameters("AssumeRole", role);
    parameters.extend(role.external_id.as_deref().map(|id| ("ExternalId", id)));
    let signer = Signer {
        service: "sts",
        region,
        keys,
        now: Timestamp::now(),
    };
    let url = signer.presign(&role.sts_url, &parameters);
    send(role, client(role)?.get(url)).await
}

pub async fn assume_with_web_identity(
    role: &AwsRole,
    identity: Option<&WebIdentity>,
) -> Result<Issued, Fault> {
    let unusable = |why: String| Fault::new(Reason::ServiceAccountUnusable, why);
    let token = match identity {
        Some(WebIdentity::Token(token)) => token.clone(),
        Some(WebIdentity::File(path)) => std::fs::read_to_string(path).map_err(|error| {
            let path = path.display();
            unusable(format!(
                "the ServiceAccount's token in {path} cannot be read: {error}"
            ))
        })?,
        None => {
            return Err(unusable(format!(
                "a job from a file has no ServiceAccount; name a file with its token in {AWS_TOKEN_FILE_VARIABLE}, or give source.sasl.secretRef"
            )));
        }
    };
    let form = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(parameters("AssumeRoleWithWebIdentity", role))
        .append_pair("WebIdentityToken", token.trim())
        .finish();
    let request = client(role)?
        .post(role.sts_url.clone())
        .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
    send(role, request.body(form)).await
}

fn parameters<'a>(action: &'a str, role: &'a AwsRole) -> Vec<(&'a str, &'a str)> {
    vec![
        ("Action", action),
        ("Version", "2011-06-15"),
        ("RoleArn", &role.arn),
        ("RoleSessionName", SESSION_NAME),
    ]
}

fn client(role: &AwsRole) -> Result<reqwest::Client, Fault> {
    net::client(
        net::tls_config_for(&role.sts_url, &role.tls)?,
        REQUEST_TIMEOUT,
    )
}

async fn send(role: &AwsRole, request: reqwest::RequestBuilder) -> Result<Issued, Fault> {
    let issued = match net::short_reply(request).await {
        Ok((status, body)) => read_reply(status, &String::from_utf8_lossy(&body), Timestamp::now()),
        Err(why) => Err((
            reason(!net::is_tls_refusal(&why)),
            format!("cannot be reached: {why}"),
        )),
    };
    issued.map_err(|(reason, what)| {
        let AwsRole { sts_url, arn, .. } = role;
        Fault::new(
            reason,
            format_args!("asked for role {arn}, STS at {sts_url} {what}"),
        )
    })
}

fn reason(is_transient: bool) -> Reason {
    if is_transient {
        Reason::StsUnreachable
    } else {
        Reason::AwsRoleRefused
    }
}

fn read_reply(status: StatusCode, xml: &str, now: Timestamp) -> Result<Issued, (Reason, String)> {
    if !status.is_success() {
        let known = ERROR_CODES
            .iter()
            .find(|(code, _)| element(xml, "Code") == Some(code));
        let is_transient = net::is_transient(status) || matches!(known, Some((_, true)));
        let code = known
            .map(|(code, _)| format!(" ({code})"))
            .unwrap_or_default();
        return Err((reason(is_transient), format!("answered {status}{code}")));
    }
    let read = || {
        let keys = AwsKeys {
            id: element(xml, "AccessKeyId")?.into(),
            secret: element(xml, "SecretAccessKey")?.into(),
            session_token: Some(element(xml, "SessionToken")?.into()),
        };
        Some((keys, element(xml, "Expiration")?.parse().ok()?))
    };
    let what = match read() {
        Some((keys, expires)) if expires > now => return Ok((keys, expires)),
        Some(_) => "issued keys that have expired, by this machine's clock",
        None => "answered with no keys",
    };
    Err((Reason::AwsRoleRefused, what.into()))
}

/// The text of the first element with this name. Those that are read hold only base64, a word or a time, so
/// nothing in them is escaped.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    let (text, _) = rest.split_once(&format!("</{name}>"))?;
    Some(text.trim()).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(status: u16, xml: &str) -> (Reason, String) {
        let now = "2026-01-31T08:00:00Z".parse().unwrap();
        read_reply(StatusCode::from_u16(status).unwrap(), xml, now)
            .err()
            .unwrap()
    }

    #[test]
    fn an_error_shows_only_a_known_code_and_throttling_is_retried() {
        let error = |code| format!("<Error><Code>{code}</Code><Message>secret</Message></Error>");
        for (status, code, reason, told) in [
            (
                403,
                "AccessDenied",
                Reason::AwsRoleRefused,
                "403 Forbidden (AccessDenied)",
            ),
            (
                400,
                "Throttling",
                Reason::StsUnreachable,
                "400 Bad Request (Throttling)",
            ),
            (400, "secret", Reason::AwsRoleRefused, "400 Bad Request"),
            (503, "", Reason::StsUnreachable, "503 Service Unavailable"),
        ] {
            assert_eq!(
                failure(status, &error(code)),
                (reason, format!("answered {told}"))
            );
        }
    }

    #[test]
    fn keys_that_are_incomplete_or_expired_are_refused() {
        let keys = "<AccessKeyId>a</AccessKeyId><SecretAccessKey>b</SecretAccessKey><SessionToken>c</SessionToken>";
        assert_eq!(failure(200, keys).1, "answered with no keys");
        let expired = format!("{keys}<Expiration>2026-01-31T07:59:59Z</Expiration>");
        assert!(failure(200, &expired).1.contains("have expired"));
    }
}
