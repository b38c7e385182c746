//! From ONNX Runtime's events to the profiler's runs and calls.
//!
//! On the calling thread, one inference looks like this. An event is named only when it stops.
//!
//! ```text
//! event "model_run" starts      if the inputs are refused, nothing more comes
//!   OnRunStart                  the run begins
//!     event for the graph       begun as a call, and cancelled when it turns out not to be a node
//!       event for each node     a call; in parallel mode these come on other threads, with nothing around them
//!   OnRunEnd                    the run ends
//! event "model_run" stops
//! ```

use crate::api::Event;
use crate::attached::Attached;
use opmeter_core::{Outcome, PhaseName, Profiler, Result, RunToken, current_phase, lock};
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

/// One of ONNX Runtime's sessions, which is one model of its profiler.
pub struct Session {
    pub attached: Arc<Attached>,
    /// From its graph, while it is being set up.
    wanted_name: Mutex<String>,
    /// Set once the session is set up. Events before that belong to no run.
    model: OnceLock<String>,
    open_runs: AtomicUsize,
    /// The most top-level nodes that one run has made on its own thread.
    most_nodes: AtomicUsize,
    has_workers: AtomicBool,
}

/// Something that has begun on a thread and not yet ended.
struct Frame {
    session: Arc<Session>,
    kind: FrameKind,
}

enum FrameKind {
    /// An event around a run, with the phase that the run would have.
    Inference(PhaseName),
    /// With the top-level nodes that have ended in it so far; `None` until its first event.
    Run { token: RunToken, nodes: Option<usize> },
    /// An event inside a run on this thread.
    Call,
    /// An event on what seems to be a worker of a run on another thread. If a run follows, it was an inference.
    WorkerCall(PhaseName),
}

impl Frame {
    /// Takes back the call of an event that was taken for a worker's, and gives the phase of an inference.
    fn settle_as_inference(&self) -> Option<&PhaseName> {
        match &self.kind {
            FrameKind::Inference(phase) => Some(phase),
            FrameKind::WorkerCall(phase) => {
                // It fails only if the profiler was switched off when the event started.
                let _ = self.session.profiler().cancel();
                Some(phase)
            }
            FrameKind::Run { .. } | FrameKind::Call => None,
        }
    }

    fn count_as_refused(self) {
        // Inside a run that the user marked, it is that run that fails.
        if let Some(phase) = self.settle_as_inference().filter(|_| !self.session.profiler().is_inside_run()) {
            self.session.count_refused(phase);
        }
    }
}

#[derive(Default)]
struct ThreadEvents {
    /// Outermost first.
    frames: Vec<Frame>,
    /// Whether this thread has begun a run. ONNX Runtime's workers never do.
    is_caller: bool,
}

thread_local!(static EVENTS: RefCell<ThreadEvents> = RefCell::default());

/// Does nothing on a thread that is exiting, or inside a collector's hook.
fn with_events(work: impl FnOnce(&mut ThreadEvents)) {
    let _ = EVENTS.try_with(|events| events.try_borrow_mut().map(|mut events| work(&mut events)));
}

/// Accounts for inferences that were refused on this thread and that nothing has followed. Call it between inferences.
pub fn count_refused_runs() {
    with_events(ThreadEvents::count_all_refused);
}

impl ThreadEvents {
    /// Nothing else starts between an inference's event and its run, so when something does, it was refused.
    fn count_refused_inferences(&mut self) {
        while let Some(frame) = self.frames.pop_if(|frame| matches!(frame.kind, FrameKind::Inference(_))) {
            frame.count_as_refused();
        }
    }

    /// For a thread that has shown itself to be a caller. What was taken for a worker's call was then a refused inference too.
    fn count_all_refused(&mut self) {
        let is_inference = |frame: &mut Frame| matches!(frame.kind, FrameKind::Inference(_) | FrameKind::WorkerCall(_));
        while let Some(frame) = self.frames.pop_if(is_inference) {
            frame.count_as_refused();
        }
    }

    fn innermost_of(&mut self, session: &Session) -> Option<&mut FrameKind> {
        let frame = self.frames.last_mut()?;
        std::ptr::eq(&*frame.session, session).then_some(&mut frame.kind)
    }

    fn pop_of(&mut self, session: &Session) -> Option<FrameKind> {
        self.innermost_of(session)?;
        self.frames.pop().map(|frame| frame.kind)
    }

    /// Counts a node that has ended, if it lay directly in the event of its run's graph.
    fn count_node(&mut self) {
        if let [.., Frame { kind: FrameKind::Run { nodes: Some(nodes), .. }, .. }, _graph] = &mut self.frames[..] {
            *nodes += 1;
        }
    }
}

/// A thread that exits inside an inference had it refused.
impl Drop for ThreadEvents {
    fn drop(&mut self) {
        for frame in &self.frames {
            if let FrameKind::Inference(phase) | FrameKind::WorkerCall(phase) = &frame.kind {
                frame.session.count_refused(phase);
            }
        }
    }
}

