//! Placeholders: the metadata of a committed offset that has no marker yet.
//!
//! A placeholder has a different prefix from a marker. A release that does not know placeholders
//! therefore treats the offset as set by something else, and halts the partition.

use serde::{Deserialize, Serialize};

use super::versioned::read_versioned;
use crate::{Fault, Offset, Partition, topic::CommittedOffset};

const PREFIX: &str = "{\"routineloadPlaceholder\":";
const VERSION: u32 = 1;

/// Why an offset has no marker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Placeholder {
    /// The job's start is being stored, in several commits. The partition starts at this offset.
    Starting,
    /// Something else set this offset, and a loader has halted the partition for it.
    Reset {
        /// The id that an entry in `recovery.offsets` must repeat to resume the partition.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        halt_id: Option<String>,
    },
}

/// A placeholder as it is written, with its version first.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    #[serde(rename = "routineloadPlaceholder")]
    version: u32,
    state: Placeholder,
}

impl Placeholder {
    /// Serializes the placeholder as the metadata of `offset`.
    pub fn at(self, offset: Offset) -> CommittedOffset {
        let stored = Stored {
            version: VERSION,
            state: self,
        };
        CommittedOffset {
            offset,
            leader_epoch: None,
            metadata: serde_json::to_string(&stored).expect("a placeholder is strings and numbers"),
        }
    }

    /// Parses a committed offset's placeholder. Returns `None` if the offset has a marker, or if
    /// something else committed it.
    pub fn read(partition: Partition, stored: &CommittedOffset) -> Result<Option<Self>, Fault> {
        let read: Option<Stored> = read_versioned(partition, stored, PREFIX, VERSION)?;
        Ok(read.map(|stored| stored.state))
    }
}
