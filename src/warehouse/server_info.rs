//! Reads the server's health, and its version and time zone, which are cached.

use std::time::Duration;

use http::Method;
use routineload_core::{Fault, Reason, fault::one_line};
use serde_json::Value;

use super::{
    capabilities::RECHECK_INTERVAL,
    client::Client,
    show::{ANY_DATABASE, ShowResult},
};

const VERSION_TTL: Duration = Duration::from_mins(1);
const MAX_VERSION_BYTES: usize = 64;

impl Client {
    /// Returns the server's version, or `None` if this user cannot read it. The result is cached.
    pub async fn version(&self) -> Result<Option<String>, Fault> {
        let fetch = async {
            let statement = "SHOW VARIABLES LIKE 'version_comment'";
            let result = self.show(ANY_DATABASE, statement, "to show its version");
            Ok(match result.await? {
                ShowResult::Rows(rows) => rows
                    .first()
                    .and_then(|row| row.get("Value"))
                    .and_then(|comment| parse_version(comment)),
                ShowResult::Unavailable(_) => None,
            })
        };
        self.server_info.version.get(|_| VERSION_TTL, fetch).await
    }

    /// Returns a frontend's reply to `/api/health`, which is null if it is not JSON.
    pub async fn health_of_frontend(&self) -> Result<Value, Fault> {
        let (reply, _) = self
            .request_frontend(Method::GET, &["api", "health"], &[], self.auth_headers()?)
            .await?;
        Ok(serde_json::from_slice(&reply.body).unwrap_or_default())
    }

    /// Reads the cluster's time zone, bypassing the cache.
    pub async fn read_time_zone(&self, database: &str) -> Result<String, Fault> {
        let statement = "SHOW GLOBAL VARIABLES LIKE 'time_zone'";
        let result = self.show(database, statement, "to show its time zone");
        let why = match result.await? {
            ShowResult::Rows(rows) => {
                let zone = rows.first().and_then(|row| row.get("Value"));
                match zone.filter(|zone| !zone.is_empty()) {
                    Some(zone) => return Ok(zone.clone()),
                    None => "it shows no variable time_zone".to_owned(),
                }
            }
            ShowResult::Unavailable(why) => why,
        };
        Err(Fault::new(
            Reason::TimeZoneUnknown,
            format_args!(
                "the job sets no load.timeZone, and the warehouse's own zone cannot be read: {why}"
            ),
        ))
    }

    /// Returns the cluster's time zone, which is cached for a few minutes.
    pub async fn time_zone(&self, database: &str) -> Result<String, Fault> {
        let fetch = self.read_time_zone(database);
        self.server_info
            .time_zone
            .get(|_| RECHECK_INTERVAL, fetch)
            .await
    }
}

/// Extracts the version from `version_comment`, dropping the product's name.
fn parse_version(comment: &str) -> Option<String> {
    let start = comment.find(|c: char| c.is_ascii_digit()).unwrap_or(0);
    Some(one_line(&comment[start..], MAX_VERSION_BYTES)).filter(|text| !text.is_empty())
}

/// Returns the major version, or `None` for a development build such as `0.0.0`.
pub(super) fn major(version: &str) -> Option<u32> {
    let (major, _) = version.split_once('.')?;
    major.parse().ok().filter(|&major| major > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_development_build_has_a_version_to_show_but_no_major_version() {
        for (comment, version, number) in [
            ("3.5.0-0be11fd", "3.5.0-0be11fd", Some(3)),
            (
                "Doris version doris-2.1.8-rc01-5240e6fd",
                "2.1.8-rc01-5240e6fd",
                Some(2),
            ),
            ("Doris version doris-0.0.0-25ac68e2", "0.0.0-25ac68e2", None),
            ("UNKNOWN", "UNKNOWN", None),
        ] {
            assert_eq!(parse_version(comment).as_deref(), Some(version));
            assert_eq!(major(version), number);
        }
        assert_eq!(parse_version(""), None);
    }
}
