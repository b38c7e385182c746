//! The seam: the kernel's events, which unit tests replace; and the process's threads and descriptors.

#[cfg(not(test))]
pub use crate::linux::Kernel;
#[cfg(test)]
pub use crate::tests::Fake as Kernel;
use std::io;
use std::os::unix::fs::MetadataExt;

pub fn own_thread() -> i32 {
    // SAFETY: `gettid` has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

/// The process's threads, with the caller first, and without opmeter's own.
pub fn threads() -> io::Result<Vec<i32>> {
    let mut all: Vec<i32> = std::fs::read_dir("/proc/self/task")?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    let name_of = |thread: i32| std::fs::read_to_string(format!("/proc/self/task/{thread}/comm")).unwrap_or_default();
    all.retain(|&thread| name_of(thread).trim_end() != opmeter_sdk::host::SAVER_THREAD);
    let own = own_thread();
    all.sort_by_key(|&thread| (thread != own, thread));
    Ok(all)
}

/// Changes when the number of threads does. It is far cheaper than listing them.
pub fn thread_census() -> u64 {
    std::fs::metadata("/proc/self/task").map_or(0, |about| about.nlink())
}

/// How many descriptors counters may take: half of those free, so that the model can still open files.
pub fn descriptor_budget() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 1024, rlim_max: 1024 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    (limit.rlim_cur as usize).saturating_sub(std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count)) / 2
}
