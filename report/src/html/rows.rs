//! The page's metrics and rows. Every number is in its metric's unit.

use crate::disturbed::is_disturbed;
use crate::order::FILTERED;
use crate::overhead::is_too_short;
use crate::text::{has_overlap, tensors};
use indexmap::IndexMap;
use opmeter_core::report::{Metric, Number, Row, Status, Tensors, Total, WorkKind};
use opmeter_core::work::{FLOOR, is_stated};
use serde::Serialize;
use std::collections::BTreeMap;

/// `work.floor` is only an input of `roof`, so the page leaves it out.
pub fn is_shown(metric: &Metric) -> bool {
    !(is_stated(metric) && metric.name == FLOOR)
}

fn in_units(number: Option<Number>, metric: &Metric) -> Option<f64> {
    number.map(|steps| steps.to_f64() * metric.step())
}

/// A metric, with its figures for one run of the whole report or of one phase.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PageMetric {
    name: String,
    unit: String,
    reason: Option<String>,
    is_additive: bool,
    /// What an empty call reads.
    overhead: Option<f64>,
    status: Status,
    coverage: Option<f64>,
    total: Option<f64>,
    median: Option<f64>,
    p99: Option<f64>,
    unattributed: Option<f64>,
    has_overlap: bool,
}

impl PageMetric {
    pub fn of(metric: &Metric, total: &Total) -> Self {
        Self {
            name: metric.name.clone(),
            unit: metric.unit.clone(),
            reason: metric.reason.clone(),
            is_additive: metric.is_additive(),
            overhead: metric.overhead.map(|steps| steps * metric.step()),
            status: total.status,
            coverage: total.coverage,
            total: total.figure(metric),
            median: in_units(total.median, metric),
            p99: in_units(total.p99, metric),
            unattributed: total.unattributed.map(|steps| steps as f64 * metric.step() / total.runs.max(1) as f64),
            has_overlap: has_overlap(total, metric),
        }
    }
}

/// A row. A page may hold 100,000 of them, so what is usual is left out, and metrics go by their places.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PageRow {
    name: String,
    op: String,
    device: String,
    shapes: String,
    calls: u64,
    /// For each metric.
    figures: Vec<Option<f64>>,
    /// For the metrics that are read on single calls: their min, median, p99 and max.
    spreads: BTreeMap<usize, [Option<f64>; 4]>,
    /// For the metrics whose figure is not simply exact.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    doubts: BTreeMap<usize, Doubt>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    layer: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outputs: Option<PageTensors>,
    #[serde(skip_serializing_if = "Option::is_none")]
    weights: Option<PageTensors>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<Limit>,
    /// Whether it holds the rows that a filter left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_rest: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_disturbed: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Doubt {
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    coverage: Option<f64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_too_short: bool,
}

#[derive(Serialize)]
struct PageTensors {
    text: String,
    bytes: Option<Number>,
}

impl PageTensors {
    fn of(own: &Tensors) -> Option<Self> {
        Some(Self { text: tensors(Some(own)), bytes: own.bytes }).filter(|shown| !shown.text.is_empty())
    }
}

/// Which of the machine's limits applies to a row.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Limit {
    Compute,
    Memory {
        level: String,
    },
    /// No peak was measured for its number type or its device.
    Unmeasured,
}

impl Limit {
    fn of(row: &Row) -> Option<Self> {
        let (work, has_roof) = (row.work.as_ref()?, row.values.get(FLOOR).is_some_and(|floor| floor.mean.is_some()));
        let Some(floor) = work.floor.as_ref().filter(|_| has_roof || work.kind != WorkKind::OtherProduct) else {
            return Some(Self::Unmeasured);
        };
        if floor.memory > floor.compute {
            return Some(Self::Memory { level: floor.level.clone() });
        }
        floor.compute.map(|_| Self::Compute)
    }
}

impl PageRow {
    pub fn of(row: &Row, metrics: &[Metric], totals: &IndexMap<String, Total>) -> Self {
        let mut shown = Self {
            name: row.name.clone(),
            op: row.op.clone(),
            device: row.device.clone(),
            shapes: if row.shape_range.is_empty() { row.shapes.clone() } else { row.shape_range.clone() },
            calls: row.calls,
            layer: row.layer.clone(),
            outputs: row.outputs.as_ref().and_then(PageTensors::of),
            weights: row.weights.as_ref().and_then(PageTensors::of),
            limit: Limit::of(row),
            is_rest: row.name == FILTERED,
            is_disturbed: is_disturbed(row, totals),
            ..Self::default()
        };
        let values = metrics.iter().zip(row.values.values()).filter(|(metric, _)| is_shown(metric));
        for (place, (metric, value)) in values.enumerate() {
            shown.figures.push(value.figure(metric));
            if value.min.is_some() && !is_stated(metric) {
                let spread = [value.min, value.median, value.p99, value.max].map(|number| in_units(number, metric));
                shown.spreads.insert(place, spread);
            }
            let doubt = Doubt { status: value.status, coverage: value.coverage, is_too_short: is_too_short(value) };
            if doubt.is_too_short || !matches!(doubt.status, Status::Exact | Status::Missing) {
                shown.doubts.insert(place, doubt);
            }
        }
        shown
    }
}
