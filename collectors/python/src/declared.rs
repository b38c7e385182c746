//! An `opmeter.Metric`, as the SDK declares it.

use opmeter_sdk::{Aggregation, Metric, Scope};
use serde::Deserialize;

/// Python has checked each field.
#[derive(Deserialize)]
pub struct Declared {
    pub name: String,
    kind: String,
    unit: String,
    description: String,
    aggregation: String,
    scope: String,
    /// `None` for whole numbers.
    pub resolution: Option<f64>,
}

impl Declared {
    pub fn metric(&self) -> Metric<'_> {
        let of_kind = match &*self.kind {
            "gauge" => Metric::gauge,
            "value" => Metric::value,
            _ => Metric::counter,
        };
        let aggregation = match &*self.aggregation {
            "min" => Aggregation::Min,
            "max" => Aggregation::Max,
            "mean" => Aggregation::Mean,
            _ => Aggregation::Sum,
        };
        let scope = match &*self.scope {
            "thread" => Scope::Thread,
            "threads" => Scope::Threads,
            "device" => Scope::Device,
            "system" => Scope::System,
            _ => Scope::Process,
        };
        let metric = of_kind(&self.name, &self.unit, &self.description).aggregation(aggregation).scope(scope);
        match self.resolution {
            Some(resolution) => metric.float().scale(resolution),
            None => metric.signed(),
        }
    }
}
