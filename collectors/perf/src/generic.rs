//! perf's generic events: their names, and how each core type is asked for them.

use crate::event::{Encoding, Event, LaneId, Part};
use crate::machine::{Machine, Maker};
use crate::meaning::{caveat, description};
use crate::sysfs::Pmu;
use perf_event::events::{CacheOp, CacheResult, Hardware, Software, WhichCache};
use perf_event_open_sys::bindings as sys;

/// Each event, with its names. The first is its main name.
const HARDWARE: [(Hardware, &[&str]); 10] = [
    (Hardware::CPU_CYCLES, &["cycles", "cpu-cycles", "PAPI_TOT_CYC"]),
    (Hardware::INSTRUCTIONS, &["instructions", "PAPI_TOT_INS"]),
    (Hardware::CACHE_REFERENCES, &["cache-references"]),
    (Hardware::CACHE_MISSES, &["cache-misses"]),
    (Hardware::BRANCH_INSTRUCTIONS, &["branches", "branch-instructions", "PAPI_BR_INS"]),
    (Hardware::BRANCH_MISSES, &["branch-misses", "PAPI_BR_MSP"]),
    (Hardware::BUS_CYCLES, &["bus-cycles"]),
    (Hardware::STALLED_CYCLES_FRONTEND, &["stalled-cycles-frontend", "idle-cycles-frontend"]),
    (Hardware::STALLED_CYCLES_BACKEND, &["stalled-cycles-backend", "idle-cycles-backend"]),
    (Hardware::REF_CPU_CYCLES, &["ref-cycles", "PAPI_REF_CYC"]),
];
const SOFTWARE: [(Software, &[&str]); 9] = [
    (Software::TASK_CLOCK, &["task-clock"]),
    (Software::CPU_CLOCK, &["cpu-clock"]),
    (Software::PAGE_FAULTS, &["page-faults", "faults"]),
    (Software::PAGE_FAULTS_MIN, &["minor-faults"]),
    (Software::PAGE_FAULTS_MAJ, &["major-faults"]),
    (Software::CONTEXT_SWITCHES, &["context-switches", "cs"]),
    (Software::CPU_MIGRATIONS, &["cpu-migrations", "migrations"]),
    (Software::ALIGNMENT_FAULTS, &["alignment-faults"]),
    (Software::EMULATION_FAULTS, &["emulation-faults"]),
];
/// Each cache, with how many of `OPERATIONS` it has.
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

/// One name of a generic event.
pub struct Generic {
    pub name: String,
    main_name: String,
    encoding: Encoding,
}

pub fn all() -> Vec<Generic> {
    let mut all = Vec::new();
    let mut add = |names: &[&str], kind: u32, config: u64| {
        for &name in names {
            all.push(Generic { name: name.into(), main_name: names[0].into(), encoding: Encoding::new(kind, config) });
        }
    };
    for (event, names) in HARDWARE {
        add(names, sys::PERF_TYPE_HARDWARE, event as u64);
    }
    for (event, names) in SOFTWARE {
        add(names, sys::PERF_TYPE_SOFTWARE, event as u64);
    }
    for (cache, name, operations) in CACHES {
        for &(operation, one, many) in &OPERATIONS[..operations] {
            let config = |result: CacheResult| cache as u64 | (operation as u64) << 8 | (result as u64) << 16;
            add(&[&format!("{name}-{many}")], sys::PERF_TYPE_HW_CACHE, config(CacheResult::ACCESS));
            add(&[&format!("{name}-{one}-misses")], sys::PERF_TYPE_HW_CACHE, config(CacheResult::MISS));
        }
    }
    all
}

impl Generic {
    /// The raw event `rHEX`, which each core type is asked for as it is.
    pub fn raw(name: &str, config: u64) -> Self {
        Self { name: name.into(), main_name: "raw".into(), encoding: Encoding::new(sys::PERF_TYPE_RAW, config) }
    }

