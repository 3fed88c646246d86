//! A stand-in for AWS's Security Token Service, which issues keys that [`ServiceBroker`] accepts.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{ServiceBroker, TlsListener, WebRequest, WebServer};

/// The parameters of a request, from its query or its form.
pub type StsRequest = BTreeMap<String, String>;

/// It answers as the STS API Reference shows, and checks no signature. Its certificate is from
/// [`ServiceBroker::ca`].
pub struct Sts {
    server: WebServer,
    listener: TlsListener,
}

impl Sts {
    /// Issues keys that last for `lifetime`, to the requests that `is_trusted` accepts. They are those of the
    /// user who has the role's name.
    pub fn start(
        lifetime: Duration,
        is_trusted: impl Fn(&StsRequest) -> bool + Send + Sync + 'static,
    ) -> Self {
        let server = WebServer::start(move |request| {
            let request = parameters(request);
            if is_trusted(&request) {
                return (200, issue(&request, lifetime));
            }
            let error = format!(
                "<Type>Sender</Type><Code>AccessDenied</Code><Message>{request:?}</Message>"
            );
            (
                403,
                format!("<ErrorResponse><Error>{error}</Error></ErrorResponse>"),
            )
        });
        let listener = TlsListener::before(server.address(), &ServiceBroker::shared().ca.server());
        Self { server, listener }
    }

    pub fn url(&self) -> String {
        self.listener.url()
    }

    pub fn requests(&self) -> Vec<StsRequest> {
        self.server.requests().iter().map(parameters).collect()
    }

    /// The secret of the keys that this role is issued, and the start of their session tokens.
    pub fn secrets(role: &str) -> [String; 2] {
        [
            ServiceBroker::aws_secret(&key_id(role)),
            "IQoJb3+session/token=".into(),
        ]
    }
}

fn key_id(role: &str) -> String {
    format!("ASIA{}", role.to_uppercase())
}

fn parameters(request: &WebRequest) -> StsRequest {
    let query = request
        .path
        .split_once('?')
        .map_or(&*request.body, |(_, query)| query);
    url::form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect()
}

fn issue(request: &StsRequest, lifetime: Duration) -> String {
    let (action, arn) = (&request["Action"], &request["RoleArn"]);
    let role = arn.rsplit('/').next().unwrap_or_default();
    let ([secret, session], id) = (Sts::secrets(role), key_id(role));
    let second = (jiff::Timestamp::now() + lifetime).as_second();
    let expires = jiff::Timestamp::from_second(second).expect("a time");
    format!(
        r#"<{action}Response xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
  <{action}Result>
    <Credentials>
      <AccessKeyId>{id}</AccessKeyId>
      <SecretAccessKey>{secret}</SecretAccessKey>
      <SessionToken>
        {session}:{second}
      </SessionToken>
      <Expiration>{expires}</Expiration>
    </Credentials>
  </{action}Result>
</{action}Response>"#
    )
}
