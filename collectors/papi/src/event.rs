//! What one of PAPI's events is: its kind, its type, and whose work it sees.

use crate::library::{Api, text_in};
use opmeter_sdk::{Aggregation, Metric, Scope};
use std::ffi::c_int;
use std::path::Path;

/// The values of `PAPI_event_info_t`'s fields that matter here.
const DATATYPE_INT64: c_int = 0;
const DATATYPE_FP64: c_int = 2;
const DATATYPE_BIT64: c_int = 3;
const VALUETYPE_ABSOLUTE: c_int = 1;
const TIMESCOPE_SINCE_START: c_int = 0;
const TIMESCOPE_SINCE_LAST: c_int = 1;

/// The components whose events are instant values, except for energy, although their info does not say so.
const SENSORS: [&str; 10] = [
    "coretemp",
    "host_micpower",
    "lmsensors",
    "micpower",
    "nvml",
    "powercap",
    "powercap_ppc",
    "rapl",
    "rocm_smi",
    "sensors_ppc",
];

/// What a reading is.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The count since the set was started.
    Total,
    /// The count since it was last read.
    Increment,
    /// A value of the moment, such as a temperature.
    Instant,
}

#[derive(Clone)]
pub struct Event {
    /// The metric's name, and what PAPI is asked for.
    pub name: String,
    pub asked_as: String,
    /// Whether it is one of the kernel's perf events, for the calling thread.
    pub is_of_cpu: bool,
    pub kind: Kind,
    pub is_float: bool,
    is_signed: bool,
    scope: Scope,
    unit: String,
    description: String,
}

impl Event {
    pub fn look_up(api: &Api, name: &str) -> Result<Self, String> {
        let asked_as = with_kernel_side(name);
        let info = api.info(&asked_as)?;
        if info.data_type == DATATYPE_BIT64 {
            return Err("it is a set of bits, and no quantity".into());
        }
        let component = api.component_name(info.component);
        let upper = name.to_ascii_uppercase();
        let is_energy = upper.contains("ENERGY") && !upper.contains("RANGE");
        let is_instant = info.value_type == VALUETYPE_ABSOLUTE || SENSORS.contains(&&*component) && !is_energy;
        let kind = match info.time_scope {
            TIMESCOPE_SINCE_LAST => Kind::Increment,
            TIMESCOPE_SINCE_START if !is_instant => Kind::Total,
            _ => Kind::Instant,
        };
        let scope = match &*component {
            "perf_event" | "appio" => Scope::Thread,
            "io" | "sde" => Scope::Process,
            "cuda" | "intel_gpu" | "nvml" | "rocm" | "rocm_smi" | "rocp_sdk" => Scope::Device,
            _ => Scope::System,
        };
        let units = text_in(&info.units);
        Ok(Self {
            name: name.into(),
            asked_as,
            is_of_cpu: component == "perf_event",
            kind,
            is_float: info.data_type == DATATYPE_FP64,
            is_signed: info.data_type == DATATYPE_INT64 && kind == Kind::Instant,
            scope,
            unit: if units.is_empty() { default_unit(name).into() } else { units },
            description: text_in(&info.description).lines().next().unwrap_or_default().trim().into(),
        })
    }

    pub fn metric(&self) -> Metric<'_> {
        let (name, unit, description) = (&self.name, &self.unit, &self.description);
        let mut metric = match self.kind {
            Kind::Total | Kind::Increment => Metric::counter(name, unit, description),
            Kind::Instant => Metric::gauge(name, unit, description).aggregation(Aggregation::Mean),
        };
        if self.is_float {
            metric = metric.float();
        } else if self.is_signed {
            metric = metric.signed();
        }
        if self.is_of_cpu {
            metric = metric.resource("pmu");
        }
        metric.scope(self.scope).on_request()
    }
}

/// Whether the CPU has several core types, each with a PMU. libpapi counts on one of them only, and does not say so.
pub fn is_hybrid(devices: &Path) -> bool {
    devices.read_dir().into_iter().flatten().flatten().filter(|pmu| pmu.path().join("cpus").exists()).count() > 1
}

/// The metric of an event that cannot be counted.
pub fn unavailable<'a>(name: &'a str, why: &'a str) -> Metric<'a> {
    Metric::counter(name, default_unit(name), "Counted by libpapi; `papi_avail` describes it")
        .on_request()
        .unavailable(why)
}

fn default_unit(name: &str) -> &'static str {
    if name.to_ascii_uppercase().contains("-CLOCK") { "ns" } else { "count" }
}

/// These happen in the kernel, and PAPI's default of the user side would read zero.
fn with_kernel_side(name: &str) -> String {
    let upper = name.to_ascii_uppercase();
    let needs_it =
        ["CONTEXT-SWITCHES", "CONTEXT_SWITCHES", "MIGRATIONS", "::CS"].iter().any(|end| upper.ends_with(end));
    if needs_it { format!("{name}:u=1:k=1") } else { name.into() }
}

#[test]
fn a_cpu_is_hybrid_when_two_pmus_list_their_cpus() {
    let devices = tempfile::tempdir().unwrap();
    for (file, expected) in [("power/cpumask", false), ("cpu_core/cpus", false), ("cpu_atom/cpus", true)] {
        std::fs::create_dir_all(devices.path().join(file)).unwrap();
        assert_eq!(is_hybrid(devices.path()), expected);
    }
}
