//! Records that outlast the processes that write them. Every later release must read each format.

use std::fmt;
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    record: T,
}

pub fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { format: FORMAT, record }).expect("a record is plain data")
}

pub fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T, Error> {
    let unreadable = |cause: String| Error::Unreadable { key: key.into(), cause };
    let bytes = bytes.trim_prefix("\u{feff}".as_bytes());
    match serde_json::from_slice::<Versioned<()>>(bytes)
        .map_err(|error| unreadable(error.to_string()))?
        .format
    {
        FORMAT => serde_json::from_slice(bytes).map_err(|error| unreadable(error.to_string())),
        other => Err(unreadable(format!("it has format {other}, and this release reads {FORMAT}"))),
    }
}

/// Written as 16 hex digits, since JavaScript would round the number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Id(pub u64);

impl Id {
    pub fn random() -> Self {
        Self(rand::random())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16)
            .ok()
            .filter(|_| text.len() == 16)
            .map(Self)
            .ok_or("an id is 16 hex digits")
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use jiff::civil::date;

    use super::*;
    use crate::{Key, Tenant, UsageRow};

    /// Reads a record that the first release wrote, and checks that it would be written alike today.
    fn reread<T: Serialize + DeserializeOwned>(path: &str) -> T {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/reprise");
        let written = std::fs::read_to_string(format!("{folder}/{path}.json")).unwrap();
        let record = decode(path, written.as_bytes()).unwrap();
        assert_eq!(String::from_utf8(encode(&record)).unwrap(), written);
        record
    }

    #[test]
    fn times_and_days_of_format_1_keep_their_meaning_and_their_bytes() {
        #[derive(Serialize, Deserialize)]
        struct Usage {
            rows: Vec<UsageRow>,
        }
        let second = |second| Timestamp::from_second(second).unwrap();
        for name in ["acme", "plain"] {
            assert_eq!(reread::<Tenant>(&format!("access/tenants/{name}")).created, second(1_799_058_875));
        }
        assert_eq!(reread::<Key>("access/keys/4a6673305e97ab2b").created, second(1_799_058_876));
        let usage: Usage = reread("usage/2027-01-04/4bfee868feb6e52e-d1ad125c1a604ab2");
        let day = usage.rows[0].subject.day;
        // A day is also part of its record's key.
        assert_eq!((day, &day.to_string()[..]), (date(2027, 1, 4), "2027-01-04"));
    }
}
