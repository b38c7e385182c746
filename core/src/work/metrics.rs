//! The metrics of work, and those that are derived from them.

use crate::executor::Counting;
use crate::report::{Aggregation, Availability, Metric};

/// The operations of a call.
pub const FLOPS: &str = "work.flops";
/// The least that a call must read and write.
pub const BYTES: &str = "work.bytes";
/// The memory that a call's outputs take.
pub const OUTPUT_BYTES: &str = "work.output-bytes";
/// The memory of all outputs that are still needed while a call runs.
pub const LIVE_BYTES: &str = "work.live-bytes";
/// The least time that a call's work could take on this machine. It adds up over rows, phases and machines, so
/// `roof` can be derived from it.
pub const FLOOR: &str = "work.floor";

/// What a report gives as the collector of these metrics.
const COLLECTOR: &str = "work";

/// A metric that adapters state.
pub struct Stated {
    pub name: &'static str,
    unit: &'static str,
    pub description: &'static str,
}

pub static STATED: [Stated; 5] = [
    Stated { name: FLOPS, unit: "count", description: "A call's operations, by formula; a multiply-add is two" },
    Stated { name: BYTES, unit: "bytes", description: "The least that a call must read and write" },
    Stated { name: OUTPUT_BYTES, unit: "bytes", description: "The memory that a call's outputs take" },
    Stated { name: LIVE_BYTES, unit: "bytes", description: "The outputs that are still needed while a call runs" },
    Stated { name: FLOOR, unit: "ns", description: "The least time that a call's work could take on this machine" },
];

/// Each one's name, unit and expression.
pub const FORMULAS: [[&str; 3]; 4] = [
    ["gflops", "GFLOP/s", "{work.flops} / {duration}"],
    ["bandwidth", "GB/s", "{work.bytes} / {duration}"],
    ["intensity", "FLOP/B", "{work.flops} / {work.bytes}"],
    ["roof", "%", "100 * {work.floor} / {duration}"],
];

impl Stated {
    /// As a report shows it under an executor that counts work in this way.
    pub fn describe(&self, counting: Counting) -> Metric {
        let reason = match (counting, self.name) {
            (Counting::Not { why }, _) => Some(why),
            (Counting::ByUser, OUTPUT_BYTES | LIVE_BYTES) => Some("a function shows no tensors; take `os.peak-memory`"),
            (Counting::ByFormulaAlone, LIVE_BYTES) => Some("it needs a run without isolation"),
            (Counting::ByFormulaWithoutFlow, LIVE_BYTES) => {
                Some("this executor does not show when a tensor is freed; take `os.peak-memory`")
            }
            _ => None,
        };
        Metric {
            name: self.name.into(),
            unit: self.unit.into(),
            collector: COLLECTOR.into(),
            status: if reason.is_some() { Availability::Unavailable } else { Availability::Available },
            reason: reason.map(String::from),
            aggregation: if self.name == LIVE_BYTES { Aggregation::Max } else { Aggregation::Sum },
            ..Metric::default()
        }
    }
}

pub fn stated(name: &str) -> Option<&'static Stated> {
    STATED.iter().find(|stated| stated.name.eq_ignore_ascii_case(name))
}

/// Under an executor that counts no work, `bandwidth` keeps the formula that its front end has registered.
pub fn formula(name: &str, counting: Counting) -> Option<[&'static str; 3]> {
    if name.eq_ignore_ascii_case("bandwidth") && matches!(counting, Counting::Not { .. }) {
        return None;
    }
    FORMULAS.into_iter().find(|[known, ..]| known.eq_ignore_ascii_case(name))
}

/// Whether a name is that of a metric of work, unless a user's plugin has it too.
pub fn is_reserved(name: &str) -> bool {
    stated(name).is_some() || formula(name, Counting::ByFormula).is_some()
}

/// What is shown unasked, in the order of its columns.
pub fn default_names(counting: Counting) -> Vec<&'static str> {
    let counted = STATED.iter().filter(|stated| stated.describe(counting).reason.is_none());
    let mut names = Vec::from_iter(counted.map(|stated| stated.name));
    if !names.is_empty() {
        names.extend(FORMULAS.map(|[name, ..]| name));
    }
    names
}

/// Whether an adapter stated this metric, and no collector read it.
pub fn is_stated(metric: &Metric) -> bool {
    metric.collector == COLLECTOR && stated(&metric.name).is_some()
}

/// Whether it is stated, or is one of the built-in formulas on those that are.
pub fn is_of_work(metric: &Metric) -> bool {
    is_stated(metric)
        || FORMULAS.iter().any(|&[name, _, text]| metric.name == name && metric.expression.as_deref() == Some(text))
}
