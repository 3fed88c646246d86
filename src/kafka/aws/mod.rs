//! Makes the tokens of Amazon MSK's IAM access control. A token is a signed URL, which is never requested.

mod sigv4;
mod sts;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use routineload_core::{
    Fault, Reason,
    config::security::{Aws, AwsIdentity, AwsKeys},
};
use url::Url;

use self::sigv4::Signer;

const USER_AGENT: &str = concat!("routineload%2F", env!("CARGO_PKG_VERSION"));

/// Returns a token, and the time at which either it or the keys that signed it expire.
pub async fn msk_token(aws: &Aws) -> Result<(String, Timestamp), Fault> {
    let (keys, keys_expire) = match &aws.identity {
        AwsIdentity::Keys { keys, role: None } => (keys.value()?.clone(), Timestamp::MAX),
        AwsIdentity::Keys {
            keys,
            role: Some(role),
        } => sts::assume_with_keys(role, &aws.region, keys.value()?).await?,
        AwsIdentity::ServiceAccount { role, token, .. } => {
            sts::assume_with_web_identity(role, token.as_ref()).await?
        }
    };
    let now = Timestamp::now();
    let token = sign(&aws.region, &keys, now)?;
    Ok((token, keys_expire.min(now + sigv4::LIFETIME)))
}

fn sign(region: &str, keys: &AwsKeys, now: Timestamp) -> Result<String, Fault> {
    // The host is the same in every partition of AWS, China's included.
    let url = Url::parse(&format!("https://kafka.{region}.amazonaws.com/")).map_err(|_| {
        Fault::new(
            Reason::InvalidSpec,
            "source.sasl.aws.region is not a region",
        )
    })?;
    let signer = Signer {
        service: "kafka-cluster",
        region,
        keys,
        now,
    };
    let url = signer.presign(&url, &[("Action", "kafka-cluster:Connect")]);
    Ok(BASE64_URL_SAFE_NO_PAD.encode(format!("{url}&User-Agent={USER_AGENT}")))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_769_846_709, 0);

    fn keys(session_token: Option<&str>) -> AwsKeys {
        AwsKeys {
            id: "AKIDEXAMPLE".into(),
            secret: "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY".into(),
            session_token: session_token.map(Into::into),
        }
    }

    /// A URL's address and its parameters as they are encoded, in any order. The user agent's value is left out.
    fn parts(url: &str) -> (&str, BTreeMap<&str, &str>) {
        let (address, query) = url.split_once('?').unwrap();
        let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap());
        let pairs =
            pairs.map(|(name, value)| (name, if name == "User-Agent" { "" } else { value }));
        (address, pairs.collect())
    }

    /// The URLs are those in the tokens of aws-msk-iam-sasl-signer-python 1.0.2, with its clock at `NOW`.
    #[test]
    fn a_token_is_the_one_that_the_signer_of_aws_makes() {
        for (region, session_token, expected) in [
            (
                "eu-west-1",
                None,
                "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=AKIDEXAMPLE%2F20260131%2Feu-west-1%2Fkafka-cluster%2Faws4_request&X-Amz-Date=20260131T080509Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host&X-Amz-Signature=5e3d5160f08878e5c6ddc8dfe140833cde7b467e6457933868b8420b56a8de6d&User-Agent=aws-msk-iam-sasl-signer-python%2F1.0.2",
            ),
            (
                "cn-north-1",
                Some("IQoJ+b3/Jp Z2~lu*é=="),
                "https://kafka.cn-north-1.amazonaws.com/?Action=kafka-cluster%3AConnect&X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=AKIDEXAMPLE%2F20260131%2Fcn-north-1%2Fkafka-cluster%2Faws4_request&X-Amz-Date=20260131T080509Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host&X-Amz-Security-Token=IQoJ%2Bb3%2FJp%20Z2~lu%2A%C3%A9%3D%3D&X-Amz-Signature=ab9ab42f5e5e2df010595627879c7078a2d9e3ff1002ac1d31c0e9ff3f7e0c11&User-Agent=aws-msk-iam-sasl-signer-python%2F1.0.2",
            ),
        ] {
            let token = sign(region, &keys(session_token), NOW).unwrap();
            let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
            assert_eq!(parts(&url), parts(expected));
        }
    }

    /// The URL is from botocore 1.45's `SigV4QueryAuth`.
    #[test]
    fn a_url_with_a_port_and_a_path_is_signed_as_botocore_signs_it() {
        let signer = Signer {
            service: "sts",
            region: "eu-west-1",
            keys: &keys(None),
            now: NOW,
        };
        let url = Url::parse("https://sts.test:8443/a%20b/").unwrap();
        let role = "arn:aws:iam::123456789012:role/a+b";
        let ours = signer.presign(&url, &[("Action", "AssumeRole"), ("RoleArn", role)]);
        let expected = "https://sts.test:8443/a%20b/?Action=AssumeRole&RoleArn=arn%3Aaws%3Aiam%3A%3A123456789012%3Arole%2Fa%2Bb&X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=AKIDEXAMPLE%2F20260131%2Feu-west-1%2Fsts%2Faws4_request&X-Amz-Date=20260131T080509Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host&X-Amz-Signature=33b92e7e9104dea3a4084ed2b5d28789067167c94ec6c0ad595eaa232faf3d20";
        assert_eq!(parts(&ours), parts(expected));
    }
}
