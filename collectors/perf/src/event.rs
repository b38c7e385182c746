//! An event as the kernel is asked for it.

use perf_event_open_sys::bindings::perf_event_attr;

/// An event on one PMU. Events of one lane can share a group.
#[derive(Clone, Copy)]
pub struct Part {
    /// 0, except on a hybrid CPU, where each core type's PMU is a lane.
    pub lane: u32,
    pub attr: perf_event_attr,
}

#[derive(Clone, Default)]
pub struct Event {
    pub name: String,
    pub description: String,
    pub unit: String,
    pub scale: f64,
    /// Their counts are added.
    pub parts: Vec<Part>,
    pub uses_pmu: bool,
    /// Whether it should have counted whenever its thread ran, so that a shortfall can be scaled up.
    pub is_scaled: bool,
    /// The name says which side to count.
    pub has_side: bool,
    pub lost_kernel_side: bool,
    pub unavailable: Option<String>,
}

pub fn attr(kind: u32, config: u64) -> perf_event_attr {
    perf_event_attr { type_: kind, size: size_of::<perf_event_attr>() as u32, config, ..perf_event_attr::default() }
}

/// Reads a number of an event's description, in decimal or with `0x`.
pub fn number(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    lower
        .strip_prefix("0x")
        .map_or_else(|| lower.parse(), |hex| u64::from_str_radix(hex, 16))
        .map_err(|_| format!("`{text}` is not a number"))
}
