//! From a collector's declaration, or from a formula, to the metric that a report shows.

use crate::derived::split_route;
use crate::report::{Aggregation, Availability, Metric};
use opmeter_sdk::host::Declared;

fn availability(reason: &Option<String>) -> Availability {
    if reason.is_some() { Availability::Unavailable } else { Availability::Available }
}

pub fn describe(collector: &str, declared: &Declared) -> Metric {
    const SCOPES: [&str; 5] = ["thread", "threads", "process", "device", "system"];
    const AGGREGATIONS: [Aggregation; 4] = [Aggregation::Sum, Aggregation::Min, Aggregation::Max, Aggregation::Mean];
    Metric {
        name: declared.name.clone(),
        unit: declared.unit.clone(),
        collector: collector.into(),
        description: Some(declared.description.clone()).filter(|description| !description.is_empty()),
        status: availability(&declared.unavailable),
        reason: declared.unavailable.clone(),
        scope: SCOPES.get(declared.scope as usize).map(ToString::to_string),
        aggregation: AGGREGATIONS.get(declared.aggregation as usize).copied().unwrap_or_default(),
        scale: Some(declared.decoder.scale).filter(|&scale| scale != 1.0),
        ..Metric::default()
    }
}

pub fn describe_derived<'a>(
    name: &str,
    unit: &str,
    expression: &str,
    mut inputs: impl Iterator<Item = &'a str>,
    known: impl Iterator<Item = &'a Metric> + Clone,
) -> Metric {
    let counts = |input: &str, metric: &Metric| {
        metric.reason.is_none() && split_route(&metric.name).0.eq_ignore_ascii_case(split_route(input).0)
    };
    let lacking = inputs.find(|input| !known.clone().any(|metric| counts(input, metric)));
    let reason = lacking.map(|input| format!("its input `{input}` is unavailable"));
    Metric {
        name: name.into(),
        unit: unit.into(),
        collector: "derived".into(),
        status: availability(&reason),
        reason,
        aggregation: Aggregation::None,
        expression: Some(expression.into()),
        ..Metric::default()
    }
}