impl Session {
    pub fn new(attached: Arc<Attached>) -> Self {
        Self {
            attached,
            wanted_name: Mutex::new("session".into()),
            model: OnceLock::new(),
            open_runs: AtomicUsize::new(0),
            most_nodes: AtomicUsize::new(0),
            has_workers: AtomicBool::new(false),
        }
    }

    fn profiler(&self) -> &Profiler {
        &self.attached.profiler
    }

    /// Takes the name of a graph that is being set up. The main graph comes after those inside it, so its name stays.
    pub fn saw_graph(&self, name: String) {
        if !name.is_empty() {
            *lock(&self.wanted_name) = name;
        }
    }

    fn model(&self) -> &str {
        self.model.get_or_init(|| self.attached.claim_model_name(&lock(&self.wanted_name)))
    }

    fn count_refused(&self, phase: &PhaseName) {
        self.profiler().count_refused_run(self.model(), phase);
    }

    pub fn run_starts(self: &Arc<Self>) {
        with_events(|events| {
            events.is_caller = true;
            let own_event = events.frames.pop_if(|frame| Arc::ptr_eq(&frame.session, self));
            let own_phase = own_event.as_ref().and_then(Frame::settle_as_inference).cloned();
            events.count_all_refused();
            match own_phase {
                Some(phase) => {
                    events.frames.push(Frame { session: Arc::clone(self), kind: FrameKind::Inference(phase) })
                }
                None => events.frames.extend(own_event),
            }
            // So that no event of the run allocates.
            events.frames.reserve(8);
            self.open_runs.fetch_add(1, Relaxed);
            let token = self.profiler().open_run(self.model());
            events.frames.push(Frame { session: Arc::clone(self), kind: FrameKind::Run { token, nodes: None } });
        });
    }

    pub fn run_ends(&self) {
        with_events(|events| {
            events.count_refused_inferences();
            if let Some(FrameKind::Run { .. }) = events.innermost_of(self)
                && let Some(FrameKind::Run { token, nodes }) = events.pop_of(self)
            {
                self.close_run(token, self.outcome_of(nodes));
            }
        });
    }

    /// ONNX Runtime does not tell providers that a node failed. But every whole run makes all top-level nodes, so
    /// one that made fewer than an earlier run was cut short.
    fn outcome_of(&self, nodes: Option<usize>) -> Outcome {
        let Some(nodes) = nodes else { return Outcome::Unseen };
        let is_cut_short = nodes < self.most_nodes.fetch_max(nodes, Relaxed) && !self.has_workers.load(Relaxed);
        if is_cut_short { Outcome::Failed } else { Outcome::Completed }
    }

    fn close_run(&self, token: RunToken, outcome: Outcome) {
        self.profiler().close_run(token, outcome);
        self.open_runs.fetch_sub(1, Relaxed);
    }

    pub fn event_starts(self: &Arc<Self>) {
        self.attached.has_events.store(true, Relaxed);
        let Some(model) = self.model.get() else { return };
        with_events(|events| {
            events.count_refused_inferences();
            let may_be_worker = !events.is_caller && self.open_runs.load(Relaxed) > 0;
            let kind = match events.innermost_of(self) {
                Some(FrameKind::Run { nodes, .. }) => {
                    nodes.get_or_insert(0);
                    FrameKind::Call
                }
                Some(FrameKind::Call) => FrameKind::Call,
                Some(FrameKind::WorkerCall(_)) => FrameKind::WorkerCall(current_phase()),
                _ if may_be_worker => FrameKind::WorkerCall(current_phase()),
                _ => FrameKind::Inference(current_phase()),
            };
            let is_call = !matches!(kind, FrameKind::Inference(_));
            events.frames.push(Frame { session: Arc::clone(self), kind });
            if is_call {
                self.profiler().start_unnamed_for(model);
            }
        });
    }

    pub fn event_stops(&self, event: &Event<'_>) -> Result<()> {
        if self.model.get().is_none() {
            if event.name() == b"session_initialization" {
                self.model();
            }
            return Ok(());
        }
        let mut stopped = Ok(());
        with_events(|events| {
            // A custom operator may have run another session, and had its inputs refused.
            if events.innermost_of(self).is_none() {
                events.count_refused_inferences();
            }
            stopped = match events.pop_of(self) {
                Some(FrameKind::Call) if event.is_node() => self.stop_node(event).map(|()| events.count_node()),
                Some(FrameKind::WorkerCall(_)) if event.is_node() => {
                    self.stop_node(event).map(|()| self.has_workers.store(true, Relaxed))
                }
                Some(FrameKind::Call | FrameKind::WorkerCall(_)) => self.profiler().cancel(),
                // The inference has ended with no `OnRunEnd`, which an exception skips.
                Some(FrameKind::Run { token, .. }) => {
                    self.close_run(token, Outcome::Failed);
                    events.pop_of(self);
                    Ok(())
                }
                Some(FrameKind::Inference(_)) | None => Ok(()),
            };
        });
        stopped
    }

    fn stop_node(&self, event: &Event<'_>) -> Result<()> {
        self.profiler().stop_as(|| lock(&self.attached.sites).site_of(event, self.profiler()))
    }
}
