//! Standing between a program and whoever signals it, so that it gets each signal once.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// The signals that are passed on, beside the real-time ones. Left out are SIGUSR1, which asks for a report; those
/// that suspend and continue a job; and those that a process gets only for its own faults and limits.
const PASSED_ON: [i32; 11] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGABRT,
    libc::SIGTERM,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGWINCH,
    libc::SIGTTIN,
    libc::SIGTTOU,
    libc::SIGPWR,
];
/// Long enough for a sender that signals this process and then its group, as `timeout` does, to have done both.
const SETTLING_TIME: Duration = Duration::from_millis(20);

/// What a signal has asked of opmeter itself.
#[derive(PartialEq)]
pub enum Asked {
    Nothing,
    ForReport,
}

fn passed_on() -> impl Iterator<Item = i32> {
    PASSED_ON.into_iter().chain(libc::SIGRTMIN()..libc::SIGRTMAX())
}

/// Takes this process's signals one at a time. They stay blocked until it ends, so that none cuts the report short.
pub struct Relay {
    taken: libc::sigset_t,
    mask_before: libc::sigset_t,
    /// Ctrl-C, or a signal to the whole process group, reaches the program by itself and must not be passed on, but
    /// nothing in a signal says where it was sent. This idle process of the same group has them all blocked, so what
    /// is pending there went to the group. It ends when its input closes.
    witness: Option<Child>,
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    // SAFETY: the set is emptied before it is used.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

fn start_with_mask(command: &mut Command, mask: libc::sigset_t) {
    let set_mask = move || {
        // SAFETY: these calls only change how the new process takes signals. Python ignores SIGXFSZ for itself.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut());
        }
        Ok(())
    };
    // SAFETY: the closure makes two system calls.
    unsafe { command.pre_exec(set_mask) };
}

/// The next of these blocked signals, if one comes in time.
fn take(signals: &libc::sigset_t, patience: Duration) -> Option<libc::siginfo_t> {
    let timeout = libc::timespec { tv_sec: patience.as_secs() as _, tv_nsec: patience.subsec_nanos().into() };
    // SAFETY: it writes one record, which is plain data.
    unsafe {
        let mut about = std::mem::zeroed();
        (libc::sigtimedwait(signals, &mut about, &timeout) > 0).then_some(about)
    }
}

impl Relay {
    /// Call it just before the program is started, with no other thread running.
    pub fn new(program: &mut Command) -> Self {
        let (taken, mut mask_before) = (set_of(passed_on().chain([libc::SIGUSR1, libc::SIGCHLD])), set_of([]));
        // SAFETY: these calls only change how this process takes signals. With SIGCHLD ignored it would get no status.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &taken, &mut mask_before);
        }
        let mut relay = Self { taken, mask_before, witness: None };
        relay.replace_witness();
        start_with_mask(program, relay.mask_before);
        relay
    }

    fn replace_witness(&mut self) {
        let mut command = Command::new("cat");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        start_with_mask(&mut command, self.taken);
        if let Some(mut earlier) = std::mem::replace(&mut self.witness, command.spawn().ok()) {
            let _ = earlier.kill().and_then(|()| earlier.wait());
        }
    }

    /// The signals that are pending in the witness, with bit 0 for signal 1.
    fn witnessed(&self) -> Option<u64> {
        let witness = procfs::process::Process::new(self.witness.as_ref()?.id() as i32).ok()?;
        Some(witness.status().ok()?.shdpnd)
    }

    /// Waits for a signal, and passes it on to the program if need be.
    pub fn wait(&mut self, program: &Child, patience: Duration) -> Asked {
        match take(&self.taken, patience) {
            Some(about) if about.si_signo == libc::SIGUSR1 => return Asked::ForReport,
            Some(about) if about.si_signo != libc::SIGCHLD => self.pass_on(about, program.id() as i32),
            _ => (),
        }
        Asked::Nothing
    }

    /// Passes on a signal, and those that follow it closely.
    fn pass_on(&mut self, first: libc::siginfo_t, program: i32) {
        std::thread::sleep(SETTLING_TIME);
        let mut signals = vec![first];
        while let Some(next) = take(&set_of(passed_on()), Duration::ZERO) {
            if signals.iter().all(|known| known.si_signo != next.si_signo) {
                signals.push(next);
            }
        }
        let witnessed = self.witnessed();
        if witnessed.is_some_and(|pending| pending != 0) {
            self.replace_witness();
        }
        for about in signals {
            // A hang-up goes to the session's leader alone, and all else from the terminal to the whole group.
            let is_from_terminal = about.si_code == libc::SI_KERNEL && about.si_signo != libc::SIGHUP;
            let went_to_group =
                is_from_terminal || witnessed.is_some_and(|pending| pending >> (about.si_signo - 1) & 1 == 1);
            // SAFETY: these only send signals. The program has not been waited for, so the id is still its own.
            unsafe {
                if is_from_terminal && [libc::SIGTTIN, libc::SIGTTOU].contains(&about.si_signo) {
                    // The program has been stopped for using the terminal in the background, and the shell must see that.
                    libc::raise(libc::SIGSTOP);
                } else if !went_to_group || libc::getpgid(program) != libc::getpgrp() {
                    libc::kill(program, about.si_signo);
                }
            }
        }
    }
}
