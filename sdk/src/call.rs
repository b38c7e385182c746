//! What a hook is given: the call, its site, and the slots to write.

use crate::Tensor;
use crate::abi::*;
use crate::ffi::{array, text};
use std::borrow::Cow;

/// The call that a hook is about.
#[repr(transparent)]
pub struct Call(pub(crate) OpmeterCall);

impl Call {
    /// Zero for a run, one for a call that is in no other call, and at most 1,024.
    pub fn depth(&self) -> usize {
        self.0.depth as usize
    }

    /// Whether this is a whole run.
    pub fn is_run(&self) -> bool {
        self.0.flags & OPMETER_CALL_RUN != 0
    }

    /// False for a warm-up or a calibration.
    pub fn is_measured(&self) -> bool {
        self.0.flags & OPMETER_CALL_UNMEASURED == 0
    }

    /// `None` for a run. Where the executor names a call only at its end, it is `None` at start, and at a clock's stop too.
    pub fn site(&self) -> Option<&Site> {
        // SAFETY: the host keeps sites for as long as the profiler, and `Site` is transparent.
        unsafe { self.0.site.cast::<Site>().as_ref() }
    }

    /// `None` when the executor gave no tensors, or no metric of this pass needs them.
    pub fn tensors(&self) -> Option<impl Iterator<Item = Tensor<'_>>> {
        // SAFETY: the host keeps the list and the tensors for this hook.
        let list = unsafe { array(self.0.tensors, self.0.tensor_count as usize) };
        // SAFETY: each item of the list is a true record, which the host keeps for this hook.
        let tensors = list.iter().filter_map(|&raw| unsafe { Tensor::from_raw(raw) });
        (self.0.flags & OPMETER_CALL_HAS_TENSORS != 0).then_some(tensors)
    }
}

/// A place that calls are made from.
#[repr(transparent)]
pub struct Site(OpmeterSite);

impl Site {
    /// Small, and unique in one profiler.
    pub fn id(&self) -> usize {
        self.0.id as usize
    }

    /// The node's or kernel's name.
    pub fn name(&self) -> Cow<'_, str> {
        self.text(self.0.name)
    }

    /// The operator type.
    pub fn op(&self) -> Cow<'_, str> {
        self.text(self.0.op)
    }

    /// Such as `cpu0` or `cuda1`.
    pub fn device(&self) -> Cow<'_, str> {
        self.text(self.0.device)
    }

    /// Such as `float32[1, 64], float32[64, 64]`.
    pub fn shapes(&self) -> Cow<'_, str> {
        self.text(self.0.shapes)
    }

    fn text(&self, field: *const std::ffi::c_char) -> Cow<'_, str> {
        // SAFETY: a site's text lasts as long as the site.
        unsafe { text(field) }
    }
}

/// Where a hook writes one metric's reading. A slot that is not written is missing.
#[repr(transparent)]
pub struct Slot(OpmeterSlot);

impl Slot {
    #[inline]
    fn write(&mut self, value: u64, state: u32) {
        self.0.value = value;
        self.0.state = state;
    }

    /// A true reading.
    #[inline]
    pub fn set(&mut self, value: u64) {
        self.write(value, OPMETER_SLOT_EXACT);
    }

    /// A true reading of a [signed](crate::Metric::signed) metric.
    pub fn set_signed(&mut self, value: i64) {
        self.set(value as u64);
    }

    /// A true reading of a [float](crate::Metric::float) metric.
    pub fn set_float(&mut self, value: f64) {
        self.set(value.to_bits());
    }

    /// An approximate reading.
    pub fn set_estimated(&mut self, value: u64) {
        self.write(value, OPMETER_SLOT_ESTIMATED);
    }

    /// A reading from a model of the machine.
    pub fn set_simulated(&mut self, value: u64) {
        self.write(value, OPMETER_SLOT_SIMULATED);
    }

    /// At the stop of a run: this reading is true, but those of the run's calls missed some work.
    pub fn set_incomplete(&mut self, value: u64) {
        self.write(value, OPMETER_SLOT_INCOMPLETE);
    }

    /// The reading comes later, in [`Reader::resolve`](crate::Reader::resolve).
    pub fn defer(&mut self, token: u64) {
        self.write(token, OPMETER_SLOT_PENDING);
    }

    /// The token given to [`Slot::defer`], until the slot is set.
    pub fn token(&self) -> Option<u64> {
        (self.0.state == OPMETER_SLOT_PENDING).then_some(self.0.value)
    }
}
