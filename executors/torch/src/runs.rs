//! Runs, as the Python package marks them, and what becomes of the records that are open around them.

use crate::layers::Model;
use crate::thread::{FrameKind, FrameState, OpenRun, Thread};
use opmeter_core::{Outcome, current_phase, lock, phase};
use std::sync::atomic::Ordering::Relaxed;

/// What a run is. The Python package knows these numbers.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub enum RunKind {
    /// A call of an outermost module.
    Forward = 0,
    /// A pass of autograd's engine.
    Backward = 1,
    /// The first call of a module in Hugging Face's `generate`.
    Prefill = 2,
    /// A later one.
    Decode = 3,
    /// What the user marked.
    Marked = 4,
}

impl RunKind {
    /// For a thread that is in no phase of the user's.
    fn phase(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Prefill => "prefill",
            Self::Decode => "decode",
            Self::Marked => "",
        }
    }
}

/// What became of a run's beginning. The Python package knows these numbers.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub enum Begun {
    /// No profiler took it, so it must not be ended.
    No = 0,
    /// Its calls are recorded.
    Hooked = 1,
    /// Its calls are not.
    LeftOut = 2,
}

impl Thread {
    /// Inside another run, it is part of that.
    pub fn begin_run(&mut self, model: Option<&'static Model>, kind: RunKind) -> Begun {
        self.runs.reserve(1);
        let name = model.map_or("", |model| &model.name);
        if self.runs.is_empty() && !(self.is_worker && self.open_calls > 0) {
            return self.begin_outermost_run(model, name, kind);
        }
        self.runs.push(OpenRun {
            token: self.attached.profiler.open_run(name),
            vote: None,
            open_calls: self.open_calls,
        });
        if self.is_left_out { Begun::LeftOut } else { Begun::Hooked }
    }

    fn begin_outermost_run(&mut self, model: Option<&'static Model>, name: &str, kind: RunKind) -> Begun {
        // A run inside a call would be only a part of that call.
        self.cancel_calls_down_to(0);
        self.drop_ended_ranges();
        self.describe_threads(name);
        let (attached, profiler) = (&*self.attached, &*self.attached.profiler);

        // The mean of a forward and a backward run would describe neither.
        let users_phase = current_phase();
        let needs_own_phase = kind == RunKind::Backward && !users_phase.as_str().is_empty();
        let own_phase = needs_own_phase.then(|| phase(&format!("{} backward", users_phase.as_str())));
        let Some(planned) = profiler.plan_run(name, kind.phase()) else { return Begun::No };
        drop(own_phase);

        (self.has_had_run, self.has_compiled, self.is_left_out) = (true, false, !planned.needs_hook());
        self.place.begin_run(model);
        *lock(&attached.latest_model) = model;
        let vote = lock(&attached.switch).begin_run(!self.is_left_out);
        if self.is_left_out && attached.has_side_thread.load(Relaxed) {
            profiler.note("some calls outside runs are missing: other threads are not seen while a run is left out");
        }
        self.runs.push(OpenRun { token: profiler.open_planned_run(planned), vote: Some(vote), open_calls: 0 });
        if self.is_left_out {
            return Begun::LeftOut;
        }
        for frame in &mut self.frames {
            if frame.kind == FrameKind::Range {
                profiler.start(&self.callees[frame.callee].site);
                frame.state = FrameState::Reopened;
                self.open_calls += 1;
            }
        }
        Begun::Hooked
    }

    fn describe_threads(&self, model: &str) {
        let (profiler, threads) = (&*self.attached.profiler, (self.attached.found.torch.threads)());
        let before = self.attached.threads.swap(threads, Relaxed);
        if before != threads {
            profiler.describe("threads", threads);
        }
        if before != threads && before != 0 {
            profiler.note(
                "the number of threads changed between runs; each model is held against the peaks for its latest",
            );
        }
        profiler.describe_threads(model, threads as u64);
    }

    /// Ends the run that was begun last.
    pub fn end_run(&mut self, has_failed: bool) {
        let Some(run) = self.runs.pop() else { return };
        let outcome = if has_failed { Outcome::Failed } else { Outcome::Completed };
        let Some(vote) = run.vote else {
            self.cancel_calls_down_to(run.open_calls);
            return self.attached.profiler.close_run(run.token, outcome);
        };
        let reopened = self.frames.iter().filter(|frame| frame.state == FrameState::Reopened).count();
        let has_unended_call = self.open_calls > reopened;
        self.cancel_calls_down_to(reopened);
        let (attached, profiler) = (&*self.attached, &*self.attached.profiler);
        for frame in self.frames.iter_mut().filter(|frame| frame.state == FrameState::Reopened) {
            // It fails only if no call is open, and each of these frames has one.
            let _ = profiler.stop();
            frame.state = FrameState::Dormant;
        }
        if self.is_left_out && !lock(&attached.switch).was_off_for(vote) {
            profiler.hook_stayed_on();
        }
        profiler.close_run(run.token, if self.has_compiled && !has_failed { Outcome::Prepared } else { outcome });
        lock(&attached.switch).end_run(vote);
        (self.open_calls, self.is_left_out) = (0, false);

        if self.has_compiled {
            profiler.note("runs in which torch.compile compiled something are counted as warm-up");
        }
        if reopened > 0 {
            profiler.note(
                "a range of record_function that holds whole runs has one call in each, without the time between them",
            );
        }
        if has_unended_call {
            profiler.note("a range of record_function was still open at the end of the run that it began in, and is left out there");
        }
    }

    /// Calls are ignored from a compilation's beginning to its end.
    pub fn set_compiling(&mut self, is_compiling: bool) {
        if !is_compiling {
            self.open_compilations = self.open_compilations.saturating_sub(1);
            return;
        }
        self.open_compilations += 1;
        self.has_compiled = true;
        if self.runs.is_empty() {
            self.cancel_calls_down_to(0);
        }
    }
}
