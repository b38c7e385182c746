//! From PyTorch's records to the profiler's calls. This is the hot path.

use crate::callees::{Callee, Counted, Key, STEP_PREFIX};
use crate::kernels;
use crate::layout::{Device, Seen, Value};
use crate::library::{Record, Scope, Shown};
use crate::place::Place;
use crate::ranges::Watch;
use crate::thread::{Frame, FrameKind, FrameState, Thread};
use opmeter_core::work::Work;
use opmeter_core::{Employer, Profiler, TensorUse, lock};
use opmeter_sdk::{Need, Role, Tensor};
use opmeter_work::Handed;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Few calls have more tensors than this, and those allocate.
type Few<T> = SmallVec<[T; 8]>;

const MISPLACED_RANGE: &str =
    "a range of record_function was ended on another thread, or after one that was begun before it, and is left out";

#[inline(always)]
fn key_at(place: &Place, scope: Scope, device: Device) -> Key {
    Key { scope, device, layer: place.layer, is_in_own_run: place.is_in_own_run }
}

/// Lends tensors as the profiler takes them, with copies of their elements if a collector wants those.
#[inline(always)]
fn showing<T>(
    profiler: &Profiler,
    callee: &Callee,
    role: Role,
    seen: &[Seen<'_>],
    call: impl FnOnce(&[Tensor<'_>]) -> T,
) -> T {
    let mut contents = Vec::new();
    if profiler.may_need(Need::Values)
        && profiler.needs(Need::Values)
        && callee.site.info().tensor_use == TensorUse::Computes
    {
        contents.extend(seen.iter().map(Seen::contents));
        if let Some(first) = contents.first_mut().filter(|_| callee.overwrites && role == Role::Input) {
            *first = None;
        }
    }
    let mut tensors = Few::new();
    for (place, tensor) in seen.iter().enumerate() {
        let tensor = Tensor::new(role, tensor.dtype, tensor.shape);
        tensors.push(if let Some(Some(data)) = contents.get(place) { tensor.with_data(data) } else { tensor });
    }
    call(&tensors)
}

impl Thread {
    /// # Safety
    /// The record is the one that a running callback for this scope was given, at its start.
    #[inline(always)]
    pub unsafe fn start(&mut self, scope: Scope, record: Record) {
        if self.is_left_out || self.open_compilations > 0 {
            return;
        }
        let torch = self.attached.found.torch;
        // SAFETY: the caller's promise.
        let name = unsafe { torch.name(record) };
        let is_step = scope == Scope::Operator && name.starts_with(STEP_PREFIX.as_bytes());
        // SAFETY: the caller's promise.
        if unsafe { torch.is_async(record) } {
            return;
        }
        self.drop_ended_ranges();
        if self.open_calls == 0 && self.runs.is_empty() && !self.admit_outside_run(is_step) {
            return;
        }
        // Nothing may allocate once the call's clock has started.
        self.frames.reserve(1);
        let kind = match scope {
            Scope::Operator if is_step => {
                self.attached.profiler.start_unnamed();
                FrameKind::Step { outer_layer: self.place.layer }
            }
            Scope::Range => {
                let callee = self.callees.get(&self.attached, name, key_at(&self.place, scope, Device::CPU));
                let watch = Watch::new(record);
                self.attached.profiler.start(&callee.site);
                FrameKind::Range(callee, watch)
            }
            // SAFETY: the caller's promise.
            Scope::Operator | Scope::Node => unsafe { self.start_call(scope, record, name) },
        };
        self.frames.push(Frame { record, kind, state: FrameState::Open, handed: Handed::default() });
        self.open_calls += 1;
    }

    /// Returns whether an outermost call on a thread with no run is measured. If so, it must start next.
    #[inline(never)]
    fn admit_outside_run(&mut self, is_step: bool) -> bool {
        let (attached, torch) = (&*self.attached, self.attached.found.torch);
        // The time of an operator's helper threads is inside that operator's already.
        if (torch.is_in_parallel_loop)() {
            return false;
        }
        // Autograd has a thread for each GPU, and TorchScript a pool for `fork`. Python's other threads work for themselves.
        self.is_worker = is_step || (torch.python_thread)().is_null();
        if self.is_worker {
            self.place.follow_run(*lock(&attached.latest_model));
        } else if !self.has_had_run && attached.threads.load(Relaxed) != 0 {
            attached.has_side_thread.store(true, Relaxed);
        }
        attached.profiler.expect_call_for(if self.is_worker { Employer::Unknown } else { Employer::Nobody });
        true
    }

    /// # Safety
    /// As for `start`.
    #[inline(always)]
    unsafe fn start_call(&mut self, scope: Scope, record: Record, name: &[u8]) -> FrameKind {
        let (attached, profiler) = (&*self.attached, &*self.attached.profiler);
        let Ok(layout) = &attached.found.layout else {
            let callee = self.callees.get(attached, name, key_at(&self.place, scope, Device::UNKNOWN));
            profiler.start(&callee.site);
            return FrameKind::Call(callee, None);
        };
        if scope == Scope::Node && matches!(self.frames.last(), Some(Frame { kind: FrameKind::Step { .. }, .. })) {
            // SAFETY: the caller's promise.
            self.place.enter_node(attached, unsafe { layout.node(record) });
        }
        let (mut inputs, mut device) = (Few::new(), Device::CPU);
        // SAFETY: the caller's promise.
        let values: &[Value] = unsafe { layout.inputs(record) };
        let add_input = |input: Seen<'static>| {
            if device.is_cpu() && !input.device.is_cpu() {
                device = input.device;
            }
            inputs.push(input);
        };
        // SAFETY: they are a running callback's values, and the tensors are not kept past this function.
        unsafe { layout.for_each_tensor(values, add_input) };

        let callee = self.callees.get(attached, name, key_at(&self.place, scope, device));
        let started = match &callee.counted {
            Counted::Once(_) => None,
            Counted::EachCall(kernel) => {
                // SAFETY: they are a running callback's values.
                let options = unsafe { kernels::options(kernel.borrow().formula, layout, values) };
                Some(self.tensors.start(&inputs, options, &self.place.weights))
            }
        };
        showing(profiler, &callee, Role::Input, &inputs, |tensors| match callee.counted {
            Counted::Once(work) => profiler.start_counted(&callee.site, tensors, || work),
            Counted::EachCall(_) => profiler.start_undetailed(&callee.site, tensors),
        });
        FrameKind::Call(callee, started)
    }

    /// Gives up the innermost ranges, if other threads have ended them.
    #[inline(always)]
    pub fn drop_ended_ranges(&mut self) {
        while let Some(Frame { kind: FrameKind::Range(_, watch), state, .. }) = self.frames.last()
            && watch.has_ended()
        {
            if *state != FrameState::Dormant {
                self.cancel_calls_down_to(self.open_calls - 1);
                self.attached.profiler.note(MISPLACED_RANGE);
            }
            self.frames.pop();
        }
    }

    /// # Safety
    /// The record is the one that a running callback was given, at its end.
    #[inline(always)]
    pub unsafe fn end(&mut self, record: Record) {
        let frame = match self.frames.pop_if(|frame| frame.record == record) {
            Some(frame) => frame,
            None => match self.take_inner_frame(record) {
                Some(frame) => frame,
                None => return,
            },
        };
        let mut work = Work::NONE;
        if frame.state != FrameState::Dormant {
            self.open_calls -= 1;
            // SAFETY: the caller's promise.
            unsafe { self.stop(&frame, &mut work) };
        }
        match frame.kind {
            FrameKind::Call(_, Some(started)) => self.tensors.end(started),
            FrameKind::Step { outer_layer } => _ = self.place.enter(&self.attached, outer_layer),
            _ => (),
        }
        if let Some(outer) = self.frames.last_mut() {
            outer.handed.add(&work, frame.handed);
        }
    }

    /// For a record that ends before some that started after it. `None` for one whose start was ignored.
    #[cold]
    fn take_inner_frame(&mut self, record: Record) -> Option<Frame> {
        let place = self.frames.iter().rposition(|frame| frame.record == record)?;
        let later_calls = self.frames[place + 1..].iter().filter(|frame| frame.state != FrameState::Dormant).count();
        if later_calls > 0 && self.frames[place].state != FrameState::Dormant {
            self.cancel_calls_down_to(self.open_calls - later_calls);
            self.attached.profiler.note(MISPLACED_RANGE);
        }
        Some(self.frames.remove(place))
    }

    /// Stops the call of a frame, and sets `work` if it has any of its own.
    ///
    /// # Safety
    /// The frame's record is the one that a running callback was given, at its end.
    #[inline(always)]
    unsafe fn stop(&mut self, frame: &Frame, work: &mut Work) {
        let (attached, profiler) = (&*self.attached, &*self.attached.profiler);
        // Stopping fails only if no call is open, and the frame has one.
        let _ = match (&frame.kind, &attached.found.layout) {
            (FrameKind::Step { .. }, _) => profiler.stop_as(|| {
                // SAFETY: the caller's promise.
                let name = unsafe { attached.found.torch.name(frame.record) };
                self.callees.get(attached, name, key_at(&self.place, Scope::Operator, Device::CPU)).site.clone()
            }),
            (FrameKind::Call(callee, started), Ok(layout))
                if attached.shown == Shown::InputsAndOutputs
                    && callee.site.info().tensor_use == TensorUse::Computes =>
            {
                let mut outputs = Few::new();
                // SAFETY: the caller's promise, and the tensors are not kept past this function.
                unsafe { layout.for_each_tensor(layout.outputs(frame.record), |output| outputs.push(output)) };
                showing(profiler, callee, Role::Output, &outputs, |tensors| match (&callee.counted, *started) {
                    (Counted::EachCall(kernel), Some(started)) => profiler.stop_with_details(tensors, || {
                        let details =
                            Arc::clone(kernel.borrow_mut().details(&mut self.tensors, started, &outputs, frame.handed));
                        *work = details.work;
                        details
                    }),
                    _ => profiler.stop_with(tensors),
                })
            }
            (FrameKind::Call(..), Ok(_)) => profiler.stop_with(&[]),
            (FrameKind::Call(..) | FrameKind::Range(..), _) => profiler.stop(),
        };
    }
}
