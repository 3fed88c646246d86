//! One broker with a listener for Kerberos, and one that stands in for each managed service.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use serde_json::{Value, json};

use crate::access::{Operation, Resource};
use crate::kdc::validators;
use crate::scratch::Scratch;
use crate::{Authority, Broker, Kdc, SecuredBroker, host_ip};

const MODULES: &str = "org.apache.kafka.common.security";
const AWS_SECRET: &str = "aws/secret+of-";

/// Apache Kafka, set up as each service's documentation describes that service. Like Event Hubs, it stores
/// only 1,024 bytes with an offset. It ends each session after 8 s, so clients keep logging in.
///
/// | [`listener`](Broker::listener) | Takes |
/// |---|---|
/// | `KERBEROS` | tickets of [`kdc`](Self::kdc), without TLS. It allows for 1 s of clock skew, so an expired one is refused |
/// | `KERBEROSTLS` | the same, with TLS |
/// | `MSK` | tokens for eu-west-1 that [`aws_keys`](Self::aws_keys) signed |
/// | `CONFLUENT` | [`SecuredBroker::token`], with `logicalCluster=lkc-abc123` and `identityPoolId=pool-xyz` |
/// | `PASSWORD` | [`SecuredBroker::PASSWORD`] by PLAIN, for `orders` and `$ConnectionString` |
/// | `MISNAMED` | the same, with a certificate for another host |
///
/// The user `billing` may use only topics and groups whose names start with `billing`, and all others only those
/// that start with `orders`. A Kerberos principal's user is its name up to any `-`.
pub struct ServiceBroker {
    pub broker: Broker,
    /// The CA that signed the broker's certificates.
    pub ca: Authority,
    pub kdc: Kdc,
    _files: Scratch,
}

impl ServiceBroker {
    /// The broker that all tests of this process share. The first call starts it.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<ServiceBroker> = LazyLock::new(ServiceBroker::start);
        &SHARED
    }

    /// The data of a Secret with a user's access keys.
    pub fn aws_keys(user: &str) -> Value {
        let id = format!("AKIA{}", user.to_uppercase());
        json!({"secretAccessKey": Self::aws_secret(&id), "accessKeyId": id})
    }

    pub(crate) fn aws_secret(id: &str) -> String {
        format!("{AWS_SECRET}{id}")
    }

    fn start() -> Self {
        let (ca, kdc, files) = (
            Authority::generate(),
            Kdc::start("EXAMPLE.COM"),
            Scratch::new(),
        );
        let file = |name: &str, content: &[u8]| {
            let path = files.path.join(name);
            fs::write(&path, content).expect("a temporary file");
            path.to_string_lossy().into_owned()
        };
        let [keystore, misnamed] = [("own", ca.server()), ("other", ca.named("AliKafka"))]
            .map(|(name, server)| file(name, (server.key + &server.certificate).as_bytes()));
        let principal = format!("kafka/{}@{}", host_ip(), kdc.realm);
        let keytab = file("keytab", &kdc.add(&principal, Duration::from_hours(1)));
        let krb5 = "[libdefaults]\ndefault_realm = EXAMPLE.COM\nclockskew = 1\ndns_canonicalize_hostname = false\n";
        let krb5 = file("krb5.conf", krb5.as_bytes());

        let kerberos = format!(
            r#"com.sun.security.auth.module.Krb5LoginModule required isInitiator=false useKeyTab=true storeKey=true keyTab="{keytab}" principal="{principal}";"#
        );
        let oauth = |options: &str| {
            format!(
                r#"{MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker" {options};"#
            )
        };
        let msk = oauth(&format!(r#"region="eu-west-1" secret="{AWS_SECRET}""#));
        let confluent = oauth(r#"logicalCluster="lkc-abc123" identityPoolId="pool-xyz""#);
        let plain = format!(
            r#"{MODULES}.plain.PlainLoginModule required user_orders="{0}" user_$ConnectionString="{0}";"#,
            SecuredBroker::PASSWORD
        );
        let mut builder = Broker::builder()
            .env("KAFKA_EXTRA_CLASSPATH", &validators())
            .env(
                "JAVA_TOOL_OPTIONS",
                &format!("-Djava.security.krb5.conf={krb5}"),
            )
            .set("offset.metadata.max.bytes", "1024")
            .set("connections.max.reauth.ms", "8000")
            .set(
                "authorizer.class.name",
                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            )
            .set("super.users", "User:ANONYMOUS")
            .set("ssl.keystore.type", "PEM")
            .set("ssl.keystore.location", &keystore)
            .set("listener.name.misnamed.ssl.keystore.location", &misnamed)
            .set("sasl.kerberos.service.name", "kafka")
            .set(
                "sasl.kerberos.principal.to.local.rules",
                "RULE:[1:$1](.*)s/-.*//",
            )
            .set(
                "listener.name.msk.oauthbearer.sasl.server.callback.handler.class",
                "MskValidator",
            )
            .set(
                "listener.name.confluent.oauthbearer.sasl.server.callback.handler.class",
                "ClusterValidator",
            );
        for (listener, protocol, mechanism, jaas) in [
            ("KERBEROS", "SASL_PLAINTEXT", "GSSAPI", &kerberos),
            ("KERBEROSTLS", "SASL_SSL", "GSSAPI", &kerberos),
            ("MSK", "SASL_SSL", "OAUTHBEARER", &msk),
            ("CONFLUENT", "SASL_SSL", "OAUTHBEARER", &confluent),
            ("PASSWORD", "SASL_SSL", "PLAIN", &plain),
            ("MISNAMED", "SASL_SSL", "PLAIN", &plain),
        ] {
            let key = |name: &str| format!("listener.name.{listener}.{name}").to_lowercase();
            builder = builder
                .listener(listener, protocol)
                .set(&key("sasl.enabled.mechanisms"), mechanism)
                .set(&key(&format!("{mechanism}.sasl.jaas.config")), jaas);
        }
        let broker = builder.start();
        for user in [
            "orders",
            "$ConnectionString",
            SecuredBroker::USER,
            "billing",
        ] {
            let prefix = if user == "billing" { user } else { "orders" };
            for resource in [
                Resource::RD_KAFKA_RESOURCE_TOPIC,
                Resource::RD_KAFKA_RESOURCE_GROUP,
            ] {
                broker.allow(
                    user,
                    Operation::RD_KAFKA_ACL_OPERATION_ALL,
                    resource,
                    prefix,
                );
            }
        }
        Self {
            broker,
            ca,
            kdc,
            _files: files,
        }
    }
}
