//! What one thread has open under the active profiler.

use crate::attached::{Activation, Attached, activation};
use crate::callees::{CalleeId, Callees};
use crate::kernels::OpenKernels;
use crate::layers::Layer;
use crate::library::Record;
use crate::place::Place;
use crate::ranges::OpenRanges;
use crate::switch::Vote;
use opmeter_core::{Outcome, RunToken, lock};
use std::cell::RefCell;
use std::sync::Arc;

/// A record that has started on this thread, and not ended.
#[derive(Clone, Copy)]
pub struct Frame {
    pub record: Record,
    pub callee: CalleeId,
    pub kind: FrameKind,
    pub state: FrameState,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FrameKind {
    /// An operator or a node.
    Call,
    /// An operator whose work is counted for each call. It has an entry in `kernels`.
    Kernel,
    /// A step of autograd's engine. Its layer is known only when its node starts, so it is named at its end. It has an
    /// entry in `layers_around_steps`.
    Step,
    /// It has an entry in `ranges`.
    Range,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FrameState {
    /// The profiler has a call open for it.
    Open,
    /// Its call was given up, as when a run began inside it.
    Dormant,
    /// It is a range around the open run, and has a call inside that run.
    Reopened,
}

pub struct OpenRun {
    pub token: RunToken,
    /// Only the outermost run has one.
    pub vote: Option<Vote>,
    /// How many calls were open when it began.
    pub open_calls: usize,
}

pub struct Thread {
    pub attached: Arc<Attached>,
    /// Outermost first.
    pub frames: Vec<Frame>,
    /// How many frames are not dormant.
    pub open_calls: usize,
    /// Outermost first.
    pub runs: Vec<OpenRun>,
    pub has_had_run: bool,
    /// Whether its open run is not measured.
    pub is_left_out: bool,
    /// Whether its open calls may be for another thread's run.
    pub is_worker: bool,
    /// While PyTorch compiles, it calls operators on fake tensors. Those are no calls of the model.
    pub open_compilations: u32,
    /// Whether it has compiled something in its open run.
    pub has_compiled: bool,
    pub place: Place,
    pub callees: Callees,
    pub kernels: OpenKernels,
    pub layers_around_steps: Vec<Option<&'static Layer>>,
    pub ranges: OpenRanges,
}

struct Adopted {
    activation: Option<&'static Activation>,
    thread: Option<Thread>,
}

thread_local!(static ADOPTED: RefCell<Adopted> = const { RefCell::new(Adopted { activation: None, thread: None }) });

/// Lends this thread's state. `None` with no active profiler, while the thread exits, and inside a collector's hook.
#[inline(always)]
pub fn with_thread<T>(work: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    let lend = |adopted: &RefCell<Adopted>| {
        let (mut adopted, active) = (adopted.try_borrow_mut().ok()?, activation());
        if adopted.activation.map(std::ptr::from_ref) != active.map(std::ptr::from_ref) {
            adopted.change_to(active);
        }
        adopted.thread.as_mut().map(work)
    };
    ADOPTED.try_with(lend).ok()?
}

impl Adopted {
    #[cold]
    fn change_to(&mut self, active: Option<&'static Activation>) {
        match self.thread.take() {
            // What the parent had open is the parent's, and so are its locks.
            Some(parents) if parents.attached.process != std::process::id() => std::mem::forget(parents),
            Some(mut former) => former.abandon(),
            None => (),
        }
        (self.activation, self.thread) = (active, active.and_then(Activation::upgrade).map(Thread::new));
    }
}

impl Thread {
    fn new(attached: Arc<Attached>) -> Self {
        Self {
            attached,
            frames: Vec::new(),
            open_calls: 0,
            runs: Vec::new(),
            has_had_run: false,
            is_left_out: false,
            is_worker: false,
            open_compilations: 0,
            has_compiled: false,
            place: Place::default(),
            callees: Callees::default(),
            kernels: OpenKernels::default(),
            layers_around_steps: Vec::new(),
            ranges: OpenRanges::default(),
        }
    }

    /// Gives up the innermost calls until only so many are open.
    pub fn cancel_calls_down_to(&mut self, open_calls: usize) {
        for frame in self.frames.iter_mut().rev().filter(|frame| frame.state != FrameState::Dormant) {
            if self.open_calls <= open_calls {
                break;
            }
            // It fails only if no call is open.
            let _ = self.attached.profiler.cancel();
            frame.state = FrameState::Dormant;
            self.open_calls -= 1;
        }
    }

    /// For a profiler that gets no more calls. A run that it saw only a part of is unseen.
    fn abandon(&mut self) {
        self.cancel_calls_down_to(0);
        while let Some(run) = self.runs.pop() {
            self.attached.profiler.close_run(run.token, Outcome::Unseen);
            if let Some(vote) = run.vote {
                lock(&self.attached.switch).end_run(vote);
            }
        }
    }
}
