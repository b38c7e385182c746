//! The system calls, behind a seam.
//!
//! The `perf-event` crate's `Group` is tied to the calling thread, allocates on each read and leaves its
//! descriptors open across `exec`, so groups are opened and read here.

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_IOC_FLAG_GROUP, perf_event_attr};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub trait Kernel: Send + Sync {
    /// `thread` 0 is the caller, and `leader` -1 starts a group.
    fn open(&self, attr: perf_event_attr, thread: i32, leader: i32) -> io::Result<i32>;
    fn enable(&self, leader: i32) -> io::Result<()>;
    /// Fills `words` with the number of events, the times enabled and running, and each count.
    fn read(&self, leader: i32, words: &mut [u64]) -> bool;
    fn close(&self, descriptor: i32);

    /// The folder of the PMUs.
    fn sysfs(&self) -> PathBuf {
        "/sys/bus/event_source/devices".into()
    }
}

pub struct Linux;

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Kernel for Linux {
    fn open(&self, mut attr: perf_event_attr, thread: i32, leader: i32) -> io::Result<i32> {
        // SAFETY: `attr` is a whole record that states its own size.
        checked(unsafe {
            perf_event_open_sys::perf_event_open(&mut attr, thread, -1, leader, PERF_FLAG_FD_CLOEXEC.into())
        })
    }

    fn enable(&self, leader: i32) -> io::Result<()> {
        // SAFETY: this request takes no pointer.
        checked(unsafe { perf_event_open_sys::ioctls::ENABLE(leader, PERF_IOC_FLAG_GROUP) }).map(drop)
    }

    fn read(&self, leader: i32, words: &mut [u64]) -> bool {
        // The kernel refuses with ECHILD for a moment while a thread that inherited the group starts or exits.
        for _ in 0..1000 {
            // `syscall`, because libc's `read` also pays for being a cancellation point.
            // SAFETY: `words` is writable for its whole size.
            let got = unsafe { libc::syscall(libc::SYS_read, leader, words.as_mut_ptr(), size_of_val(words)) };
            if got >= 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ECHILD) {
                return got as usize == size_of_val(words);
            }
            std::thread::yield_now();
        }
        false
    }

    fn close(&self, descriptor: i32) {
        // SAFETY: the group that opened it closes it, once.
        unsafe { libc::close(descriptor) };
    }
}

pub fn own_thread() -> i32 {
    // SAFETY: `gettid` has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

/// The process's threads, with the caller first.
pub fn threads() -> io::Result<Vec<i32>> {
    let mut all: Vec<i32> = std::fs::read_dir("/proc/self/task")?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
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
