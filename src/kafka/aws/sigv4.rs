//! Signs the URL of a GET request by AWS Signature Version 4.

use std::fmt::Write;

use jiff::{SignedDuration, Timestamp};
use ring::{digest, hmac};
use routineload_core::config::security::AwsKeys;
use url::{Position, Url};

/// How long a signed URL is valid.
pub const LIFETIME: SignedDuration = SignedDuration::from_mins(15);
const ALGORITHM: &str = "AWS4-HMAC-SHA256";

/// Everything that a signature depends on, apart from the request.
pub struct Signer<'a> {
    pub service: &'a str,
    pub region: &'a str,
    pub keys: &'a AwsKeys,
    pub now: Timestamp,
}

impl Signer<'_> {
    /// Returns `url`, which has no query, with `parameters` and their signature as its query.
    pub fn presign(&self, url: &Url, parameters: &[(&str, &str)]) -> String {
        let time = self.now.strftime("%Y%m%dT%H%M%SZ").to_string();
        let scope = [&time[..8], self.region, self.service, "aws4_request"];
        let scope_text = scope.join("/");
        let credential = format!("{}/{scope_text}", self.keys.id);
        let lifetime = LIFETIME.as_secs().to_string();
        let own = [
            ("X-Amz-Algorithm", ALGORITHM),
            ("X-Amz-Credential", &credential),
            ("X-Amz-Date", &time),
            ("X-Amz-Expires", &lifetime),
            ("X-Amz-SignedHeaders", "host"),
        ];
        let mut all = [parameters, &own].concat();
        let session_token = self.keys.session_token.as_deref();
        all.extend(session_token.map(|token| ("X-Amz-Security-Token", token)));
        all.sort_unstable();
        let pairs = all
            .iter()
            .map(|(name, value)| format!("{name}={}", encode(value)));
        let query = pairs.collect::<Vec<_>>().join("&");

        // The path is encoded a second time.
        let path = url
            .path()
            .split('/')
            .map(encode)
            .collect::<Vec<_>>()
            .join("/");
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let request = format!("GET\n{path}\n{query}\nhost:{host}\n\nhost\n{}", sha256(""));
        let signed = format!("{ALGORITHM}\n{time}\n{scope_text}\n{}", sha256(&request));
        let secret = format!("AWS4{}", self.keys.secret).into_bytes();
        let signature = scope
            .into_iter()
            .chain([&*signed])
            .fold(secret, |key, text| {
                let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
                hmac::sign(&key, text.as_bytes()).as_ref().to_vec()
            });
        format!("{url}?{query}&X-Amz-Signature={}", hex(&signature))
    }
}

/// Percent-encodes all but the unreserved characters of RFC 3986. A form's encoding differs in three.
fn encode(text: &str) -> String {
    let form: String = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
    form.replace('+', "%20")
        .replace('*', "%2A")
        .replace("%7E", "~")
}

fn sha256(text: &str) -> String {
    hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
