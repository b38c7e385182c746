//! From an event's name to the kernel's attributes.

use crate::event::{Event, Part, attr, number};
use crate::sysfs::Pmus;
use perf_event::events::{CacheOp, CacheResult, Hardware, Software, WhichCache};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

/// Each event's aliases, and what it counts.
const HARDWARE: [(Hardware, &str, &str); 10] = [
    (Hardware::CPU_CYCLES, "cycles cpu-cycles PAPI_TOT_CYC", "CPU cycles"),
    (Hardware::INSTRUCTIONS, "instructions PAPI_TOT_INS", "Instructions retired"),
    (Hardware::CACHE_REFERENCES, "cache-references", "Accesses to the last-level cache, on most CPUs"),
    (Hardware::CACHE_MISSES, "cache-misses", "Misses in the last-level cache, on most CPUs"),
    (Hardware::BRANCH_INSTRUCTIONS, "branches branch-instructions PAPI_BR_INS", "Branches retired"),
    (Hardware::BRANCH_MISSES, "branch-misses PAPI_BR_MSP", "Mispredicted branches"),
    (Hardware::BUS_CYCLES, "bus-cycles", "Bus cycles"),
    (
        Hardware::STALLED_CYCLES_FRONTEND,
        "stalled-cycles-frontend idle-cycles-frontend",
        "Cycles waiting for instructions",
    ),
    (
        Hardware::STALLED_CYCLES_BACKEND,
        "stalled-cycles-backend idle-cycles-backend",
        "Cycles waiting for data or execution units",
    ),
    (Hardware::REF_CPU_CYCLES, "ref-cycles PAPI_REF_CYC", "Cycles at the nominal frequency"),
];
const SOFTWARE: [(Software, &str, &str); 9] = [
    (Software::TASK_CLOCK, "task-clock", "Time on a CPU"),
    (Software::CPU_CLOCK, "cpu-clock", "Time on a CPU, by that CPU's timer"),
    (Software::PAGE_FAULTS, "page-faults faults", "Page faults"),
    (Software::PAGE_FAULTS_MIN, "minor-faults", "Page faults that needed no I/O"),
    (Software::PAGE_FAULTS_MAJ, "major-faults", "Page faults that needed I/O"),
    (Software::CONTEXT_SWITCHES, "context-switches cs", "Context switches"),
    (Software::CPU_MIGRATIONS, "cpu-migrations migrations", "Moves to another CPU"),
    (Software::ALIGNMENT_FAULTS, "alignment-faults", "Unaligned accesses that the kernel fixed"),
    (Software::EMULATION_FAULTS, "emulation-faults", "Instructions that the kernel emulated"),
];
/// Each cache, with how many of load, store and prefetch it has.
const CACHES: [(WhichCache, &str, usize); 7] = [
    (WhichCache::L1D, "L1-dcache", 3),
    (WhichCache::L1I, "L1-icache", 1),
    (WhichCache::LL, "LLC", 3),
    (WhichCache::DTLB, "dTLB", 3),
    (WhichCache::ITLB, "iTLB", 1),
    (WhichCache::BPU, "branch", 1),
    (WhichCache::NODE, "node", 3),
];
const OPERATIONS: [(CacheOp, &str, &str); 3] = [
    (CacheOp::READ, "load", "loads"),
    (CacheOp::WRITE, "store", "stores"),
    (CacheOp::PREFETCH, "prefetch", "prefetches"),
];

/// Every generic event: its alias, type, config and description.
fn generic() -> Vec<(String, u32, u64, String)> {
    let mut all = Vec::new();
    let mut add = |aliases: &str, kind, config, about: &str| {
        all.extend(aliases.split(' ').map(|alias| (alias.into(), kind, config, about.into())))
    };
    HARDWARE.iter().for_each(|&(event, aliases, about)| add(aliases, sys::PERF_TYPE_HARDWARE, event as u64, about));
    SOFTWARE.iter().for_each(|&(event, aliases, about)| add(aliases, sys::PERF_TYPE_SOFTWARE, event as u64, about));
    for (cache, name, operations) in CACHES {
        for &(operation, one, many) in &OPERATIONS[..operations] {
            let config = |result: CacheResult| cache as u64 | (operation as u64) << 8 | (result as u64) << 16;
            add(
                &format!("{name}-{many}"),
                sys::PERF_TYPE_HW_CACHE,
                config(CacheResult::ACCESS),
                &format!("{name} {many}"),
            );
            add(
                &format!("{name}-{one}-misses"),
                sys::PERF_TYPE_HW_CACHE,
                config(CacheResult::MISS),
                &format!("{name} {many} that missed"),
            );
        }
    }
    all
}

pub fn all() -> Vec<String> {
    generic().into_iter().map(|(alias, ..)| alias).collect()
}

impl Event {
    pub fn new(name: &str, description: &str) -> Self {
        Self { name: name.into(), description: description.into(), unit: "count".into(), scale: 1.0, ..Self::default() }
    }

