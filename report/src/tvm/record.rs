//! TVM's report as data, and its JSON.

use indexmap::IndexMap;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::borrow::Cow;

pub(super) const NAME: &str = "Name";
pub(super) const DURATION: &str = "Duration (us)";
pub(super) const PERCENT: &str = "Percent";
pub(super) const DEVICE: &str = "Device";
pub(super) const COUNT: &str = "Count";
pub(super) const SHAPES: &str = "Argument Shapes";
pub(super) const HASH: &str = "Hash";
/// Not TVM's: a call's duration without its nested calls, present only where calls nest.
pub(super) const SELF: &str = "Self (us)";

/// One of TVM's typed values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Cell {
    String(String),
    Count(i64),
    Microseconds(f64),
    Percent(f64),
    Ratio(f64),
}

/// A call, a device's total, or the configuration.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Record(pub Vec<(Cow<'static, str>, Cell)>);

impl Record {
    pub(super) fn get(&self, key: &str) -> Option<&Cell> {
        self.0.iter().find(|(known, _)| known == key).map(|(_, cell)| cell)
    }

    pub(super) fn set(&mut self, key: impl Into<Cow<'static, str>>, cell: Cell) {
        let key = key.into();
        match self.0.iter_mut().find(|(known, _)| *known == key) {
            Some(known) => known.1 = cell,
            None => self.0.push((key, cell)),
        }
    }

    pub(super) fn text(&self, key: &str) -> &str {
        if let Some(Cell::String(text)) = self.get(key) { text } else { "" }
    }

    pub(super) fn microseconds(&self, key: &str) -> Option<f64> {
        if let Some(Cell::Microseconds(time)) = self.get(key) { Some(*time) } else { None }
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, cell)| (key, cell)))
    }
}

/// A key, which for the usual columns is not allocated.
struct Key(Cow<'static, str>);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);
        let Borrowed(key) = Borrowed::deserialize(deserializer)?;
        let usual = [NAME, DURATION, PERCENT, DEVICE, COUNT, SHAPES, HASH].into_iter().find(|usual| *usual == key);
        Ok(Self(usual.map_or_else(|| key.into_owned().into(), Cow::Borrowed)))
    }
}

/// A cell; `None` for a type that TVM did not have.
struct Known(Option<Cell>);

impl<'de> Deserialize<'de> for Known {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(expecting = "a typed value, such as {\"count\": 1}")]
        struct Typed {
            string: Option<String>,
            count: Option<i64>,
            microseconds: Option<f64>,
            percent: Option<f64>,
            ratio: Option<f64>,
        }
        let it = Typed::deserialize(deserializer)?;
        let number =
            it.microseconds.map(Cell::Microseconds).or(it.percent.map(Cell::Percent)).or(it.ratio.map(Cell::Ratio));
        Ok(Self(it.string.map(Cell::String).or(it.count.map(Cell::Count)).or(number)))
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields;
        impl<'de> Visitor<'de> for Fields {
            type Value = Record;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a map of typed values")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Record, A::Error> {
                #[derive(Deserialize)]
                #[serde(untagged)]
                enum Unusual {
                    Known(Known),
                    Other(IgnoredAny),
                }
                let mut record = Record(Vec::with_capacity(6));
                while let Some(Key(key)) = map.next_key()? {
                    // A usual column must be well formed. Any other field may be one that a later tool added.
                    let known = match key {
                        Cow::Borrowed(_) => map.next_value::<Known>()?.0,
                        Cow::Owned(_) => {
                            if let Unusual::Known(known) = map.next_value()? {
                                known.0
                            } else {
                                None
                            }
                        }
                    };
                    if record.0.len() > 256 {
                        return Err(serde::de::Error::custom("a call has more columns than the limit of 256 metrics"));
                    }
                    known.into_iter().for_each(|cell| record.set(key.clone(), cell));
                }
                Ok(record)
            }
        }
        deserializer.deserialize_map(Fields)
    }
}

/// A report in TVM's terms: a flat list of calls, and a total for each device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TvmReport {
    pub(super) calls: Vec<Record>,
    pub(super) device_metrics: IndexMap<String, Record>,
    #[serde(default)]
    pub(super) configuration: Record,
}

impl TvmReport {
    /// As `Report.json()` wrote it.
    pub fn json(&self) -> String {
        // Maps with text for keys always serialise.
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The longest device's time. Devices run side by side, so their times do not add up.
    pub(super) fn total_time(&self) -> Option<f64> {
        self.device_metrics.values().filter_map(|total| total.microseconds(DURATION)).reduce(f64::max)
    }

    /// Where calls add up to more than the total, some must be inside others: for each call, those directly inside it.
    ///
    /// TVM lists calls as they end, with no start times. So each is taken to hold the latest calls that fit into it.
    pub(super) fn guess_nesting(&self) -> Option<Vec<Vec<usize>>> {
        let times: Vec<_> = self.calls.iter().map(|call| call.microseconds(DURATION).unwrap_or(0.0)).collect();
        let mut excess = times.iter().sum::<f64>() - self.total_time()? * (1.0 + 1e-9) - 0.01;
        if excess <= 0.0 || self.calls.iter().any(|call| call.get(SELF).is_some()) {
            return None;
        }
        let mut outermost = Vec::<usize>::new();
        let inside = |(at, &time): (usize, &f64)| {
            let (mut room, mut inside) = (time, Vec::new());
            while let Some(inner) = outermost.pop_if(|inner| excess > 0.0 && times[*inner] <= room) {
                room -= times[inner];
                excess -= times[inner];
                inside.push(inner);
            }
            outermost.push(at);
            inside
        };
        Some(times.iter().enumerate().map(inside).collect())
    }
}
