//! Noticing that this process is a fork of the one that made a profiler.

use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// How many forks lie between the process that first asked and this one.
pub fn generation() -> u64 {
    extern "C" fn count_fork() {
        FORKS.fetch_add(1, Relaxed);
    }
    static WATCH: Once = Once::new();
    // SAFETY: the handler only writes an atomic, which is allowed in a forked child.
    WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
    FORKS.load(Relaxed)
}
