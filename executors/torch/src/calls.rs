//! From PyTorch's records to the profiler's calls. This is the hot path.

use crate::callees::{Callee, CalleeId, Counted, Key};
use crate::layout::{Device, Layout, Seen, Value};
use crate::library::{Record, Scope, Shown};
use crate::place::Place;
use crate::thread::{Frame, FrameKind, FrameState, Thread};
use opmeter_core::work::Work;
use opmeter_core::{Employer, lock};
use opmeter_sdk::{Need, Role, Tensor};
use smallvec::SmallVec;
use std::sync::atomic::Ordering::Relaxed;

/// Few calls have more tensors than this, and those allocate.
type Tensors<'a> = SmallVec<[Tensor<'a>; 8]>;

const MISPLACED_RANGE: &str =
    "a range of record_function was ended on another thread, or after one that was begun before it, and is left out";

#[inline(always)]
fn key_at(place: &Place, scope: Scope, device: Device) -> Key {
    Key { scope, device, layer: place.layer, is_in_own_run: place.is_in_own_run }
}

/// Adds the tensors among some values. Returns the first device among them that is not the CPU, or else the CPU.
///
/// # Safety
/// The values are those of a record that a running callback was given.
#[inline(always)]
unsafe fn add_tensors<'a>(layout: &Layout, values: &'a [Value], role: Role, tensors: &mut Tensors<'a>) -> Device {
    let mut device = Device::CPU;
    let add = |seen: Seen<'a>| {
        if !seen.device.is_cpu() && device.is_cpu() {
            device = seen.device;
        }
        tensors.push(Tensor::new(role, seen.dtype, seen.shape));
    };
    // SAFETY: the caller's promise.
    unsafe { layout.for_each_tensor(values, add) };
    device
}

/// Gives tensors their elements, which are copied into `contents`.
///
/// # Safety
/// The tensors are those that `add_tensors` found among these values.
#[cold]
unsafe fn add_contents<'a>(
    layout: &Layout,
    callee: &Callee,
    values: &[Value],
    contents: &'a mut Vec<Option<Vec<u8>>>,
    tensors: &mut Tensors<'a>,
) {
    // SAFETY: the caller's promise.
    unsafe { layout.for_each_tensor(values, |seen| contents.push(seen.contents())) };
    for (place, (tensor, data)) in tensors.iter_mut().zip(&*contents).enumerate() {
        let is_stale = callee.overwrites && place == 0 && tensor.role() == Role::Input;
        if let Some(data) = data.as_ref().filter(|_| !is_stale) {
            *tensor = tensor.with_data(data);
        }
    }
}

impl Thread {
    /// # Safety
    /// The record is the one that a running callback for this scope was given, at its start.
    #[inline(always)]
    pub unsafe fn start(&mut self, scope: Scope, record: Record) {
        if self.is_left_out || self.open_compilations > 0 {
            return;
        }
        self.drop_ended_ranges();
        let (found, is_outside_runs) = (self.attached.found, self.open_calls == 0 && self.runs.is_empty());
        // The time of an operator's helper threads is inside that operator's already.
        if is_outside_runs && (found.torch.is_in_parallel_loop)() {
            return;
        }
        let (mut contents, mut values) = (Vec::new(), &[][..]);
        let mut inputs = Tensors::new();
        // SAFETY: the caller's promise. Nothing of the record is kept past this function.
        let id = unsafe {
            let device = match &found.layout {
                _ if scope == Scope::Range && found.torch.is_async(record) => return,
                _ if scope == Scope::Range => Device::CPU,
                Ok(layout) => {
                    if scope == Scope::Node && self.is_in_step() {
                        self.place.enter_node(&self.attached, layout.node(record));
                    }
                    values = layout.inputs(record);
                    add_tensors(layout, values, Role::Input, &mut inputs)
                }
                Err(_) => Device::UNKNOWN,
            };
            self.callees.find(&self.attached, found.torch.name(record), key_at(&self.place, scope, device))
        };
        if is_outside_runs {
            self.choose_employer(id);
        }

        let (callee, profiler) = (&self.callees[id], &*self.attached.profiler);
        let mut kind = FrameKind::Call;
        if scope == Scope::Range {
            self.ranges.add(record);
            kind = FrameKind::Range;
        } else if callee.is_step {
            self.layers_around_steps.push(self.place.layer);
            kind = FrameKind::Step;
        } else if let Ok(layout) = &found.layout {
            if let Counted::EachCall(kernel) = &callee.counted {
                // SAFETY: the values are this record's inputs.
                unsafe { self.kernels.start(kernel, layout, values, &self.place.weights) };
                kind = FrameKind::Kernel;
            }
            if self.attached.may_need_values && callee.computes && profiler.needs(Need::Values) {
                // SAFETY: the inputs are of these values.
                unsafe { add_contents(layout, callee, values, &mut contents, &mut inputs) };
            }
        }
        self.frames.push(Frame { record, callee: id, kind, state: FrameState::Open });
        self.open_calls += 1;

        // This comes last, since it starts the call's clock.
        match &callee.counted {
            _ if callee.is_step => profiler.start_unnamed(),
            Counted::Once(work) => profiler.start_counted(&callee.site, &inputs, || *work),
            Counted::EachCall(_) => profiler.start_before_details(&callee.site, &inputs),
        }
    }

