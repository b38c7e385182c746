//! Rows that rank high only through a few slow calls.

use indexmap::IndexMap;
use opmeter_core::report::{OTHER_ROWS, OTHER_SHAPES, Row, Total, WALL_CLOCK};
use opmeter_core::work::BYTES;

/// A mean this many times the median is pulled up by a few calls.
const MEAN_OVER_MEDIAN: f64 = 1.5;
/// Below this share of the total, those calls do not change a row's rank enough to matter.
const LEAST_SHARE: f64 = 0.01;

/// Whether its calls all do the same work. Those that differ in their shapes, or in what is nested in them, may not.
pub fn has_like_calls(row: &Row) -> bool {
    let is_leaf = row.values.get(WALL_CLOCK).is_some_and(|time| time.sum == time.self_sum);
    let has_one_size = row.values.get(BYTES).is_none_or(|bytes| bytes.min == bytes.max);
    is_leaf && has_one_size && row.shape_range.is_empty() && row.shapes != OTHER_SHAPES && row.name != OTHER_ROWS
}

/// The nanoseconds of one run that a disturbed row would not have taken, had all its calls been like its median one.
pub fn lost_time(row: &Row, totals: &IndexMap<String, Total>) -> Option<f64> {
    let (time, total) = (row.values.get(WALL_CLOCK)?, totals.get(WALL_CLOCK)?);
    let (mean, median) = (time.mean?, time.median?.to_f64());
    let lost = (mean - median) * time.calls as f64 / time.runs.max(1) as f64;
    let is_notable =
        mean >= MEAN_OVER_MEDIAN * median && lost >= LEAST_SHARE * total.sum? as f64 / total.runs.max(1) as f64;
    (has_like_calls(row) && time.calls >= 3 && is_notable).then_some(lost)
}

pub fn is_disturbed(row: &Row, totals: &IndexMap<String, Total>) -> bool {
    lost_time(row, totals).is_some()
}
