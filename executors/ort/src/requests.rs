//! Runs that the Python package asks for. It plans each before it calls ONNX Runtime, so that profiling is on only
//! for those that are measured, and finishes it afterwards with the outcome, which providers are never told.

use crate::events::{self, EndedRun};
use crate::session::{Caller, Session};
use crate::switch::{RunOptions, Switch};
use opmeter_core::{Outcome, PlannedRun, RunToken, lock};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// Where a run is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Thread {
    /// On the thread that asks for it.
    Own,
    /// On one of the session's, as with `run_async`. It is known there by its `RunOptions`.
    Pool,
}

/// Whether a run needs ONNX Runtime's profiling turned on for it. The Python package knows these numbers.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub enum Profiling {
    /// It does not.
    Off = 0,
    /// It does.
    On = 1,
    /// It does, and it is part of a run whose window is open already, so no other work may be done for it.
    OnInsideRun = 2,
}

struct Request {
    session: Arc<Session>,
    thread: Thread,
    options: RunOptions,
    stage: Stage,
}

enum Stage {
    Planned(Plan),
    Begun,
    /// With the outcome that its events show.
    Ended(Outcome),
}

struct Plan {
    /// `None` for a run that is part of one which is open on its thread.
    run: Option<PlannedRun>,
    profiling: Profiling,
    _switch: Option<Switch>,
}

/// The requests of `Thread::Pool` that have not begun, oldest first.
static QUEUED: Mutex<VecDeque<Request>> = Mutex::new(VecDeque::new());

// Outermost first: a custom operator can make a run inside another.
thread_local!(static REQUESTS: RefCell<Vec<Request>> = const { RefCell::new(Vec::new()) });

/// Does nothing on a thread that is exiting, or inside a collector's hook.
fn with_requests<T>(work: impl FnOnce(&mut Vec<Request>) -> T) -> Option<T> {
    REQUESTS.try_with(|requests| Some(work(&mut *requests.try_borrow_mut().ok()?))).ok()?
}

/// Plans a run, and says whether it needs profiling turned on. In `options`, if there are any, that is done here.
///
/// # Safety
/// `options` are none, or stay live until the run has been finished.
pub unsafe fn plan(session: &Arc<Session>, options: RunOptions, default_phase: &str, thread: Thread) -> Profiling {
    let profiler = session.profiler();
    if profiler.is_forked() {
        return Profiling::Off;
    }
    let is_part_of_another = thread == Thread::Own && profiler.is_inside_run();
    let run = if is_part_of_another { None } else { profiler.plan_run(session.model(), default_phase) };
    let is_measured = run.as_ref().map_or_else(|| profiler.is_measuring(), PlannedRun::needs_hook);
    // The first profiled node switches its thread pool's statistics on for good, and a run that is inside a parallel
    // section at that moment fails. So no run goes unprofiled before then.
    let must_prime = !session.has_profiled_node.load(Relaxed);
    let wants_profiling = (is_measured || must_prime) && !session.is_profiled_whole.load(Relaxed);
    let profiling = match (wants_profiling, is_part_of_another) {
        (false, _) => Profiling::Off,
        (true, false) => Profiling::On,
        (true, true) => Profiling::OnInsideRun,
    };
    // SAFETY: the switch goes before the run is finished, and the caller keeps the options until then.
    let switch =
        (wants_profiling && options != RunOptions::NONE).then(|| unsafe { Switch::turn_on(session.api, options) });

    let stage = Stage::Planned(Plan { run, profiling, _switch: switch });
    let request = Request { session: Arc::clone(session), thread, options, stage };
    if thread == Thread::Pool {
        lock(&QUEUED).push_back(request);
    } else {
        events::expect_run();
        with_requests(|requests| requests.push(request));
    }
    profiling
}

/// The oldest queued request that a run with these options can be.
fn take_queued(session: &Arc<Session>, options: RunOptions) -> Option<Request> {
    let is_its = |request: &Request| {
        Arc::ptr_eq(&request.session, session) && [options, RunOptions::NONE].contains(&request.options)
    };
    let mut queued = lock(&QUEUED);
    let place = queued.iter().position(is_its)?;
    let request = queued.remove(place)?;
    if queued.iter().find(|next| is_its(next)).is_some_and(|next| !next.has_phase_of(&request)) {
        session.profiler().note(
            "asynchronous runs of different phases waited with the same RunOptions, and may have been swapped; give each run its own",
        );
    }
    Some(request)
}

