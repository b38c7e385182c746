//! From ONNX Runtime's events to the profiler's runs and calls.
//!
//! On the calling thread, one inference looks like this. An event is named only when it stops.
//!
//! ```text
//! event "model_run" starts      if the inputs are refused, nothing more comes
//!   OnRunStart                  the run begins; with profiling off, only this and OnRunEnd come
//!     event for the graph
//!       event for each node     a call; in parallel mode these come on other threads, with nothing around them
//!         event for each graph that a Loop, If or Scan runs, with its nodes inside
//!   OnRunEnd                    the run ends
//! event "model_run" stops
//! ```

use crate::api::Event;
use crate::backlog::note_backlog;
use crate::session::{Caller, Listener, Session};
use crate::sites::GraphId;
use opmeter_core::{Employer, Outcome, PhaseName, Result, RunToken, current_phase, lock};
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Something that has begun on a thread and not yet ended.
struct Frame {
    session: Arc<Session>,
    kind: FrameKind,
}

enum FrameKind {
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

struct OpenRun {
    token: RunToken,
    /// The top-level nodes that it made on this thread; `None` until its graph's event has stopped.
    nodes: Option<usize>,
    /// Whether a call is open for the wait that follows its last node.
    is_waiting: bool,
}

/// A run that has reached `OnRunEnd`, and that the profiler has not been told of.
pub struct EndedRun {
    pub token: RunToken,
    /// As far as its events show.
    pub outcome: Outcome,
}

impl Frame {
    fn is_before_a_run(&self) -> bool {
        matches!(self.kind, FrameKind::Inference { .. } | FrameKind::WorkerCall { .. })
    }

    /// Takes back the call of an event that was taken for a worker's.
    fn take_back_call(&self) {
        if let FrameKind::WorkerCall { .. } = self.kind {
            // It fails only if the profiler was switched off when the event started.
            let _ = self.session.profiler().cancel();
        }
    }

    /// The Python package accounts for its own refused runs.
    fn count_as_refused(&self) {
        if let FrameKind::Inference { phase, .. } | FrameKind::WorkerCall { phase, .. } = &self.kind
            && self.session.caller == Caller::Program
        {
            self.session.profiler().count_run_without_hook(self.session.model(), phase, Outcome::Failed);
        }
    }
}

#[derive(Default)]
struct ThreadEvents {
    /// Outermost first.
    frames: Vec<Frame>,
    /// Whether this thread has asked for a run. ONNX Runtime's workers for parallel mode never do.
    is_caller: bool,
}

thread_local!(static EVENTS: RefCell<ThreadEvents> = RefCell::default());

/// Does nothing on a thread that is exiting, or inside a collector's hook.
fn with_events<T>(work: impl FnOnce(&mut ThreadEvents) -> T) -> Option<T> {
    EVENTS.try_with(|events| Some(work(&mut *events.try_borrow_mut().ok()?))).ok()?
}

impl ThreadEvents {
    /// Nothing else starts between an inference's event and its run, so when something does, it was refused.
    fn count_refused_inferences(&mut self) {
        while let Some(frame) = self.frames.pop_if(|frame| matches!(frame.kind, FrameKind::Inference { .. })) {
            frame.count_as_refused();
        }
    }

