//! An event as the kernel is asked for it.

use perf_event::events::Software;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

/// The privilege levels at which an event counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sides {
    pub user: bool,
    pub kernel: bool,
}

impl Sides {
    pub const USER: Self = Self { user: true, kernel: false };
}

/// What one descriptor counts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Encoding {
    /// A `PERF_TYPE_`, or the type of a PMU.
    pub kind: u32,
    /// `config`, `config1` and `config2`. A breakpoint has its address and its length in the last two.
    pub configs: [u64; 3],
    pub breakpoint_access: u32,
    /// `None` leaves nothing out, which some PMUs insist on.
    pub sides: Option<Sides>,
    /// Whether it takes a counter of a core's PMU.
    pub uses_pmu: bool,
}

impl Encoding {
    pub fn new(kind: u32, config: u64) -> Self {
        let uses_pmu = matches!(kind, sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE | sys::PERF_TYPE_RAW);
        Self { kind, configs: [config, 0, 0], uses_pmu, ..Self::default() }
    }

    pub fn is_breakpoint(&self) -> bool {
        self.kind == sys::PERF_TYPE_BREAKPOINT
    }

    pub fn attr(&self) -> perf_event_attr {
        let mut attr = perf_event_attr { size: size_of::<perf_event_attr>() as u32, ..perf_event_attr::default() };
        (attr.type_, attr.config, attr.bp_type) = (self.kind, self.configs[0], self.breakpoint_access);
        attr.__bindgen_anon_3.config1 = self.configs[1];
        attr.__bindgen_anon_4.config2 = self.configs[2];
        if let Some(sides) = self.sides {
            attr.set_exclude_user((!sides.user).into());
            attr.set_exclude_kernel((!sides.kernel).into());
            attr.set_exclude_hv(1);
        }
        // Apple's PMU refuses an event without this. No thread that opmeter counts runs a virtual machine.
        attr.set_exclude_guest(self.uses_pmu.into());
        attr
    }
}

/// The core type that a part is for. Only parts with the same one can share a group. A CPU with one core type has only
/// [`LaneId::ANY_CORE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneId(pub u32);

impl LaneId {
    /// Events that count wherever their thread runs. Any other lane is the type of one core type's PMU.
    pub const ANY_CORE: Self = Self(0);
}

/// What a part is to the group that it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Intel's `slots`: it must lead its group, and the events of a pass share it.
    Slots,
    /// An input of a top-down category, which the events of a pass share. Only `read()` gives its count.
    TopDown,
    /// It has a descriptor to itself.
    Own,
}

/// One descriptor's share in an event's count.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub lane: LaneId,
    pub encoding: Encoding,
    pub role: Role,
    /// The event's count is the sum of its parts' counts, each times its weight.
    pub weight: i64,
}

impl Part {
    pub fn new(lane: LaneId, encoding: Encoding) -> Self {
        Self { lane, encoding, role: Role::Own, weight: 1 }
    }
}

#[derive(Clone, Default)]
pub struct Event {
    pub name: String,
    pub description: String,
    pub unit: String,
    pub scale: f64,
    pub parts: Vec<Part>,
    /// The name is for one core type's PMU, so its count is not scaled up to the time on the others.
    pub names_core_type: bool,
    /// The name says which side to count.
    pub has_side: bool,
    pub lost_kernel_side: bool,
    /// The least that a true counter shows for each hundred instructions on the user side.
    pub least_percent: u64,
    /// What a reader of its figures must be told.
    pub caveat: Option<String>,
    pub unavailable: Option<String>,
}

impl Event {
    pub fn new(name: &str, description: &str) -> Self {
        Self { name: name.into(), description: description.into(), unit: "count".into(), scale: 1.0, ..Self::default() }
    }

    pub fn uses_pmu(&self) -> bool {
        self.parts.iter().any(|part| part.encoding.uses_pmu)
    }

    /// The lanes that count it, in order.
    pub fn lanes(&self) -> Vec<LaneId> {
        let mut lanes = Vec::from_iter(self.parts.iter().map(|part| part.lane));
        lanes.sort();
        lanes.dedup();
        lanes
    }

    /// The same event, in one of its lanes only.
    pub fn in_lane(&self, lane: LaneId) -> Self {
        let mut event = self.clone();
        event.parts.retain(|part| part.lane == lane);
        event
    }

    fn is_software(&self, any: [Software; 2]) -> bool {
        let is_one = |encoding: &Encoding| any.iter().any(|&event| encoding.configs[0] == event as u64);
        self.parts.iter().any(|part| part.encoding.kind == sys::PERF_TYPE_SOFTWARE && is_one(&part.encoding))
    }

    /// Such an event counts time on both sides, whichever is asked for.
    pub fn is_clock(&self) -> bool {
        self.is_software([Software::TASK_CLOCK, Software::CPU_CLOCK])
    }

    /// Such an event happens in the kernel, and reads zero on the user side.
    pub fn needs_kernel_side(&self) -> bool {
        self.is_software([Software::CONTEXT_SWITCHES, Software::CPU_MIGRATIONS])
    }

    pub fn counts_kernel_side(&self) -> bool {
        self.parts.iter().any(|part| part.encoding.sides.is_none_or(|sides| sides.kernel))
    }

    pub fn count_sides(&mut self, sides: Sides) {
        for part in &mut self.parts {
            part.encoding.sides = Some(sides);
        }
        if !sides.user {
            self.least_percent = 0;
        }
    }
}

/// Reads a number of an event's description, in decimal or with `0x`.
pub fn number(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let parsed = match lower.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => lower.parse(),
    };
    parsed.map_err(|_| format!("`{text}` is not a number"))
}
