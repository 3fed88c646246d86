//! `spec.source.sasl.aws`: the settings for Amazon MSK's IAM access control.

use routineload_core::{
    Fault,
    config::security::{self, AwsIdentity, AwsRole, FromSecret},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Tls, https_rule, https_url};
use crate::api::{invalid, rules};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rules::rule(
    "has(self.roleArn) || !(has(self.stsUrl) || has(self.externalId) || has(self.tls))",
    "stsUrl, externalId and tls need roleArn",
)]))]
pub struct Aws {
    /// The cluster's region, such as eu-west-1.
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [rules::matches(
        "[a-z]+(-[a-z]+)+-[0-9]+",
        "must be a region, such as eu-west-1",
    )]))]
    pub region: String,

    /// The IAM role to assume: with the keys in secretRef, or else as podTemplate.serviceAccountName.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), extend("x-kubernetes-validations" = [rules::matches(
        "arn:[a-z-]+:iam::[0-9]{12}:role/[!-~]+",
        "must be a role's ARN, such as arn:aws:iam::123456789012:role/orders",
    )]))]
    pub role_arn: Option<String>,

    /// The Security Token Service in that region, such as `https://sts.eu-west-1.amazonaws.com`, or
    /// a VPC endpoint for it. Required with roleArn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [https_rule()]))]
    pub sts_url: Option<String>,

    /// The external id that the role's trust policy asks of the keys in secretRef.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 2, max = 1224))]
    pub external_id: Option<String>,

    /// For an stsUrl with a private CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
}

impl Aws {
    /// `secret` holds the access keys, if the job has any.
    pub(super) fn plan(
        &self,
        secret: Option<&str>,
        service_account: Option<&str>,
    ) -> Result<security::Aws, Fault> {
        let identity = match (secret, service_account, self.role()?) {
            (Some(secret), _, role) => AwsIdentity::Keys {
                keys: FromSecret::named(secret),
                role,
            },
            (None, None, _) => {
                let why =
                    "AWS_MSK_IAM needs either secretRef or spec.podTemplate.serviceAccountName";
                return Err(invalid("spec.source.sasl", why));
            }
            (None, Some(_), None) => {
                let why = "is required, as the role that the ServiceAccount assumes";
                return Err(invalid("spec.source.sasl.aws.roleArn", why));
            }
            (None, Some(_), Some(_)) if self.external_id.is_some() => {
                let why = "needs secretRef, since AWS takes none from a ServiceAccount";
                return Err(invalid("spec.source.sasl.aws.externalId", why));
            }
            (None, Some(name), Some(role)) => AwsIdentity::ServiceAccount {
                name: name.into(),
                role,
                token: None,
            },
        };
        Ok(security::Aws {
            region: self.region.clone(),
            identity,
        })
    }

    fn role(&self) -> Result<Option<AwsRole>, Fault> {
        const FIELD: &str = "spec.source.sasl.aws.stsUrl";
        let Some(arn) = &self.role_arn else {
            return Ok(None);
        };
        let Some(sts_url) = &self.sts_url else {
            let usual = self.regional_sts_url();
            let why = format!("is required with roleArn; this region's is {usual}");
            return Err(invalid(FIELD, why));
        };
        Ok(Some(AwsRole {
            arn: arn.clone(),
            external_id: self.external_id.clone(),
            sts_url: https_url(FIELD, sts_url)?,
            tls: self.tls.as_ref().map(Tls::plan).unwrap_or_default(),
        }))
    }

    /// The public STS of the region, to suggest to the user.
    pub fn regional_sts_url(&self) -> String {
        let region = &self.region;
        let country = if region.starts_with("cn-") { ".cn" } else { "" };
        format!("https://sts.{region}.amazonaws.com{country}")
    }
}
