//! Keeping a process that is about to be killed from acting on runs that its last report does not have.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// The id of the process that is ending, so that a fork made at that moment goes on.
static ENDING_PROCESS: AtomicU32 = AtomicU32::new(0);

/// From now on, a thread that finishes a run never returns from it. A signal handler may call it.
pub fn hold_finished_runs() {
    ENDING_PROCESS.store(std::process::id(), SeqCst);
}

/// Call it after a run has been accounted for, with no lock held.
#[inline]
pub fn wait_if_ending() {
    let ending = ENDING_PROCESS.load(SeqCst);
    while ending != 0 && ending == std::process::id() {
        std::thread::park();
    }
}