    fn is_in_step(&self) -> bool {
        self.frames.last().is_some_and(|frame| frame.kind == FrameKind::Step)
    }

    /// For an outermost call on a thread with no run. It must start next.
    #[inline(never)]
    fn choose_employer(&mut self, callee: CalleeId) {
        let attached = &*self.attached;
        // Autograd has a thread for each GPU, and TorchScript a pool for `fork`. Python's other threads work for themselves.
        self.is_worker = self.callees[callee].is_step || (attached.found.torch.python_thread)().is_null();
        if self.is_worker {
            self.place.follow_run(*lock(&attached.latest_model));
        } else if !self.has_had_run && attached.threads.load(Relaxed) != 0 {
            attached.has_side_thread.store(true, Relaxed);
        }
        attached.profiler.expect_call_for(if self.is_worker { Employer::Unknown } else { Employer::Nobody });
    }

    /// Gives up the ranges that other threads have ended, unless a call that began in one is still open.
    #[inline(always)]
    pub fn drop_ended_ranges(&mut self) {
        while let Some(range) = self.ranges.ended_elsewhere()
            && let Some(place) =
                self.frames.iter().rposition(|frame| frame.record == range && frame.kind == FrameKind::Range)
        {
            if self.frames[place].state != FrameState::Dormant {
                if self.calls_after(place) > 0 {
                    return;
                }
                self.cancel_calls_down_to(self.open_calls - 1);
                self.attached.profiler.note(MISPLACED_RANGE);
            }
            self.frames.remove(place);
            self.ranges.remove(range);
        }
    }

    /// How many calls are open inside the frame at a place.
    fn calls_after(&self, place: usize) -> usize {
        self.frames[place + 1..].iter().filter(|frame| frame.state != FrameState::Dormant).count()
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
            // SAFETY: the caller's promise.
            unsafe { self.stop(frame, &mut work) };
            self.open_calls -= 1;
        }
        match frame.kind {
            FrameKind::Call => (),
            FrameKind::Kernel => self.kernels.end(&work),
            FrameKind::Step => _ = self.place.enter(&self.attached, self.layers_around_steps.pop().flatten()),
            FrameKind::Range => self.ranges.remove(record),
        }
    }

    /// For a record that ends before some that started after it. `None` for one whose start was ignored.
    #[cold]
    fn take_inner_frame(&mut self, record: Record) -> Option<Frame> {
        let place = self.frames.iter().rposition(|frame| frame.record == record)?;
        let later_calls = self.calls_after(place);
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
    unsafe fn stop(&mut self, frame: Frame, work: &mut Work) {
        let (attached, profiler) = (&*self.attached, &*self.attached.profiler);
        // Stopping fails only if no call is open, and the frame has one.
        let _ = match (frame.kind, &attached.found.layout) {
            (FrameKind::Step, layout) => profiler.stop_as(|| {
                let key =
                    key_at(&self.place, Scope::Operator, if layout.is_ok() { Device::CPU } else { Device::UNKNOWN });
                // SAFETY: the caller's promise.
                let id = unsafe { self.callees.find(attached, attached.found.torch.name(frame.record), key) };
                self.callees[id].site.clone()
            }),
            (FrameKind::Call | FrameKind::Kernel, Ok(layout))
                if attached.shown == Shown::InputsAndOutputs && self.callees[frame.callee].computes =>
            {
                let (callee, mut contents) = (&mut self.callees[frame.callee], Vec::new());
                let mut outputs = Tensors::new();
                // SAFETY: the caller's promise. Nothing of the record is kept past this function.
                unsafe {
                    let values = layout.outputs(frame.record);
                    if attached.may_need_tensors {
                        add_tensors(layout, values, Role::Output, &mut outputs);
                    }
                    if attached.may_need_values && profiler.needs(Need::Values) {
                        add_contents(layout, callee, values, &mut contents, &mut outputs);
                    }
                    match &mut callee.counted {
                        Counted::Once(_) => profiler.stop_with(&outputs),
                        Counted::EachCall(kernel) => profiler.stop_with_details(&outputs, || {
                            let details = self.kernels.details(kernel, layout, values);
                            *work = details.work;
                            details
                        }),
                    }
                }
            }
            _ if attached.may_need_tensors => profiler.stop_with(&[]),
            _ => profiler.stop(),
        };
    }
}
