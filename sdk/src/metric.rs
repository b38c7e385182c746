//! Declaring a metric.

use crate::abi::*;
use crate::ffi::c_text;
use std::ptr::null;

/// How a row combines its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Aggregation {
    /// They add up.
    Sum = OPMETER_AGGREGATE_SUM,
    /// The least.
    Min = OPMETER_AGGREGATE_MIN,
    /// The greatest.
    Max = OPMETER_AGGREGATE_MAX,
    /// The mean.
    Mean = OPMETER_AGGREGATE_MEAN,
}

/// Whose work a metric sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Scope {
    /// The calling thread's.
    Thread = OPMETER_SCOPE_THREAD,
    /// That of all the process's threads.
    Threads = OPMETER_SCOPE_THREADS,
    /// The process's.
    Process = OPMETER_SCOPE_PROCESS,
    /// That of the call's device.
    Device = OPMETER_SCOPE_DEVICE,
    /// The machine's.
    System = OPMETER_SCOPE_SYSTEM,
}

/// What a metric needs from the host and the executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Need {
    /// The types and shapes of each call's tensors.
    Shapes = OPMETER_NEEDS_SHAPES,
    /// The contents of each call's tensors.
    Values = OPMETER_NEEDS_VALUES,
    /// The device has finished its work before each hook.
    Fence = OPMETER_NEEDS_FENCE,
    /// A pass to itself, because reading disturbs other metrics.
    OwnPass = OPMETER_NEEDS_OWN_PASS,
}

/// A metric's declaration. Unless changed, it is a default, is summed, and sees the calling thread.
#[derive(Clone, Copy)]
#[must_use]
pub struct Metric<'a> {
    name: &'a str,
    unit: &'a str,
    description: &'a str,
    unavailable: Option<&'a str>,
    resource: Option<&'a str>,
    /// The numeric fields. Its text fields stay null.
    raw: OpmeterMetric,
}

// SAFETY: the pointers in `raw` are always null.
unsafe impl Send for Metric<'_> {}
// SAFETY: the pointers in `raw` are always null, and nothing in it is changed through a reference.
unsafe impl Sync for Metric<'_> {}

impl<'a> Metric<'a> {
    const fn new(kind: u32, name: &'a str, unit: &'a str, description: &'a str) -> Self {
        // SAFETY: every field is a number or a pointer.
        let mut raw: OpmeterMetric = unsafe { std::mem::zeroed() };
        raw.size = size_of::<OpmeterMetric>() as u64;
        raw.kind = kind;
        Self { name, unit, description, unavailable: None, resource: None, raw }
    }

    /// A reading that only grows. A call's value is the growth.
    pub const fn counter(name: &'a str, unit: &'a str, description: &'a str) -> Self {
        Self::new(OPMETER_KIND_COUNTER, name, unit, description)
    }

    /// A reading that rises and falls. A call's value is the change when summed, and otherwise the reading at its stop.
    pub const fn gauge(name: &'a str, unit: &'a str, description: &'a str) -> Self {
        Self::new(OPMETER_KIND_GAUGE, name, unit, description)
    }

    /// A value that `stop` writes for the call alone, without its nested calls.
    pub const fn value(name: &'a str, unit: &'a str, description: &'a str) -> Self {
        Self::new(OPMETER_KIND_VALUE, name, unit, description)
    }

    /// A counter that is never reported, for [`Metric::coverage`].
    pub const fn helper() -> Self {
        Self::counter("helper", "ns", "").flag(OPMETER_METRIC_HELPER)
    }

    pub(crate) const fn flag(mut self, flag: u32) -> Self {
        self.raw.flags |= flag;
        self
    }

    /// Measured only when the user names it.
    pub const fn on_request(self) -> Self {
        self.flag(OPMETER_METRIC_ON_REQUEST)
    }

    /// Measured even when the user names other metrics.
    pub const fn always(self) -> Self {
        self.flag(OPMETER_METRIC_ALWAYS)
    }

    /// The process runs in a simulator, so other counters and gauges mean nothing.
    pub const fn simulated(self) -> Self {
        self.flag(OPMETER_METRIC_SIMULATED)
    }

    /// It cannot be counted here. Give the cause and the remedy.
    pub const fn unavailable(mut self, why: &'a str) -> Self {
        self.unavailable = Some(why);
        self
    }

    /// It uses something that two collectors cannot use in one pass, such as `"pmu"`.
    pub const fn resource(mut self, resource: &'a str) -> Self {
        self.resource = Some(resource);
        self
    }

    /// The counter wraps to zero at `modulus`.
    pub const fn wraps_at(mut self, modulus: u64) -> Self {
        self.raw.modulus = modulus;
        self
    }

    /// One integer step is `scale` units.
    pub const fn scale(mut self, scale: f64) -> Self {
        self.raw.scale = scale;
        self
    }

    /// Readings are written with [`Slot::set_signed`](crate::Slot::set_signed).
    pub const fn signed(mut self) -> Self {
        self.raw.numeric_type = OPMETER_TYPE_I64;
        self
    }

    /// Readings are written with [`Slot::set_float`](crate::Slot::set_float), and rounded to the scale (1e-6 unless set).
    pub const fn float(mut self) -> Self {
        self.raw.numeric_type = OPMETER_TYPE_F64;
        self
    }

    /// How a row combines its calls.
    pub const fn aggregation(mut self, aggregation: Aggregation) -> Self {
        self.raw.aggregation = aggregation as u32;
        self
    }

    /// Whose work it sees.
    pub const fn scope(mut self, scope: Scope) -> Self {
        self.raw.scope = scope as u32;
        self
    }

    /// Adds a need.
    pub const fn needs(mut self, need: Need) -> Self {
        self.raw.needs |= need as u32;
        self
    }

    /// Metrics of one collector with the same number fit into one pass.
    pub const fn pass(mut self, pass: u32) -> Self {
        self.raw.pass = pass;
        self
    }

    /// The slots of its time enabled and time running. The host scales a value that ran for part of a call.
    pub const fn coverage(mut self, enabled: usize, running: usize) -> Self {
        self.raw.enabled_slot = enabled as u32 + 1;
        self.raw.running_slot = running as u32 + 1;
        self
    }

    /// The metric's name.
    pub const fn name(&self) -> &'a str {
        self.name
    }

    pub(crate) fn with_raw(&self, receive: impl FnOnce(&OpmeterMetric)) {
        let [name, unit, description] = [self.name, self.unit, self.description].map(c_text);
        let [unavailable, resource] = [self.unavailable, self.resource].map(|text| text.map(c_text));
        receive(&OpmeterMetric {
            name: name.as_ptr(),
            unit: unit.as_ptr(),
            description: description.as_ptr(),
            unavailable: unavailable.as_ref().map_or(null(), |text| text.as_ptr()),
            resource: resource.as_ref().map_or(null(), |text| text.as_ptr()),
            ..self.raw
        });
    }
}
