//! Each thread's stack of the events that have started and not stopped.
//!
//! An inference whose inputs are refused starts an event that never stops, so its frame has to be dropped later.

use crate::session::{Caller, Listener, Session};
use crate::sites::GraphId;
use opmeter_core::{Outcome, PhaseName, RunToken};
use std::cell::RefCell;
use std::sync::Arc;

/// Something that has begun on a thread and not yet ended.
pub struct Frame {
    pub session: Arc<Session>,
    pub kind: FrameKind,
}

pub enum FrameKind {
    /// An event around a run, with the phase that the run would have.
    Inference {
        phase: PhaseName,
        listener: Arc<Listener>,
    },
    Run(OpenRun),
    /// With the nodes that have started in it.
    Graph {
        id: GraphId,
        nodes: usize,
    },
    /// A node, at its place in the order of its graph.
    Call {
        graph: GraphId,
        place: usize,
    },
    /// An event on what seems to be a worker of a run on another thread. If a run follows, it was an inference.
    WorkerCall {
        phase: PhaseName,
        place: usize,
    },
}

pub struct OpenRun {
    pub token: RunToken,
    /// The top-level nodes that it made on this thread; `None` until its graph's event has stopped.
    pub nodes: Option<usize>,
    /// Whether a call is open for the wait that follows its last node.
    pub is_waiting: bool,
}

impl Frame {
    pub fn is_before_a_run(&self) -> bool {
        matches!(self.kind, FrameKind::Inference { .. } | FrameKind::WorkerCall { .. })
    }

    /// Takes back the call of an event that was taken for a worker's.
    pub fn take_back_call(&self) {
        if let FrameKind::WorkerCall { .. } = self.kind {
            // It fails only if the profiler was switched off when the event started.
            let _ = self.session.profiler().cancel();
        }
    }

    /// The Python package accounts for its own refused runs.
    fn account_for_refusal(&self) {
        if let FrameKind::Inference { phase, .. } | FrameKind::WorkerCall { phase, .. } = &self.kind
            && self.session.caller == Caller::Program
        {
            self.session.profiler().count_run_without_hook(self.session.model(), phase.as_str(), Outcome::Failed);
        }
    }
}

#[derive(Default)]
pub struct ThreadEvents {
    /// Outermost first.
    pub frames: Vec<Frame>,
    /// Whether this thread has asked for a run. ONNX Runtime's workers for parallel mode never do.
    pub is_caller: bool,
}

thread_local!(static EVENTS: RefCell<ThreadEvents> = RefCell::default());

/// Does nothing on a thread that is exiting, or inside a collector's hook.
pub fn with_events<T>(work: impl FnOnce(&mut ThreadEvents) -> T) -> Option<T> {
    EVENTS.try_with(|events| Some(work(&mut *events.try_borrow_mut().ok()?))).ok()?
}

impl ThreadEvents {
    /// Nothing else starts between an inference's event and its run, so when something does, it was refused.
    pub fn drop_refused(&mut self) {
        while let Some(frame) = self.frames.pop_if(|frame| matches!(frame.kind, FrameKind::Inference { .. })) {
            frame.account_for_refusal();
        }
    }

    /// For a thread that has shown itself to be a caller. What was taken for a worker's call was then a refused inference too.
    pub fn drop_refused_and_guessed(&mut self) {
        while let Some(frame) = self.frames.pop_if(|frame| frame.is_before_a_run()) {
            frame.take_back_call();
            frame.account_for_refusal();
        }
    }

    pub fn innermost_of(&mut self, session: &Session) -> Option<&mut FrameKind> {
        let frame = self.frames.last_mut()?;
        std::ptr::eq(&*frame.session, session).then_some(&mut frame.kind)
    }

    pub fn pop_of(&mut self, session: &Session) -> Option<FrameKind> {
        self.innermost_of(session)?;
        self.frames.pop().map(|frame| frame.kind)
    }

    pub fn push(&mut self, session: &Arc<Session>, kind: FrameKind) {
        self.frames.push(Frame { session: Arc::clone(session), kind });
    }
}

/// A thread that exits inside an inference had it refused.
impl Drop for ThreadEvents {
    fn drop(&mut self) {
        for frame in &self.frames {
            frame.account_for_refusal();
        }
    }
}
