//! The callback through which ggml stops before and after each node. This is the hot path.

use crate::kept::KeptPlans;
use crate::library::{EvalCallback, RawTensor};
use crate::plan::{Call, Details, Plan, Scheduled, Step};
use opmeter_core::{CallDetails, Profiler};
use opmeter_recording::add_problem;
use opmeter_sdk::host::catch_panic;
use opmeter_sdk::{Need, Role, Tensor};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::sync::Arc;

/// A callback of the program's own, with the address of its data.
#[derive(Clone, Copy, Default)]
pub struct ProgramCallback {
    pub function: Option<EvalCallback>,
    pub data: usize,
}

impl ProgramCallback {
    pub fn data(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.data)
    }
}

/// One computation of a graph.
pub struct Watch<'a> {
    scheduled: Scheduled,
    profiler: &'a Profiler,
    program: ProgramCallback,
    kept: &'a mut KeptPlans,
    /// Until ggml first asks, the graph may not have been given out to its back ends, and so cannot be planned.
    may_have_changed: bool,
    /// The place of the step that ggml should ask about next.
    next: usize,
    /// Whether ggml is to compute the node that it last asked about along with the next.
    is_fusing: bool,
    program_wants_node: bool,
    open: Option<OpenCall>,
    pub has_failed: bool,
}

struct OpenCall {
    place: usize,
    is_fused: bool,
    details: Option<Arc<CallDetails>>,
}

/// # Safety
/// `watch` is the `Watch` of the graph that this thread is computing.
pub unsafe extern "C-unwind" fn callback(node: RawTensor, is_question: bool, watch: *mut c_void) -> bool {
    // SAFETY: the caller's promise.
    let watch = unsafe { &mut *watch.cast::<Watch<'_>>() };
    let program = watch.program;
    // SAFETY: it is called just as ggml would have called it.
    let call_program =
        || program.function.is_some_and(|function| unsafe { function(node, is_question, program.data()) });
    // The program's callback stays out of the windows, and out of `catch_panic`, since it may throw.
    if is_question {
        watch.program_wants_node = call_program();
        watch.guarded(|watch| watch.start(node));
        watch.program_wants_node || watch.open.is_some()
    } else {
        watch.guarded(Watch::stop);
        !watch.program_wants_node || call_program()
    }
}

fn call_of(step: &Step, is_fused: bool) -> Option<&Call> {
    if is_fused { step.with_previous.as_deref() } else { step.alone.as_ref() }
}

impl<'a> Watch<'a> {
    /// # Safety
    /// It is used only by `callback`, while the scheduler computes the graph. Unless `may_have_changed`, the graph is
    /// as it was when `kept` was last used.
    pub unsafe fn new(
        scheduled: Scheduled,
        profiler: &'a Profiler,
        program: ProgramCallback,
        kept: &'a mut KeptPlans,
        may_have_changed: bool,
    ) -> Self {
        let may_have_changed = may_have_changed || !kept.reuse_latest(profiler);
        let (next, is_fusing, program_wants_node, has_failed) = (0, false, false, false);
        Self {
            scheduled,
            profiler,
            program,
            kept,
            may_have_changed,
            next,
            is_fusing,
            program_wants_node,
            open: None,
            has_failed,
        }
    }

    #[inline(always)]
    fn guarded(&mut self, work: impl FnOnce(&mut Self)) {
        if !self.has_failed
            && let Err(why) = catch_panic(|| work(self))
        {
            self.has_failed = true;
            add_problem(&format!("a run of llama.cpp is left out as failed, because an internal check failed: {why}"));
        }
    }

    /// Starts a node's call, unless it computes nothing or is fused into the next.
    fn start(&mut self, node: RawTensor) {
        if self.may_have_changed {
            // SAFETY: ggml has asked about a node, so it is computing the graph.
            unsafe { self.kept.choose(self.scheduled, self.profiler) };
            self.may_have_changed = false;
        }
        let Some(plan) = self.kept.latest() else { return };
        // Nodes are skipped where the program's callback tells ggml to give up on a part of the graph.
        let skipped = plan.steps[self.next..].iter().position(|step| step.node == node);
        let place = self.next + skipped.expect("ggml asks about the nodes of its graph, in their order");
        let is_fused = self.is_fusing && place == self.next;
        self.next = place + 1;
        self.is_fusing =
            !self.program_wants_node && plan.steps.get(self.next).is_some_and(|it| it.with_previous.is_some());
        if self.is_fusing {
            return;
        }

        let ggml = self.scheduled.ggml;
        let Plan { steps, attentions } = plan;
        let Some(call) = call_of(&steps[place], is_fused) else { return };
        let details = match &call.details {
            Details::Fixed => None,
            Details::ForGraph(details) => Some(Arc::clone(details)),
            // SAFETY: ggml computes this node next, and only one on the host has an attention.
            Details::ByMask(attention) => Some(unsafe { attentions[*attention].details(ggml) }),
        };
        self.open = Some(OpenCall { place, is_fused, details });
        match &call.shown {
            None => self.profiler.start(&call.site),
            Some(shown) => {
                let with_contents = self.profiler.needs(Need::Values);
                // SAFETY: ggml is waiting for this callback.
                let inputs = shown.inputs.iter().map(|input| unsafe { input.tensor(ggml, Role::Input, with_contents) });
                self.profiler.start_showing(&call.site, &SmallVec::<[Tensor<'_>; 8]>::from_iter(inputs));
            }
        }
    }

    fn stop(&mut self) {
        let (Some(open), Some(plan)) = (self.open.take(), self.kept.latest()) else { return };
        let shown = call_of(&plan.steps[open.place], open.is_fused).and_then(|call| call.shown.as_ref());
        // SAFETY: ggml is waiting for this callback.
        let output = shown.map(|it| unsafe {
            it.output.tensor(self.scheduled.ggml, Role::Output, self.profiler.needs(Need::Values))
        });
        // Stopping fails only if no call is open.
        let _ = match (open.details, output) {
            (Some(details), _) => self.profiler.stop_with_details(output.as_slice(), || details),
            (None, Some(output)) => self.profiler.stop_with(&[output]),
            (None, None) => self.profiler.stop(),
        };
    }

    /// Whether the latest plan is that of this graph.
    pub fn has_plan(&self) -> bool {
        !self.may_have_changed && !self.has_failed
    }
}

/// A node that fails gets no second callback.
impl Drop for Watch<'_> {
    fn drop(&mut self) {
        if self.open.is_some() {
            let _ = self.profiler.cancel();
        }
    }
}
