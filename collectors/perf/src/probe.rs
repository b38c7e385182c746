//! Trial runs: what opens, what really counts, and what fits together.

use crate::event::{Encoding, Event, LaneId, Sides};
use crate::group::{Groups, HEAD, Sums, Target};
use crate::kernel::Kernel;
use crate::machine::Machine;
use crate::plan::{Lane, Layout};
use crate::refusal::explain;
use crate::sharing::with_free_breakpoints;
use crate::user::Pages;
use perf_event::events::Software;
use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;
use std::io;

/// The instructions of a trial whose count is looked at, and of one that only has to run.
const SELF_TEST: u64 = 1_000_000;
const SHORT_TRIAL: u64 = 1000;
/// The breakpoints that a thread has on every CPU that is supported.
const BREAKPOINTS: usize = 4;

/// What came of a group that opened.
enum Trial {
    /// With the count of its leader.
    Ran(u64),
    NeverScheduled,
    /// It cannot be run just now, and nothing speaks against it.
    Untried,
}

pub struct Prober<'a> {
    pub kernel: &'a Kernel,
    pub machine: &'a Machine,
}

impl Prober<'_> {
    /// Counts a loop with one group, on its own core type.
    fn try_lane(&self, lane: &Lane, instructions: u64) -> io::Result<Trial> {
        let outcome = with_free_breakpoints(self.kernel, || {
            let Some(core) = self.machine.core_of(lane.id) else { return self.try_here(lane, instructions) };
            match self.kernel.on_cpus(&core.cpus(), || self.try_here(lane, instructions)) {
                Some(outcome) => outcome,
                // This process is kept off that core type, so only the opening can be tried.
                None => self.try_here(lane, 0).map(|_| Trial::Untried),
            }
        });
        let breakpoints = lane.encodings.iter().filter(|encoding| encoding.is_breakpoint()).count();
        outcome.unwrap_or(Ok(if breakpoints <= BREAKPOINTS { Trial::Untried } else { Trial::NeverScheduled }))
    }

    fn try_here(&self, lane: &Lane, instructions: u64) -> io::Result<Trial> {
        let lanes = std::slice::from_ref(lane);
        let (mut words, mut sums) = (vec![0; HEAD + lane.encodings.len()], Sums::new(lanes));
        let groups = Groups::open(self.kernel, lanes, Target::Trial)?;
        let is_on = groups.switch_on(self.kernel).is_ok();
        self.kernel.spin(instructions);
        let was_read = is_on && groups.add_to(self.kernel, &mut words, &mut sums);
        groups.close(self.kernel);
        let has_run = was_read && (sums.running[0] > 0 || !lane.uses_pmu());
        Ok(if has_run { Trial::Ran(sums.counts[0]) } else { Trial::NeverScheduled })
    }

    /// Tries an event that has one lane. The inner error is the cause and the remedy for one that opens in vain.
    fn try_event(&self, event: &Event) -> io::Result<Result<(), String>> {
        let least = SELF_TEST * event.least_percent / 100;
        let instructions = if least > 0 { SELF_TEST } else { SHORT_TRIAL };
        Ok(match self.try_lane(&Layout::of([event]).lanes[0], instructions)? {
            Trial::Ran(count) if count < least => Err(format!(
                "it counted {count} on a self-test of {SELF_TEST} instructions, which is implausible; this machine's virtual PMU is faulty, so use `--simulate`"
            )),
            Trial::Ran(_) | Trial::Untried => Ok(()),
            Trial::NeverScheduled => {
                Err("it opens but is never scheduled; another profiler or the NMI watchdog may hold the counters"
                    .into())
            }
        })
    }

    /// Keeps the lanes in which the event really counts. With none, it is unavailable, with the cause and the remedy.
    pub fn check(&self, event: &mut Event) {
        if event.unavailable.is_some() {
            return;
        }
        let mut first_cause = None;
        for lane in event.lanes() {
            let mut outcome = self.try_event(&event.in_lane(lane));
            let is_denied = outcome.as_ref().is_err_and(|why| why.kind() == io::ErrorKind::PermissionDenied);
            if is_denied && event.counts_kernel_side() && !event.has_side && !event.needs_kernel_side() {
                let mut user_only = event.clone();
                user_only.count_sides(Sides::USER);
                user_only.lost_kernel_side = !event.is_clock();
                let retried = self.try_event(&user_only.in_lane(lane));
                // A PMU that cannot leave the kernel out says EINVAL, but the refusal is the cause.
                if event.uses_pmu() || !retried.as_ref().is_err_and(|why| why.raw_os_error() == Some(libc::EINVAL)) {
                    (*event, outcome) = (user_only, retried);
                }
            }
            let explained = |why| Err(explain(&why, &event.in_lane(lane), self.machine, self.kernel.paranoid()));
            if let Err(cause) = outcome.unwrap_or_else(explained) {
                first_cause.get_or_insert(cause);
                event.parts.retain(|part| part.lane != lane);
            }
        }
        if event.parts.is_empty() {
            event.unavailable = first_cause;
        }
    }

    /// Makes an event unavailable unless it can be read from user space.
    pub fn check_user_space(&self, event: &mut Event) {
        if event.unavailable.is_some() {
            return;
        }
        let layout = Layout::of([&*event]);
        let cause = if !event.uses_pmu() || !layout.is_plain {
            "only a plain event of one core type's PMU can be read from user space"
        } else if !self.can_map(&layout.lanes) {
            "the kernel does not let user space read it, or its clock; on arm64, run `sudo sysctl kernel.perf_user_access=1`"
        } else {
            return;
        };
        event.unavailable = Some(format!("{cause}; with `read = \"auto\"` it is read by a system call"));
    }

    fn can_map(&self, lanes: &[Lane]) -> bool {
        let try_here = || {
            let Ok(groups) = Groups::open(self.kernel, lanes, Target::MappedCaller) else { return false };
            let can_map = groups.switch_on(self.kernel).is_ok() && Pages::can_map(&groups);
            groups.close(self.kernel);
            can_map
        };
        match self.machine.core_of(lanes[0].id) {
            Some(core) => self.kernel.on_cpus(&core.cpus(), try_here).unwrap_or(false),
            None => try_here(),
        }
    }

    /// Whether a group can pass to new threads and not to forked children, which it can from Linux 5.13 on.
    pub fn can_follow_threads(&self) -> bool {
        let clock =
            Encoding { sides: Some(Sides::USER), ..Encoding::new(PERF_TYPE_SOFTWARE, Software::TASK_CLOCK as u64) };
        let lane = Lane { id: LaneId::ANY_CORE, encodings: vec![clock] };
        match Groups::open(self.kernel, &[lane], Target::Family(self.kernel.own_thread())) {
            Ok(groups) => {
                groups.close(self.kernel);
                true
            }
            Err(why) => why.raw_os_error() != Some(libc::EINVAL),
        }
    }

    /// Whether the events of both lists run together, on every core type.
    fn fit_together(&self, some: &[Event], others: &[Event]) -> bool {
        let runs = |lane: &Lane| matches!(self.try_lane(lane, SHORT_TRIAL), Ok(Trial::Ran(_) | Trial::Untried));
        Layout::of(some.iter().chain(others)).lanes.iter().all(runs)
    }

    /// Splits events into passes whose groups really run. Events of one set stay together where they can.
    pub fn split(&self, events: Vec<Event>, set_of: impl Fn(&str) -> Option<u32>) -> Vec<Vec<Event>> {
        let mut pieces = Vec::<Vec<Event>>::new();
        for event in events {
            let set = set_of(&event.name);
            let takes = |piece: &&mut Vec<Event>| {
                set.is_some() && set_of(&piece[0].name) == set && self.fit_together(piece, std::slice::from_ref(&event))
            };
            match pieces.iter_mut().find(takes) {
                Some(piece) => piece.push(event),
                None => pieces.push(vec![event]),
            }
        }
        pieces.sort_by_key(|piece| std::cmp::Reverse(piece.len()));
        let mut passes = Vec::<Vec<Event>>::new();
        for piece in pieces {
            match passes.iter_mut().find(|pass| self.fit_together(pass, &piece)) {
                Some(pass) => pass.extend(piece),
                None => passes.push(piece),
            }
        }
        passes
    }
}
