//! Trial runs: what opens, what really counts, and what fits together.

use crate::event::Event;
use crate::group::{Groups, HEAD, Target, lanes};
use crate::kernel::Kernel;
use perf_event::events::{Hardware, Software};
use perf_event_open_sys::bindings::PERF_TYPE_HARDWARE;
use std::io;

/// The self-test takes at least this many instructions.
const SELF_TEST: u64 = 1_000_000;

/// Counts a loop with these events together. `None` when their group opens but never runs.
fn trial(kernel: &Kernel, events: &[&Event], instructions: u64) -> io::Result<Option<Vec<u64>>> {
    let lanes = lanes(events.iter().copied());
    let mut groups = Groups::open(kernel, &lanes, Target::Caller)?;
    // A store, an addition and a branch in each turn.
    (0..instructions / 3 + 1).for_each(|turn| _ = std::hint::black_box(turn));
    let mut sums = vec![0; 2 + events.len()];
    let was_read = groups.add_to(kernel, &lanes, &mut vec![0; HEAD + events.len()], &mut sums);
    groups.close(kernel);
    // An event of one core type does not run while this thread is on another.
    let may_rest = events.iter().all(|event| !event.is_scaled);
    Ok((was_read && (sums[1] > 0 || may_rest)).then(|| sums.split_off(2)))
}

/// Marks the event as unavailable, with the cause and the remedy, unless it really counts.
pub fn check(kernel: &Kernel, event: &mut Event) {
    if event.unavailable.is_some() {
        return;
    }
    let attr = event.parts[0].attr;
    let is = |known: Hardware| {
        attr.type_ == PERF_TYPE_HARDWARE && attr.config as u32 == known as u32 && attr.exclude_user() == 0
    };
    let least = match () {
        () if is(Hardware::INSTRUCTIONS) => SELF_TEST / 2,
        () if is(Hardware::CPU_CYCLES) => SELF_TEST / 20,
        () => 0,
    };
    let length = if least > 0 { SELF_TEST } else { 1000 };
    let mut result = trial(kernel, &[event], length);
    let is_denied = result.as_ref().is_err_and(|why| why.kind() == io::ErrorKind::PermissionDenied);
    if is_denied && !event.has_side && !event.needs_kernel_side() {
        event.count_sides(true, false);
        event.lost_kernel_side = !event.is_software([Software::TASK_CLOCK, Software::CPU_CLOCK]);
        // A PMU that cannot leave the kernel out says EINVAL, but the refusal is the cause.
        result = trial(kernel, &[event], length)
            .or_else(|why| if why.raw_os_error() == Some(libc::EINVAL) { result } else { Err(why) });
    }
    event.unavailable = match result {
        Ok(Some(counts)) if counts[0] >= least => None,
        Ok(Some(counts)) => Some(format!(
            "it counted {} on a self-test of {SELF_TEST} instructions, which is implausible; this machine's virtual PMU is faulty, so use `--simulate`",
            counts[0]
        )),
        Ok(None) => {
            Some("it opens but is never scheduled; another profiler or the NMI watchdog may hold the counters".into())
        }
        Err(why) => Some(explain(kernel, &why, event)),
    };
}

/// The likely gate behind a failure to open, and its remedy.
pub fn explain(kernel: &Kernel, why: &io::Error, event: &Event) -> String {
    const OTHERWISE: &str = "the `os.` metrics and `--simulate` work without it";
    let paranoid = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")
        .ok()
        .and_then(|level| level.trim().parse::<i32>().ok());
    let level = paranoid.map_or("unknown".into(), |level| level.to_string());
    let has_pmu = || !crate::sysfs::Pmus::read(&kernel.sysfs()).cores.is_empty();
    let has_kernel_side = event.parts.iter().any(|part| part.attr.exclude_kernel() == 0);
    match why.raw_os_error().unwrap_or(0) {
        libc::EACCES if paranoid == Some(2) && has_kernel_side => {
            "it needs the kernel side, which perf_event_paranoid 2 forbids; run `sudo sysctl kernel.perf_event_paranoid=1`".into()
        }
        libc::EACCES => format!(
            "perf_event_open is denied, and perf_event_paranoid is {level}; run `sudo sysctl kernel.perf_event_paranoid=2` or grant CAP_PERFMON; {OTHERWISE}"
        ),
        libc::EPERM => format!("perf_event_open is blocked, most likely by a container's seccomp filter; start it with `--cap-add PERFMON`; {OTHERWISE}"),
        libc::ENOSYS => format!("this kernel or sandbox has no perf_event_open; use a kernel with CONFIG_PERF_EVENTS; {OTHERWISE}"),
        libc::EMFILE | libc::ENFILE => "no file descriptor is left; raise the limit with `ulimit -n`".into(),
        libc::ENOSPC => "every hardware breakpoint is in use".into(),
        libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP if event.uses_pmu && !has_pmu() => {
            "this machine has no PMU, like most virtual machines; use one that has, or get instructions and cache misses from `--simulate`".into()
        }
        libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP => {
            "this CPU or kernel has no such event; `opmeter list` shows those it has, and `--simulate` gives cache misses anywhere".into()
        }
        _ => format!("the kernel refuses it ({why}); check its fields, modifiers and alignment"),
    }
}

/// Splits events into passes whose groups really run. Events of one set stay together where they can.
pub fn split(kernel: &Kernel, events: Vec<Event>, set_of: impl Fn(&str) -> Option<u32>) -> Vec<Vec<Event>> {
    let fits =
        |a: &[Event], b: &[Event]| matches!(trial(kernel, &a.iter().chain(b).collect::<Vec<_>>(), 1000), Ok(Some(_)));
    let mut pieces = Vec::<Vec<Event>>::new();
    for event in events {
        let set = set_of(&event.name);
        let takes = |piece: &&mut Vec<Event>| {
            set.is_some() && set_of(&piece[0].name) == set && fits(piece, std::slice::from_ref(&event))
        };
        match pieces.iter_mut().find(takes) {
            Some(piece) => piece.push(event),
            None => pieces.push(vec![event]),
        }
    }
    pieces.sort_by_key(|piece| std::cmp::Reverse(piece.len()));
    let mut passes = Vec::<Vec<Event>>::new();
    for piece in pieces {
        match passes.iter_mut().find(|pass| fits(pass, &piece)) {
            Some(pass) => pass.extend(piece),
            None => passes.push(piece),
        }
    }
    passes
}