    /// For a thread that has shown itself to be a caller. What was taken for a worker's call was then a refused inference too.
    fn count_all_refused(&mut self) {
        while let Some(frame) = self.frames.pop_if(|frame| frame.is_before_a_run()) {
            frame.take_back_call();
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

    fn push(&mut self, session: &Arc<Session>, kind: FrameKind) {
        self.frames.push(Frame { session: Arc::clone(session), kind });
    }
}

/// A thread that exits inside an inference had it refused.
impl Drop for ThreadEvents {
    fn drop(&mut self) {
        for frame in &self.frames {
            frame.count_as_refused();
        }
    }
}

/// Accounts for inferences that were refused on this thread and that nothing has followed. Call it between inferences.
pub fn count_refused_runs() {
    with_events(ThreadEvents::count_all_refused);
}

/// Says that this thread is about to make a run, so that none of its events is taken for a worker's.
pub fn expect_run() {
    with_events(|events| events.is_caller = true);
}

/// `open` is told whether the run has events, and begins it.
pub fn run_starts(session: &Arc<Session>, open: impl FnOnce(bool) -> RunToken) {
    with_events(|events| {
        events.is_caller = true;
        let own_event = events.frames.pop_if(|frame| Arc::ptr_eq(&frame.session, session) && frame.is_before_a_run());
        own_event.iter().for_each(Frame::take_back_call);
        events.count_all_refused();
        // So that no event of the run allocates.
        events.frames.reserve(8);
        session.open_runs.fetch_add(1, Relaxed);

        let token = open(own_event.is_some());
        if let Some(Frame { kind: FrameKind::Inference { listener, .. }, .. }) = &own_event {
            listener.run_number.store(token.run_number(), Relaxed);
            listener.is_measured.store(token.is_measured(), Relaxed);
        }
        events.push(session, FrameKind::Run(OpenRun { token, nodes: None, is_waiting: false }));
    });
}

pub fn run_ends(session: &Session) -> Option<EndedRun> {
    let run = with_events(|events| {
        events.count_refused_inferences();
        let FrameKind::Run(_) = events.innermost_of(session)? else { return None };
        events.pop_of(session)
    });
    let FrameKind::Run(run) = run?? else { return None };
    if run.is_waiting {
        let wait = || lock(&session.sites).wait.clone().expect("a run waits only once there is a row for that");
        // It fails only if the profiler was switched off when the wait began.
        let _ = session.profiler().stop_as(wait);
    }
    session.open_runs.fetch_sub(1, Relaxed);
    Some(EndedRun { token: run.token, outcome: outcome_of(session, run.nodes) })
}

/// ONNX Runtime does not tell providers that a node failed. But every whole run makes all top-level nodes, so
/// one that made fewer than an earlier run was cut short. The Python package knows better, and says so later.
fn outcome_of(session: &Session, nodes: Option<usize>) -> Outcome {
    let Some(nodes) = nodes else { return Outcome::Unseen };
    let is_cut_short = nodes < session.most_nodes.fetch_max(nodes, Relaxed) && !session.has_workers.load(Relaxed);
    if is_cut_short && session.caller == Caller::Program { Outcome::Failed } else { Outcome::Completed }
}

/// Fails this thread's run of a session, if an exception has left it open.
pub fn fail_open_run(session: &Session) {
    with_events(|events| {
        let is_its = |frame: &Frame| std::ptr::eq(&*frame.session, session) && matches!(frame.kind, FrameKind::Run(_));
        if let Some(place) = events.frames.iter().rposition(is_its)
            && let Some(Frame { kind: FrameKind::Run(run), .. }) = events.frames.drain(place..).next()
        {
            fail_run(session, run);
        }
    });
}

fn fail_run(session: &Session, run: OpenRun) {
    session.profiler().close_run(run.token, Outcome::Failed);
    session.open_runs.fetch_sub(1, Relaxed);
}

pub fn event_starts(listener: &Arc<Listener>) {
    let session = &listener.session;
    if !listener.is_set_up.load(Relaxed) {
        session.is_profiled_whole.store(true, Relaxed);
        session.attached.has_events.store(true, Relaxed);
        return;
    }
    with_events(|events| {
        events.count_refused_inferences();
        let is_caller = events.is_caller;
        let kind = match events.innermost_of(session) {
            Some(FrameKind::Run(_)) => FrameKind::Graph { id: GraphId::MAIN, nodes: 0 },
            Some(FrameKind::Graph { id, nodes }) => {
                *nodes += 1;
                FrameKind::Call { graph: *id, place: *nodes - 1 }
            }
            Some(FrameKind::Call { graph, place }) => FrameKind::Graph { id: graph.inside(*place), nodes: 0 },
            Some(FrameKind::WorkerCall { place, .. }) => {
                FrameKind::Graph { id: GraphId::MAIN.inside(*place), nodes: 0 }
            }
            Some(FrameKind::Inference { .. }) | None => outermost_event(listener, is_caller),
        };
        let is_call = matches!(kind, FrameKind::Call { .. } | FrameKind::WorkerCall { .. });
        events.push(session, kind);
        if is_call {
            let employer = match listener.is_for_one_run {
                true => Employer::Run(listener.run_number.load(Relaxed)),
                false => Employer::Model(session.model()),
            };
            session.profiler().start_unnamed_for(employer);
        }
    });
}

/// An event with nothing of its session around it on its thread.
fn outermost_event(listener: &Arc<Listener>, is_caller: bool) -> FrameKind {
    let (session, phase) = (&listener.session, current_phase());
    session.attached.has_events.store(true, Relaxed);
    if listener.is_for_one_run && listener.run_number.load(Relaxed) != 0 {
        return FrameKind::WorkerCall { phase, place: listener.worker_nodes.fetch_add(1, Relaxed) };
    }
    // The listener of a whole session cannot tell a worker from a thread that begins its first run, and guesses.
    if !listener.is_for_one_run && !is_caller && session.open_runs.load(Relaxed) > 0 {
        return FrameKind::WorkerCall { phase, place: 0 };
    }
    FrameKind::Inference { phase, listener: Arc::clone(listener) }
}

pub fn event_stops(listener: &Listener, event: &Event<'_>) -> Result<()> {
    let session = &*listener.session;
    if !listener.is_set_up.load(Relaxed) {
        listener.is_set_up.store(event.name() == b"session_initialization", Relaxed);
        return Ok(());
    }
    let stopped = with_events(|events| {
        // A custom operator may have run another session, and had its inputs refused.
        if events.innermost_of(session).is_none() {
            events.count_refused_inferences();
        }
        // The frame of an inference went when its run began. What is innermost now may be the node that made that run.
        let is_in_a_node =
            matches!(events.innermost_of(session), Some(FrameKind::Call { .. } | FrameKind::WorkerCall { .. }));
        if is_in_a_node && !event.is_node() {
            return Ok(());
        }
        match events.pop_of(session) {
            Some(FrameKind::Call { graph, place }) => {
                stop_node(listener, event, graph, graph == GraphId::MAIN && place == 0)
            }
            Some(FrameKind::WorkerCall { .. }) => {
                stop_node(listener, event, GraphId::MAIN, true).map(|()| session.has_workers.store(true, Relaxed))
            }
            Some(FrameKind::Graph { nodes, .. }) => {
                if let Some(FrameKind::Run(run)) = events.innermost_of(session) {
                    main_graph_stops(session, run, nodes);
                }
                Ok(())
            }
            // The inference has ended with no `OnRunEnd`, which an exception skips.
            Some(FrameKind::Run(run)) => {
                fail_run(session, run);
                Ok(())
            }
            Some(FrameKind::Inference { .. }) | None => Ok(()),
        }
    });
    stopped.unwrap_or(Ok(()))
}

/// `may_be_first` is whether this node may be the run's first on its thread.
fn stop_node(listener: &Listener, event: &Event<'_>, graph: GraphId, may_be_first: bool) -> Result<()> {
    let (session, profiler) = (&listener.session, listener.session.profiler());
    let stopped = profiler.stop_described(|| {
        if may_be_first && listener.is_measured.load(Relaxed) {
            note_backlog(event, profiler);
        }
        lock(&session.sites).describe(event, graph, profiler)
    });
    if !session.has_profiled_node.load(Relaxed) {
        session.has_profiled_node.store(true, Relaxed);
    }
    stopped
}

/// Between a run's last node and its end, ONNX Runtime waits for the outputs that are on a device.
fn main_graph_stops(session: &Session, run: &mut OpenRun, nodes: usize) {
    run.nodes = Some(nodes);
    if !run.is_waiting && session.profiler().is_measuring() && lock(&session.sites).wait.is_some() {
        run.is_waiting = true;
        session.profiler().start_unnamed();
    }
}
