//! Reads a keytab, in the format that MIT Kerberos, Heimdal and Active Directory's `ktpass` write.
//!
//! libkrb5 reads one only from a file, and a Secret's value is never put in a file.

use std::collections::BTreeSet;

use bytes::Buf;
use routineload_core::config::security::KerberosKey;

const SIGNATURE: &[u8] = &[5, 2];
/// How many of a keytab's other principals an error names.
const MAX_NAMED: usize = 5;

/// Returns the keys of `principal`. An error completes "the key … of Secret …", and holds no key.
pub fn keys_of(principal: &str, keytab: &[u8]) -> Result<Vec<KerberosKey>, String> {
    let Some(records) = keytab.strip_prefix(SIGNATURE) else {
        return Err(if keytab.starts_with(b"BQI") {
            "is a keytab in base64; put that text under data, not stringData, and encode it only once"
        } else {
            "is not a keytab; create the Secret with --from-file"
        }
        .into());
    };
    let entries = entries(records).ok_or("is a keytab that is cut short or damaged")?;
    let (ours, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|e| e.0 == principal);
    if !ours.is_empty() {
        return Ok(ours.into_iter().map(|(_, key)| key).collect());
    }
    let others: BTreeSet<_> = others.into_iter().map(|(name, _)| name).collect();
    let named: Vec<_> = others.into_iter().take(MAX_NAMED).collect();
    Err(match named.join(", ").as_str() {
        "" => "is an empty keytab".into(),
        others => format!("has no key of {principal}, but has keys of {others}"),
    })
}

/// Each record has a signed length. A negative one is a removed entry's, and zero ends the file.
fn entries(mut records: &[u8]) -> Option<Vec<(String, KerberosKey)>> {
    let mut entries = Vec::new();
    while let Ok(length @ (..=-1 | 1..)) = records.try_get_i32() {
        let record = records.split_off(..length.unsigned_abs() as usize)?;
        if length > 0 {
            entries.push(entry(record)?);
        }
    }
    Some(entries)
}

fn entry(mut record: &[u8]) -> Option<(String, KerberosKey)> {
    let record = &mut record;
    let parts = record.try_get_u16().ok()?;
    let mut text = || counted(record).map(String::from_utf8_lossy);
    let realm = text()?;
    let name: Vec<_> = (0..parts).map(|_| text()).collect::<Option<_>>()?;
    let _name_type_and_time = record.try_get_u64().ok()?;
    let short_version = record.try_get_u8().ok()?;
    let key = KerberosKey {
        encryption_type: record.try_get_i16().ok()?.into(),
        bytes: counted(record)?.to_vec(),
        // The full version is optional, and zero is padding.
        version: (record.try_get_u32().ok().filter(|&version| version != 0))
            .unwrap_or(short_version.into()),
    };
    Some((format!("{}@{realm}", name.join("/")), key))
}

fn counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.try_get_u16().ok()?;
    bytes.split_off(..usize::from(length))
}