    /// An event that each core type counts, or that the kernel counts itself.
    fn generic(name: &str, description: &str, attr: perf_event_attr, pmus: &Pmus) -> Self {
        let uses_pmu = !matches!(attr.type_, sys::PERF_TYPE_SOFTWARE | sys::PERF_TYPE_BREAKPOINT);
        let on = |lane: u32| match attr.type_ {
            sys::PERF_TYPE_RAW => Part { lane, attr: perf_event_attr { type_: lane, ..attr } },
            _ => Part { lane, attr: perf_event_attr { config: attr.config | u64::from(lane) << 32, ..attr } },
        };
        let parts = if uses_pmu && pmus.is_hybrid() {
            pmus.cores.iter().copied().map(on).collect()
        } else {
            vec![Part { lane: 0, attr }]
        };
        let mut event =
            Self { parts, uses_pmu, is_scaled: uses_pmu || !pmus.is_hybrid(), ..Self::new(name, description) };
        if event.is_software([Software::TASK_CLOCK, Software::CPU_CLOCK]) {
            event.unit = "ns".into();
        }
        event
    }

    pub fn is_software(&self, any: [Software; 2]) -> bool {
        self.parts.iter().any(|part| {
            part.attr.type_ == sys::PERF_TYPE_SOFTWARE && any.iter().any(|&event| part.attr.config == event as u64)
        })
    }

    /// Such an event happens in the kernel, and reads zero on the user side.
    pub fn needs_kernel_side(&self) -> bool {
        self.is_software([Software::CONTEXT_SWITCHES, Software::CPU_MIGRATIONS])
    }

    pub fn count_sides(&mut self, user: bool, kernel: bool) {
        for part in &mut self.parts {
            part.attr.set_exclude_user((!user).into());
            part.attr.set_exclude_kernel((!kernel).into());
            part.attr.set_exclude_hv(1);
        }
    }
}

/// `None` for a name that is not one of perf's; an error for one that is, but is malformed.
pub fn parse(name: &str, pmus: &Pmus) -> Result<Option<Event>, String> {
    let lower = name.to_ascii_lowercase();
    let (mut event, modifiers) = if let Some(rest) = lower.strip_prefix("mem:") {
        return breakpoint(&lower, rest, pmus).map(Some);
    } else if let [pmu, terms, modifiers] = lower.split('/').collect::<Vec<_>>()[..] {
        (pmus.event(name, pmu, terms)?, modifiers.trim_start_matches(':'))
    } else {
        let (prefix, rest) = lower.strip_prefix("perf::").map_or(("", &*lower), |rest| ("perf::", rest));
        let (base, modifiers) = rest.split_once(':').unwrap_or((rest, ""));
        let raw = base
            .strip_prefix('r')
            .filter(|hex| !hex.starts_with('+'))
            .and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let found = generic().into_iter().find(|(alias, ..)| alias.eq_ignore_ascii_case(base));
        let Some((alias, kind, config, about)) =
            found.or(raw.map(|config| (base.into(), sys::PERF_TYPE_RAW, config, "A raw event".into())))
        else {
            return Ok(None);
        };
        let spelt = format!(
            "{prefix}{}{}",
            if prefix.is_empty() { alias.clone() } else { alias.to_uppercase() },
            &rest[base.len()..]
        );
        let event = Event::generic(&spelt, &about, attr(kind, config), pmus);
        // PAPI counts the user side unless told otherwise.
        let is_papis = !prefix.is_empty() || alias.starts_with("PAPI_");
        let modifiers = if is_papis && modifiers.is_empty() && !event.needs_kernel_side() { "u" } else { modifiers };
        (event, modifiers)
    };
    if !modifiers.is_empty() {
        let sides = modifiers.replace("u=0", "").replace("k=0", "").replace("=1", "").replace(':', "");
        if sides.is_empty() || sides.chars().any(|side| side != 'u' && side != 'k') {
            return Err(format!("the modifier `{modifiers}` is not `u`, `k` or `uk`"));
        }
        event.has_side = true;
        event.count_sides(sides.contains('u'), sides.contains('k'));
        if event.needs_kernel_side() && !sides.contains('k') {
            event.unavailable =
                Some("it happens in the kernel, so the user side would always read zero; drop the `:u`".into());
        }
    }
    Ok(Some(event))
}

/// `ADDRESS[/LENGTH][:ACCESS]`
fn breakpoint(name: &str, rest: &str, pmus: &Pmus) -> Result<Event, String> {
    let (place, access) = rest.split_once(':').unwrap_or((rest, "rw"));
    let (address, length) =
        place.split_once('/').unwrap_or((place, if access == "x" && cfg!(target_arch = "x86_64") { "8" } else { "4" }));
    let mut attr = attr(sys::PERF_TYPE_BREAKPOINT, 0);
    attr.bp_type = match access {
        "r" => sys::HW_BREAKPOINT_R,
        "w" => sys::HW_BREAKPOINT_W,
        "rw" | "wr" => sys::HW_BREAKPOINT_RW,
        "x" => sys::HW_BREAKPOINT_X,
        _ => return Err(format!("the access `{access}` is not `r`, `w`, `rw` or `x`")),
    };
    attr.__bindgen_anon_3.bp_addr = number(address)?;
    attr.__bindgen_anon_4.bp_len = number(length)?;
    let mut event = Event { has_side: true, ..Event::generic(name, "Hits of a hardware breakpoint", attr, pmus) };
    event.count_sides(true, false);
    Ok(event)
}
