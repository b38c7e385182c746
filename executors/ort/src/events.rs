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
use crate::frames::{Frame, FrameKind, OpenRun, ThreadEvents, with_events};
use crate::session::{Caller, Listener, Session};
use crate::sites::GraphId;
use opmeter_core::{Employer, Outcome, Result, RunToken, current_phase, lock};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A run that has reached `OnRunEnd`, and that the profiler has not been told of.
pub struct EndedRun {
    pub token: RunToken,
    /// As far as its events show.
    pub outcome: Outcome,
}

/// Drops the frames of inferences that were refused on this thread and that nothing has followed. Call it between inferences.
pub fn drop_refused_inferences() {
    with_events(ThreadEvents::drop_refused_and_guessed);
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
        if let Some(own_event) = &own_event {
            own_event.take_back_call();
        }
        events.drop_refused_and_guessed();
        // So that no event of the run allocates.
        events.frames.reserve(8);
        session.open_runs.fetch_add(1, Relaxed);

        let token = open(own_event.is_some());
        if let Some(Frame { kind: FrameKind::Inference { listener, .. }, .. }) = &own_event {
            listener.run_number.store(token.run_number(), Relaxed);
            listener.worker_nodes.store(0, Relaxed);
            listener.is_measured.store(token.is_measured(), Relaxed);
        }
        events.push(session, FrameKind::Run(OpenRun { token, nodes: None, is_waiting: false }));
    });
}

pub fn run_ends(session: &Session) -> Option<EndedRun> {
    let innermost = with_events(|events| {
        events.drop_refused();
        let FrameKind::Run(_) = events.innermost_of(session)? else { return None };
        events.pop_of(session)
    });
    let Some(FrameKind::Run(run)) = innermost.flatten() else { return None };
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
        events.drop_refused();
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
        // Nor can it tell the nodes of overlapping runs apart, so those get no place.
        let place = listener.worker_nodes.fetch_add(1, Relaxed);
        return FrameKind::WorkerCall { phase, place: if session.open_runs.load(Relaxed) == 1 { place } else { 0 } };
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
            events.drop_refused();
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
                let stopped = stop_node(listener, event, GraphId::MAIN, true);
                session.has_workers.store(true, Relaxed);
                stopped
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
