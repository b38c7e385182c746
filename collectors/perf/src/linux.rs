//! The system calls on events, and what Linux says about this process.
//!
//! The `perf-event` crate's `Group` is tied to the calling thread, allocates on each read and leaves its
//! descriptors open across `exec`, so groups are opened and read here.

use crate::machine::{Machine, Maker};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, gettid, sched_setaffinity};
use std::io;
use std::os::unix::fs::MetadataExt;

#[derive(Clone, PartialEq)]
pub struct Kernel;

/// `read`, inline: after a system call the CPU mispredicts the return from each function that was open.
#[inline(always)]
fn read_inline(descriptor: i32, words: &mut [u64]) -> isize {
    let (descriptor, buffer, size) = (descriptor as isize, words.as_mut_ptr(), size_of_val(words));
    let result;
    // SAFETY: this is the kernel's calling convention, and `words` is writable for its whole size.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "syscall", inlateout("rax") libc::SYS_read as isize => result, in("rdi") descriptor, in("rsi") buffer, in("rdx") size,
            out("rcx") _, out("r11") _, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("svc 0", in("x8") libc::SYS_read, inlateout("x0") descriptor => result, in("x1") buffer, in("x2") size, options(nostack));
    }
    result
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Kernel {
    pub fn new() -> Self {
        Self
    }

    pub fn machine(&self) -> Machine {
        Machine::read("/sys/bus/event_source/devices".as_ref(), Maker::of_this_cpu())
    }

    /// The setting `perf_event_paranoid`.
    pub fn paranoid(&self) -> Option<i32> {
        std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?.trim().parse().ok()
    }

    /// `thread` 0 is the caller, and `leader` -1 starts a group.
    pub fn open(&self, mut attr: perf_event_attr, thread: i32, leader: i32) -> io::Result<i32> {
        // SAFETY: `attr` is a whole record that states its own size.
        checked(unsafe {
            perf_event_open_sys::perf_event_open(&mut attr, thread, -1, leader, PERF_FLAG_FD_CLOEXEC.into())
        })
    }

    /// Starts or stops a group, also in the threads that inherited it. Its members follow their leader.
    pub fn switch(&self, leader: i32, is_on: bool) -> io::Result<()> {
        use perf_event_open_sys::ioctls::{DISABLE, ENABLE};
        // SAFETY: these requests take no pointer.
        checked(unsafe { if is_on { ENABLE(leader, 0) } else { DISABLE(leader, 0) } }).map(drop)
    }

    /// The kernel's number for the event behind a descriptor. `None` if there is no event behind it.
    pub fn id(&self, descriptor: i32) -> Option<u64> {
        let mut id = 0;
        // SAFETY: an event writes one integer, and any other file refuses the request.
        (unsafe { perf_event_open_sys::ioctls::ID(descriptor, &mut id) } == 0).then_some(id)
    }

    /// Fills `words` with the number of events, the times enabled and running, and each count.
    #[inline(always)]
    pub fn read(&self, leader: i32, words: &mut [u64]) -> bool {
        // The kernel refuses with ECHILD for a moment while a thread that inherited the group starts or exits.
        for _ in 0..1000 {
            let got = read_inline(leader, words);
            if got != -libc::ECHILD as isize {
                return got as usize == size_of_val(words);
            }
            std::thread::yield_now();
        }
        false
    }

    pub fn close(&self, descriptor: i32) {
        // SAFETY: the group that opened it closes it, once.
        unsafe { libc::close(descriptor) };
    }

    /// Runs at least so many instructions.
    pub fn spin(&self, instructions: u64) {
        // A store, an addition and a branch in each turn.
        for turn in 0..instructions / 3 + 1 {
            std::hint::black_box(turn);
        }
    }

    /// Does `work` on one of these CPUs, in a thread of its own. `None` if this process may use none of them.
    pub fn on_cpus<T: Send>(&self, cpus: &[usize], work: impl FnOnce() -> T + Send) -> Option<T> {
        let mut set = CpuSet::new();
        for &cpu in cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU) {
            set.set(cpu);
        }
        let pinned_work = || sched_setaffinity(None, &set).is_ok().then(work);
        std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, pinned_work).ok()?.join().ok()?)
    }

    pub fn own_thread(&self) -> i32 {
        gettid().as_raw_nonzero().get()
    }

    /// The process's threads, without opmeter's own.
    pub fn threads(&self) -> io::Result<Vec<i32>> {
        let mut threads = Vec::new();
        for entry in std::fs::read_dir("/proc/self/task")?.flatten() {
            let name = std::fs::read_to_string(entry.path().join("comm")).unwrap_or_default();
            if name.trim_end() != opmeter_sdk::host::SAVER_THREAD {
                threads.extend(entry.file_name().to_str().and_then(|id| id.parse::<i32>().ok()));
            }
        }
        Ok(threads)
    }

    /// Changes when the number of threads does. It is far cheaper than listing them.
    pub fn thread_census(&self) -> u64 {
        std::fs::metadata("/proc/self/task").map_or(0, |about| about.nlink())
    }

    /// How many descriptors counters may take: half of those free, so that the model can still open files.
    pub fn descriptor_budget(&self) -> usize {
        let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        limit.saturating_sub(std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count)) / 2
    }
}
