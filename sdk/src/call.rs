//! What a hook is given: the call, its site, and the slots to write.

use crate::Tensor;
use crate::abi::*;
use crate::ffi::{array, text, whole};
use std::borrow::Cow;
use std::ffi::c_char;

/// The call that a hook is about.
pub struct Call(
    /// At least a whole record of ABI 1.0. A reference would not reach the fields of later versions.
    *const OpmeterCall,
);

impl Call {
    /// `None` for a record that is null, or shorter than that of ABI 1.0.
    ///
    /// # Safety
    /// `raw` is null or starts with its true size, and it and all that it points to outlast the result.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(raw: *const OpmeterCall) -> Option<Self> {
        // SAFETY: the caller promises null or a record that starts with its size.
        unsafe { whole(raw) }.map(|_| Self(raw))
    }

    #[inline(always)]
    pub(crate) fn raw(&self) -> &OpmeterCall {
        // SAFETY: `from_raw` checked the record's size.
        unsafe { &*self.0 }
    }

    /// `None` under a host of ABI 1.0.
    #[doc(hidden)]
    #[inline]
    pub fn raw_1_1(&self) -> Option<&OpmeterCall1_1> {
        // SAFETY: the record starts with its size, which `whole` checks, and it lasts for this hook.
        unsafe { whole(self.0.cast()) }
    }

    /// Zero for a run, one for a call that is in no other call, and at most 1,024.
    #[inline]
    pub fn depth(&self) -> usize {
        self.raw().depth as usize
    }

    /// Whether this is a whole run.
    #[inline]
    pub fn is_run(&self) -> bool {
        self.raw().flags & OPMETER_CALL_RUN != 0
    }

    /// False for a warm-up or a calibration.
    #[inline]
    pub fn is_measured(&self) -> bool {
        self.raw().flags & OPMETER_CALL_UNMEASURED == 0
    }

    /// `None` for a run. Where the executor names a call only at its end, it is `None` at start, and at a clock's stop too.
    pub fn site(&self) -> Option<&Site> {
        // SAFETY: a site is null or starts with its size, it lasts as long as the profiler, and `Site` is transparent.
        unsafe { whole(self.raw().site.cast::<Site>()) }
    }

    /// `None` when the executor gave no tensors, or no metric of this pass needs them.
    pub fn tensors(&self) -> Option<impl Iterator<Item = Tensor<'_>>> {
        // SAFETY: the host keeps the list and the tensors for this hook.
        let list = unsafe { array(self.raw().tensors, self.raw().tensor_count as usize) };
        // SAFETY: each item of the list is a true record, which the host keeps for this hook.
        let tensors = list.iter().filter_map(|&raw| unsafe { Tensor::from_raw(raw) });
        (self.raw().flags & OPMETER_CALL_HAS_TENSORS != 0).then_some(tensors)
    }

    /// The model of its run, which may be empty. `None` under a host of ABI 1.0.
    pub fn model(&self) -> Option<Cow<'_, str>> {
        Some(self.text(self.raw_1_1()?.model))
    }

    /// The phase of its run, which may be empty. `None` under a host of ABI 1.0.
    pub fn phase(&self) -> Option<Cow<'_, str>> {
        Some(self.text(self.raw_1_1()?.phase))
    }

    /// The names in the path of its layer, outermost first. There are none while [`Call::site`] is `None`, where the
    /// executor knows no layer, and under a host of ABI 1.0.
    pub fn layer(&self) -> impl Iterator<Item = Cow<'_, str>> {
        // SAFETY: a node's list has the stated length, and lasts for this hook.
        let names = self.node().map(|node| unsafe { array(node.layer, node.layer_count as usize) });
        names.unwrap_or_default().iter().map(|&name| self.text(name))
    }

    /// The name and value of each attribute of its node, such as `strides` and `[2, 2]`. There are none while
    /// [`Call::site`] is `None`, where the executor knows none, and under a host of ABI 1.0.
    pub fn attributes(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        // SAFETY: a node's list has the stated length, and lasts for this hook.
        let list = self.node().map(|node| unsafe { array(node.attributes, node.attribute_count as usize) });
        list.unwrap_or_default().iter().map(|attribute| (self.text(attribute.name), self.text(attribute.value)))
    }

    fn node(&self) -> Option<&OpmeterNode> {
        // SAFETY: a node is null or starts with its size, and lasts for this hook.
        unsafe { whole(self.raw_1_1()?.node) }
    }

    fn text(&self, field: *const c_char) -> Cow<'_, str> {
        // SAFETY: all text that a call leads to lasts for its hook.
        unsafe { text(field) }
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

    fn text(&self, field: *const c_char) -> Cow<'_, str> {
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
