//! The client's side of SCRAM (RFC 5802), as Kafka speaks it.
//!
//! Kafka hashes a password's UTF-8 as it stands. The SCRAM crates normalize it first, as the RFC asks, and so
//! fail on passwords that every Kafka client accepts.

use std::num::NonZeroU32;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ring::{digest, hmac, pbkdf2};
use routineload_core::config::security::Credentials;

/// The fewest iterations that Kafka's own client accepts, and the most that librdkafka does.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=1_000_000;

#[derive(Clone, Copy)]
pub struct Hash(pbkdf2::Algorithm, hmac::Algorithm);

pub fn sha_256() -> Hash {
    Hash(pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256)
}

pub fn sha_512() -> Hash {
    Hash(pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512)
}

/// One SCRAM exchange.
pub struct Scram<'a> {
    pub hash: Hash,
    pub credentials: &'a Credentials,
    pub nonce: String,
}

impl Scram<'_> {
    pub fn first_message(&self) -> String {
        format!("n,,{}", self.bare_first_message())
    }

    fn bare_first_message(&self) -> String {
        let name = &self.credentials.username;
        let name = name.replace('=', "=3D").replace(',', "=2C");
        format!("n={name},r={}", self.nonce)
    }

    /// Returns the client's final message, and the one that a server which knows the password answers with.
    /// `None` if the server's first message is invalid.
    pub fn final_messages(&self, server_first: &str) -> Option<(String, String)> {
        let Hash(derivation, algorithm) = self.hash;
        let attribute = |name| server_first.split(',').find_map(|a| a.strip_prefix(name));
        let nonce = attribute("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = BASE64.decode(attribute("s=")?).ok()?;
        let iterations: NonZeroU32 = attribute("i=")?.parse().ok()?;
        ITERATIONS.contains(&iterations.get()).then_some(())?;

        let mut salted = vec![0; algorithm.digest_algorithm().output_len()];
        let password = self.credentials.password.as_bytes();
        pbkdf2::derive(derivation, iterations, &salt, password, &mut salted);
        let sign =
            |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(algorithm, key), text.as_bytes());
        let without_proof = format!("c=biws,r={nonce}");
        let transcript = format!(
            "{},{server_first},{without_proof}",
            self.bare_first_message()
        );
        let client_key = sign(&salted, "Client Key");
        let stored_key = digest::digest(algorithm.digest_algorithm(), client_key.as_ref());
        let signature = sign(stored_key.as_ref(), &transcript);
        let pairs = client_key.as_ref().iter().zip(signature.as_ref());
        let proof: Vec<u8> = pairs.map(|(key, signature)| key ^ signature).collect();
        let server_signature = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        Some((
            format!("{without_proof},p={}", BASE64.encode(proof)),
            format!("v={}", BASE64.encode(server_signature)),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_7677_holds_and_a_server_cannot_weaken_it() {
        let credentials = Credentials {
            username: "user".into(),
            password: "pencil".into(),
        };
        let scram = Scram {
            hash: sha_256(),
            credentials: &credentials,
            nonce: "rOprNGfwEbeRWgbNEkqO".into(),
        };
        let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let server = format!("r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
        assert_eq!(scram.first_message(), "n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        assert_eq!(
            scram.final_messages(&server),
            Some((
                format!("c=biws,r={nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="),
                "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=".into()
            ))
        );
        assert_eq!(scram.final_messages(&server.replace("4096", "1")), None);
        assert_eq!(scram.final_messages(&server.replace("rOpr", "x")), None);
    }
}
