//! The CPUs that this process may run on.

use rustix::thread::{CpuSet, Pid, sched_getaffinity};

/// Those that any of its threads may use. An executor may have pinned the calling thread to one of them.
pub fn usable_cpus() -> CpuSet {
    let mut all = sched_getaffinity(None).unwrap_or_default();
    for task in std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten() {
        let thread = task.file_name().to_str().and_then(|id| Pid::from_raw(id.parse().ok()?));
        let Ok(own) = sched_getaffinity(thread) else { continue };
        for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| own.is_set(cpu)) {
            all.set(cpu);
        }
    }
    all
}

/// The size of a pool that has a thread for each CPU.
pub const ALL_CPUS: u64 = u64::MAX;

/// How many threads of a pool of this size can work at once.
pub fn usable_threads(threads: u64) -> u32 {
    if threads <= 1 { 1 } else { threads.min(usable_cpus().count().max(1).into()) as u32 }
}