    pub fn event(&self, machine: &Machine) -> Event {
        if self.name == "PAPI_BR_MSP"
            && let Some(event) = conditional_mispredictions(machine)
        {
            return event;
        }
        let mut event = Event::new(&self.name, &description(&self.main_name, machine.maker));
        event.caveat = caveat(&self.main_name, machine.maker);
        event.least_percent = match &*self.main_name {
            "instructions" => 50,
            "cycles" => 5,
            _ => 0,
        };
        if self.encoding.uses_pmu && machine.is_hybrid() {
            event.parts.extend(machine.cores.iter().map(|core| Part::new(LaneId(core.kind), self.on(core, machine))));
        } else {
            event.parts.push(Part::new(LaneId::ANY_CORE, self.encoding));
        }
        if event.is_clock() {
            event.unit = "ns".into();
        }
        event
    }

    /// The encoding for one core type of several.
    fn on(&self, core: &Pmu, machine: &Machine) -> Encoding {
        let config = self.encoding.configs[0];
        if self.encoding.kind == sys::PERF_TYPE_RAW {
            return Encoding { kind: core.kind, ..self.encoding };
        }
        // A generic event names its core type in the upper half of its config. Arm's PMUs take that only from
        // Linux 6.6 on, but they take their own events under any kernel.
        if !machine.maker.is_x86()
            && let Some(own) = arm_events(&self.main_name).iter().find_map(|name| core.encoding_of(name))
        {
            return own;
        }
        Encoding::new(self.encoding.kind, config | u64::from(core.kind) << 32)
    }
}

/// What an Arm or Apple PMU may call a generic event in sysfs, the best first.
fn arm_events(main_name: &str) -> &'static [&'static str] {
    match main_name {
        "cycles" => &["cpu_cycles", "cycles"],
        "instructions" => &["inst_retired", "instructions"],
        "cache-references" | "L1-dcache-loads" => &["l1d_cache"],
        "cache-misses" | "L1-dcache-load-misses" => &["l1d_cache_refill"],
        "branches" => &["br_retired", "pc_write_retired"],
        "branch-loads" => &["br_pred"],
        "branch-misses" | "branch-load-misses" => &["br_mis_pred"],
        "bus-cycles" => &["bus_cycles"],
        "stalled-cycles-frontend" => &["stall_frontend"],
        "stalled-cycles-backend" => &["stall_backend"],
        "L1-icache-loads" => &["l1i_cache"],
        "L1-icache-load-misses" => &["l1i_cache_refill"],
        "LLC-loads" => &["ll_cache_rd"],
        "LLC-load-misses" => &["ll_cache_miss_rd"],
        "dTLB-loads" => &["l1d_tlb"],
        "dTLB-load-misses" => &["l1d_tlb_refill"],
        "iTLB-loads" => &["l1i_tlb"],
        "iTLB-load-misses" => &["l1i_tlb_refill"],
        _ => &[],
    }
}

/// On Intel's cores from Haswell on, PAPI's `PAPI_BR_MSP` leaves out jumps, calls and returns. `None` where it is the
/// same as `branch-misses`.
fn conditional_mispredictions(machine: &Machine) -> Option<Event> {
    let core = machine.cores.first().filter(|_| machine.maker == Maker::Intel)?;
    let mut event = Event::new("PAPI_BR_MSP", "Mispredicted conditional branches");
    let config = match &*core.design() {
        "core2" | "nehalem" | "westmere" | "sandybridge" | "ivybridge" => return None,
        "haswell" | "broadwell" | "skylake" => 0x01c5,
        "icelake" | "sapphire_rapids" | "granite_rapids" => 0x11c5,
        _ => {
            let why =
                "only libpapi knows what it means on this CPU; use `branch-misses`, which counts all kinds of branch";
            event.unavailable = Some(why.into());
            return Some(event);
        }
    };
    event.parts.push(Part::new(LaneId::ANY_CORE, Encoding::new(sys::PERF_TYPE_RAW, config)));
    Some(event)
}