impl Request {
    fn has_phase_of(&self, other: &Self) -> bool {
        match (&self.stage, &other.stage) {
            (Stage::Planned(Plan { run: Some(own), .. }), Stage::Planned(Plan { run: Some(other), .. })) => {
                own.has_same_phase(other)
            }
            _ => true,
        }
    }
}

/// For `OnRunStart`.
pub fn run_starts(session: &Arc<Session>, options: RunOptions) {
    if session.profiler().is_forked() {
        return;
    }
    let plan = if session.caller == Caller::Package { begin_request(session, options) } else { None };
    events::run_starts(session, |has_events| open_run(session, plan, has_events));
}

/// Moves on the request that a starting run answers, and gives its plan.
fn begin_request(session: &Arc<Session>, options: RunOptions) -> Option<Plan> {
    let is_waiting =
        |request: &mut Request| Arc::ptr_eq(&request.session, session) && matches!(request.stage, Stage::Planned(_));
    let mut request =
        with_requests(|requests| requests.pop_if(is_waiting))?.or_else(|| take_queued(session, options))?;
    let stage = std::mem::replace(&mut request.stage, Stage::Begun);
    with_requests(|requests| requests.push(request));
    if let Stage::Planned(plan) = stage { Some(plan) } else { None }
}

fn open_run(session: &Session, plan: Option<Plan>, has_events: bool) -> RunToken {
    let profiler = session.profiler();
    let wanted_no_events = plan.as_ref().is_some_and(|plan| plan.profiling == Profiling::Off);
    if has_events && wanted_no_events && !session.is_profiled_whole.load(Relaxed) {
        profiler.note(
            "some runs that were left out paid for profiling, because they shared their RunOptions with a measured run; give each thread or asynchronous run its own",
        );
    }
    // This lets go of the switch, before the run's window opens.
    let planned = plan.and_then(|plan| plan.run);
    let token = match planned {
        Some(planned) => profiler.open_planned_run(planned),
        None if has_events => profiler.open_run(session.model()),
        None => profiler.open_unhooked_run(session.model()),
    };
    if has_events {
        profiler.hook_stayed_on();
    }
    token
}

/// For `OnRunEnd`.
pub fn run_ends(session: &Arc<Session>) {
    let Some(EndedRun { token, outcome }) = events::run_ends(session) else { return };
    let is_awaited = with_requests(|requests| match requests.last_mut() {
        Some(last) if Arc::ptr_eq(&last.session, session) && matches!(last.stage, Stage::Begun) => {
            last.stage = Stage::Ended(outcome);
            true
        }
        _ => false,
    });
    if is_awaited == Some(true) {
        session.profiler().stop_run(token);
    } else {
        session.profiler().close_run(token, outcome);
    }
    if outcome != Outcome::Unseen {
        session.describe_flow();
    }
}

/// Says how a planned run ended. For `Thread::Pool`, call it from the run's callback.
pub fn finish(session: &Arc<Session>, options: RunOptions, thread: Thread, has_failed: bool) {
    let profiler = session.profiler();
    if profiler.is_forked() {
        return;
    }
    let is_its = |request: &mut Request| Arc::ptr_eq(&request.session, session) && request.thread == thread;
    let mut request = with_requests(|requests| requests.pop_if(is_its)).flatten();
    if request.is_none() && thread == Thread::Pool {
        request = take_queued(session, options);
    }
    let unless_failed = |outcome: Outcome| if has_failed { Outcome::Failed } else { outcome };
    match request.map(|request| request.stage) {
        Some(Stage::Ended(outcome)) => profiler.settle_run(unless_failed(outcome)),
        Some(Stage::Begun) => events::fail_open_run(session),
        // Its inputs were refused, or it replayed a captured graph, which providers are not told of.
        Some(Stage::Planned(plan)) => {
            events::drop_refused_inferences();
            if let Some(planned) = plan.run {
                profiler.drop_planned_run(planned, unless_failed(Outcome::Unseen));
            }
        }
        None => (),
    }
}
