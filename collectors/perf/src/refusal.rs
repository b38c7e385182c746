//! The likely gate behind a failure to open an event, and its remedy.

use crate::event::Event;
use crate::machine::Machine;
use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE};
use std::io;

const OTHERWISE: &str = "the `os.` metrics and `--simulate` work without it";

/// `paranoid` is the setting `perf_event_paranoid`.
pub fn explain(why: &io::Error, event: &Event, machine: &Machine, paranoid: Option<i32>) -> String {
    let is_generic =
        event.parts.iter().all(|part| matches!(part.encoding.kind, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE));
    let errno = match why.raw_os_error().unwrap_or(0) {
        // x86's tables mark an event that the CPU lacks in two ways, and the second gives this.
        libc::EINVAL if is_generic && machine.maker.is_x86() => libc::ENOENT,
        errno => errno,
    };
    match errno {
        libc::EACCES => denial(event, paranoid),
        libc::EPERM => format!(
            "perf_event_open is blocked, most likely by a container's seccomp filter; start it with `--cap-add PERFMON`; {OTHERWISE}"
        ),
        libc::ENOSYS => {
            format!("this kernel or sandbox has no perf_event_open; use a kernel with CONFIG_PERF_EVENTS; {OTHERWISE}")
        }
        libc::EMFILE | libc::ENFILE => "no file descriptor is left; raise the limit with `ulimit -n`".into(),
        libc::ENOSPC => "every hardware breakpoint is in use".into(),
        libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP if event.uses_pmu() && machine.cores.is_empty() => {
            "this machine has no PMU, like most virtual machines; use one that has, or get instructions and cache misses from `--simulate`".into()
        }
        libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP => {
            "this CPU or kernel has no such event; `opmeter list` shows those it has, and `--simulate` gives cache misses anywhere".into()
        }
        _ => format!("the kernel refuses it ({why}); check its fields, modifiers and alignment"),
    }
}

fn denial(event: &Event, paranoid: Option<i32>) -> String {
    let needed = if event.counts_kernel_side() { 1 } else { 2 };
    let sysctl = format!("run `sudo sysctl kernel.perf_event_paranoid={needed}`");
    let Some(level) = paranoid else {
        return format!("perf_event_open is denied, and perf_event_paranoid is unknown; {sysctl}; {OTHERWISE}");
    };
    let denied = format!("perf_event_open is denied, and perf_event_paranoid is {level}");
    if level <= needed {
        format!("{denied}, which allows it; a security module such as SELinux may be the cause; {OTHERWISE}")
    } else if level == 2 {
        format!("it needs the kernel side, which perf_event_paranoid 2 forbids; {sysctl}")
    } else {
        // Debian and Ubuntu add the levels above 2, and CAP_PERFMON does not pass them.
        format!("{denied}; {sysctl} or grant CAP_SYS_ADMIN; {OTHERWISE}")
    }
}
