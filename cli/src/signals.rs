//! What the commands that run long or start others need of signals.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

static INTERRUPTION: AtomicI32 = AtomicI32::new(0);

/// From now on Ctrl-C, SIGTERM and SIGHUP only set `interruption`. A second Ctrl-C ends the process at once.
pub fn defer_interruptions() {
    extern "C" fn on_signal(signal: i32) {
        if INTERRUPTION.swap(signal, SeqCst) == libc::SIGINT && signal == libc::SIGINT {
            opmeter_recording::die_of(signal);
        }
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler does only what a handler may. A signal that was ignored, as under `nohup`, stays so.
        unsafe {
            if libc::signal(signal, on_signal as extern "C" fn(i32) as usize) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

/// The signal that has asked this process to end, if one has.
pub fn interruption() -> Option<i32> {
    Some(INTERRUPTION.load(SeqCst)).filter(|&signal| signal != 0)
}

/// Ends this process by a signal, so that its parent sees that. The status is for when it survives, as process 1 does.
pub fn end_by(signal: i32) -> u8 {
    // SAFETY: it only stops this process from dumping core, which could replace the dump of the one that crashed.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
    opmeter_recording::die_of(signal);
    128 + signal as u8
}

/// Ends this process in the way that another did.
pub fn end_like(status: ExitStatus) -> u8 {
    status.signal().map_or_else(|| status.code().unwrap_or(1) as u8, end_by)
}

/// Has the command's process killed when this one is, so that SIGKILL leaves no orphan.
pub fn tie_to_this_process(command: &mut Command) {
    let ask = || {
        // SAFETY: it only sets a flag of the new process.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
        Ok(())
    };
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(ask) };
}

/// Waits for a child, and asks it to end once `interruption` is set.
pub fn wait_passing_on_interruption(mut child: Child) -> std::io::Result<ExitStatus> {
    let mut is_told = false;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if interruption().is_some() && !is_told {
            // SAFETY: it signals a child that has not been waited for, so the id is still that child's.
            is_told = unsafe { libc::kill(child.id() as i32, libc::SIGTERM) } == 0;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
