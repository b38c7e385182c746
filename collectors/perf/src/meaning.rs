//! What a generic event counts on each maker's CPUs, as the kernel's tables have it.

use crate::machine::Maker::{self, Amd, Apple, Arm, Intel};

/// One line about the event with this main name. The findings take `cache-misses` for traffic to memory only where
/// its line says "last-level".
pub fn description(name: &str, maker: Maker) -> String {
    let known = match (name, maker) {
        ("cache-references", Intel) => "Requests to the last-level cache",
        ("cache-references", Amd) => "Requests to the L2 cache",
        ("cache-references", Arm | Apple) => "Accesses to the L1 data cache",
        ("cache-references", _) => "Accesses to a cache that the kernel chooses for this CPU",
        ("cache-misses", Intel) => "Misses in the last-level cache",
        ("cache-misses", Amd) => "Misses in the L2 cache",
        ("cache-misses", Arm | Apple) => "Misses in the L1 data cache",
        ("cache-misses", _) => "Misses in a cache that the kernel chooses for this CPU",

        ("L1-dcache-loads", Amd) => "Accesses to the L1 data cache, stores too",
        ("L1-dcache-loads", Arm) => "Accesses to the L1 data cache; on most cores, stores too",
        ("L1-dcache-load-misses", Intel) => "Lines brought into the L1 data cache, for stores and prefetches too",
        ("L1-dcache-load-misses", Amd) => "Misses in the L1 data cache, of stores too",
        ("L1-dcache-load-misses", Arm) => "Refills of the L1 data cache; on most cores, for stores too",
        ("dTLB-loads", Amd) => "Data accesses that missed the first-level TLB",
        ("dTLB-load-misses", Intel | Amd) => "Data accesses that walked the page tables",
        ("dTLB-load-misses", Arm) => "Refills of the first-level data TLB",
        ("iTLB-loads", Intel | Amd) => "Instruction fetches that missed the first-level TLB and hit the second",
        ("iTLB-load-misses", Intel | Amd) => "Instruction fetches that walked the page tables",
        ("iTLB-load-misses", Arm) => "Refills of the first-level instruction TLB",

        ("branches", Arm) => "Branches retired; with some cores and kernels, only those taken",
        ("branch-loads", Arm) => "Predictable branches, also those executed speculatively",
        ("branch-misses" | "branch-load-misses", Arm) => "Mispredicted branches, also those executed speculatively",
        ("branches" | "branch-loads", _) => "Branches retired",
        ("branch-misses" | "branch-load-misses", _) => "Mispredicted branches",

        ("cycles", _) => "CPU cycles",
        ("instructions", _) => "Instructions retired",
        ("bus-cycles", _) => "Bus cycles",
        ("ref-cycles", _) => "Cycles at the nominal frequency",
        ("stalled-cycles-frontend", _) => "Cycles waiting for instructions",
        ("stalled-cycles-backend", _) => "Cycles waiting for data or execution units",
        ("raw", _) => "A raw event",

        ("task-clock", _) => "Time on a CPU",
        ("cpu-clock", _) => "Time on a CPU, by that CPU's timer",
        ("page-faults", _) => "Page faults",
        ("minor-faults", _) => "Page faults that needed no I/O",
        ("major-faults", _) => "Page faults that needed I/O",
        ("context-switches", _) => "Context switches",
        ("cpu-migrations", _) => "Moves to another CPU",
        ("alignment-faults", _) => "Unaligned accesses that the kernel fixed",
        ("emulation-faults", _) => "Instructions that the kernel emulated",
        _ => return of_cache_event(name),
    };
    known.into()
}

/// For a name such as `LLC-store-misses`.
fn of_cache_event(name: &str) -> String {
    let (access, is_miss) = name.strip_suffix("-misses").map_or((name, false), |access| (access, true));
    let (cache, operation) = access.rsplit_once('-').unwrap_or_default();
    let cache = match cache {
        "L1-dcache" => "the L1 data cache",
        "L1-icache" => "the L1 instruction cache",
        "LLC" => "the last-level cache",
        "dTLB" => "the data TLB",
        "iTLB" => "the instruction TLB",
        _ => "this node's memory",
    };
    let operation = match operation {
        "load" | "loads" => "Loads",
        "store" | "stores" => "Stores",
        _ => "Prefetches",
    };
    format!("{operation} that {} {cache}", if is_miss { "missed" } else { "went to" })
}

/// A warning for a name that most readers would take for something else on this CPU.
pub fn caveat(name: &str, maker: Maker) -> Option<String> {
    let cache = match maker {
        Amd => "L2 cache",
        Arm | Apple => "L1 data cache",
        Intel | Maker::Other => return None,
    };
    let is_about_it = matches!(name, "cache-misses" | "cache-references");
    is_about_it.then(|| format!("on this CPU, `{name}` is about the {cache}, and not the last level"))
}
