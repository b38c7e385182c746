//! The time that all threads of the process have spent on a CPU.
//!
//! The process's clock has the time of another running thread only up to the scheduler's last tick, which may be
//! milliseconds ago, and so would give it to the wrong call. Reading that thread's own clock brings it up to date.

/// The clock of the process, and those of the threads that it had when they were last listed.
#[derive(Default)]
pub struct CpuClock {
    other_threads: Vec<libc::clockid_t>,
}

impl CpuClock {
    pub fn list_threads(&mut self) {
        // SAFETY: `gettid` has no preconditions.
        let caller = unsafe { libc::syscall(libc::SYS_gettid) } as libc::pid_t;
        self.other_threads.clear();
        for entry in std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten() {
            if let Ok(thread) = entry.file_name().to_string_lossy().parse()
                && thread != caller
            {
                self.other_threads.push(clock_of(thread));
            }
        }
    }

    pub fn at_start(&self) -> Option<u64> {
        self.update_other_threads();
        nanoseconds(libc::CLOCK_PROCESS_CPUTIME_ID)
    }

    /// It leaves out the time in which the caller updates the other threads, which grows with their number.
    pub fn at_stop(&self) -> Option<u64> {
        if self.other_threads.is_empty() {
            return nanoseconds(libc::CLOCK_PROCESS_CPUTIME_ID);
        }
        let before = nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID)?;
        self.update_other_threads();
        let spent = nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID)? - before;
        Some(nanoseconds(libc::CLOCK_PROCESS_CPUTIME_ID)? - spent)
    }

    fn update_other_threads(&self) {
        for &clock in &self.other_threads {
            // It fails for a thread that has ended, all of whose time the process's clock has.
            let _ = nanoseconds(clock);
        }
    }
}

/// The id that Linux gives a thread's clock. `pthread_getcpuclockid` makes the same, but only from a `pthread_t`.
fn clock_of(thread: libc::pid_t) -> libc::clockid_t {
    const OF_ONE_THREAD: libc::clockid_t = 4;
    const SCHEDULERS_TIME: libc::clockid_t = 2;
    (!thread << 3) | OF_ONE_THREAD | SCHEDULERS_TIME
}

fn nanoseconds(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
