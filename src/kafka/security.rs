//! Translates a job's TLS and SASL settings to librdkafka's. Keys and certificates are passed as PEM text,
//! never as file paths.

use rdkafka::ClientConfig;
use routineload_core::{
    Fault, Reason,
    config::{plan::Source, security::Mechanism},
};

#[cfg(feature = "kafka-security")]
use super::kerberos;

pub fn configure(config: &mut ClientConfig, source: &Source) -> Result<(), Fault> {
    #[cfg(feature = "kafka-security")]
    kerberos::register_mechanism();
    if cfg!(not(feature = "kafka-security")) && (source.sasl.is_some() || source.tls.is_some()) {
        let message =
            "source.tls and source.sasl need a build with the default feature kafka-security";
        return Err(Fault::new(Reason::InvalidSpec, message));
    }
    let protocol = match (&source.sasl, &source.tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    config.set("security.protocol", protocol);
    if let Some(tls) = &source.tls {
        let check = if source.skip_hostname_check {
            "none"
        } else {
            "https"
        };
        config.set("ssl.endpoint.identification.algorithm", check);
        match tls.ca_pem()? {
            Some(pem) => config.set("ssl.ca.pem", pem),
            // The statically linked OpenSSL does not know where this system keeps its root certificates, so
            // librdkafka searches for them.
            None => config.set("ssl.ca.location", "probe"),
        };
        if let Some(identity) = tls.identity()? {
            config
                .set("ssl.certificate.pem", &identity.chain)
                .set("ssl.key.pem", &identity.key);
        }
    }
    let Some(sasl) = &source.sasl else {
        return Ok(());
    };
    let mechanism = match &sasl.mechanism {
        Mechanism::Plain => "PLAIN",
        Mechanism::ScramSha256 => "SCRAM-SHA-256",
        Mechanism::ScramSha512 => "SCRAM-SHA-512",
        Mechanism::OAuthBearer(_) | Mechanism::AwsMskIam(_) => "OAUTHBEARER",
        Mechanism::Gssapi(_) => "GSSAPI",
    };
    config.set("sasl.mechanism", mechanism);
    match &sasl.mechanism {
        Mechanism::Plain | Mechanism::ScramSha256 | Mechanism::ScramSha512 => {
            let credentials = sasl.credentials()?;
            config
                .set("sasl.username", &credentials.username)
                .set("sasl.password", &credentials.password);
        }
        // A `TokenRefresher` gives the client its tokens.
        Mechanism::OAuthBearer(_) | Mechanism::AwsMskIam(_) => {}
        #[cfg(not(feature = "kafka-security"))]
        Mechanism::Gssapi(_) => {}
        #[cfg(feature = "kafka-security")]
        Mechanism::Gssapi(settings) => {
            config
                // Any other value has librdkafka run `kinit` through a shell.
                .set("sasl.kerberos.min.time.before.relogin", "0")
                .set("sasl.username", kerberos::login_id(settings));
        }
    }
    Ok(())
}
