//! Saving a process's reports before a signal ends it.
//!
//! Only a signal that the program has left at its default gets a handler, and the process still dies of it. A
//! program that handles the signal itself goes on to exit, or to raise it again.

use crate::saver::{SAVER, die_of, now};
use opmeter_core::hold_finished_runs;
use std::time::Duration;

const FATAL: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
/// A saver that has worked for less than `LEAST_PROGRESS` in this time is taken to be waiting for a lock.
const PATIENCE: Duration = Duration::from_millis(250);
const LEAST_PROGRESS: Duration = Duration::from_millis(10);

/// Call it again whenever the program may have put a signal back to its default.
pub fn guard_fatal_signals() {
    // The first process of a container ignores the signals that it has left at their default.
    if std::process::id() == 1 {
        return;
    }
    for signal in FATAL {
        // SAFETY: the records are plain data, and the handler does only what a handler may.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            if libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = save_and_die as extern "C" fn(i32) as usize;
                action.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
}

/// A handler cannot make a report, so it leaves that to the saver, and holds its own thread still meanwhile.
extern "C" fn save_and_die(signal: i32) {
    hold_finished_runs();
    let Some(saver_clock) = SAVER.get().and_then(|saver| saver.end_process_with(signal)) else {
        return die_of(signal);
    };
    // This thread may have been interrupted while it held a lock that the saver needs. It must then go on to release
    // that, and is held again at the end of its run.
    loop {
        let before = now(saver_clock);
        std::thread::sleep(PATIENCE);
        if now(saver_clock) - before < LEAST_PROGRESS.as_nanos() as u64 {
            return;
        }
    }
}
