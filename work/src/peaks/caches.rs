//! The sizes of the data caches, as the kernel gives them.

use std::path::Path;

const CPUS: &str = "/sys/devices/system/cpu";
/// For a kernel that does not say, as in some virtual machines: the size of each level, and whether all CPUs share it.
const TYPICAL: [(u64, bool); 3] = [(64 << 10, false), (1 << 20, false), (32 << 20, true)];

/// One level of cache.
pub struct Cache {
    /// Such as `L2`.
    pub name: String,
    /// How much of it the threads have together, if they are spread over its instances.
    pub bytes: u64,
}

/// From the nearest to the farthest.
pub fn caches(threads: u32) -> Vec<Cache> {
    caches_of(0, threads)
}

/// The same, for threads on cores that are like this CPU.
pub fn caches_of(cpu: usize, threads: u32) -> Vec<Cache> {
    let mut listed = Vec::from_iter((0..8).filter_map(|index| described(cpu, index, threads)));
    if listed.is_empty() {
        for (level, (bytes, is_shared)) in (1..).zip(TYPICAL) {
            let instances = if is_shared { 1 } else { threads.into() };
            listed.push(Cache { name: format!("L{level}"), bytes: bytes * instances });
        }
    }
    listed
}

fn described(cpu: usize, index: usize, threads: u32) -> Option<Cache> {
    let read = |path: &str| Some(std::fs::read_to_string(Path::new(CPUS).join(path)).ok()?.trim().to_string());
    let about = |what: &str| read(&format!("cpu{cpu}/cache/index{index}/{what}"));
    if about("type")? == "Instruction" {
        return None;
    }
    let kibibytes = about("size")?.strip_suffix('K')?.parse::<u64>().ok().filter(|&size| size > 0)?;
    let instances = cpus_in(&read("online")?)?.div_ceil(cpus_in(&about("shared_cpu_list")?)?);
    Some(Cache { name: format!("L{}", about("level")?), bytes: (kibibytes << 10) * instances.min(threads.into()) })
}

/// How many CPUs a list such as `0-3,8` has.
fn cpus_in(list: &str) -> Option<u64> {
    let in_range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    list.split(',').map(in_range).sum()
}
