//! The hot path: hooks write raw readings straight into a log of fixed size.

use crate::fold::{CANCEL, START, STOP};
use crate::limits::MAX_DEPTH;
use crate::schedule::RunNames;
use crate::session::Session;
use crate::site::SiteId;
use opmeter_sdk::Tensor;
use opmeter_sdk::abi::*;
use opmeter_sdk::host::{BoundHook, OpenReader, OwnedNode, OwnedSite, blank_call};
use std::ptr::{from_ref, null};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The log is folded at the first stop after this many events, and at the end of each run.
pub const BATCH: usize = 2048;

/// Whether what the collectors read will reach a report. It does not in a warm-up, a trial or a calibration.
#[derive(Clone, Copy)]
pub enum Readings {
    Reported,
    NotReported,
}

/// What an executor says about a call at its stop.
pub struct Named {
    pub site: *const OpmeterSite,
    pub id: SiteId,
    /// Null, or the call's own node in place of its site's. It lasts until the log is drained.
    pub node: *const OwnedNode,
}

/// The node of a site's record, which is null or the start of an `OwnedSite`.
#[inline(always)]
fn node_of(site: *const OpmeterSite) -> *const OpmeterNode {
    // SAFETY: the log is given only the records of sites that its session keeps.
    let node = unsafe { site.cast::<OwnedSite>().as_ref() }.and_then(|site| site.node.as_deref());
    node.map_or(null(), |node| from_ref(node).cast())
}

/// This thread's reader of one member of the plan.
struct LogReader {
    reader: OpenReader,
    /// Its place in the plan.
    index: usize,
    has_failed: bool,
}

/// A reader's start and stop, and where its slots lie in an event.
#[derive(Clone, Copy)]
struct Hooks {
    start: BoundHook,
    stop: BoundHook,
    offset: usize,
}

/// One thread's readers, and what they have written.
pub struct Log {
    /// For each of `active`.
    hooks: Vec<Hooks>,
    /// A copy of the hooks of a pass that has one reader, which spares its calls a load that all else waits for.
    only_hooks: Option<Hooks>,
    /// How many of the first hooks must wait for a call's site before they stop.
    waiting_for_site: usize,
    slots: Vec<OpmeterSlot>,
    used: usize,
    width: usize,
    call: OpmeterCall1_1,
    /// The flags of a plain call. Whoever adds to those in `call` puts these back.
    flags: u32,
    wants_tensors: bool,
    tensors: Vec<*const OpmeterTensor>,
    session: Arc<Session>,
    /// The readers of the current pass, from the dearest to the cheapest.
    active: Vec<LogReader>,
    /// The readers of other passes.
    resting: Vec<LogReader>,
    /// One buffer, which `call` points to.
    error: Vec<OpmeterError>,
}

impl Log {
    pub fn new(session: Arc<Session>) -> Self {
        let width = session.plan.width;
        let mut slots = vec![OpmeterSlot::default(); (BATCH + MAX_DEPTH + 4) * width];
        // Written now, so that no page of the log faults inside a call.
        std::hint::black_box(&mut slots).fill(OpmeterSlot::default());
        let mut error = vec![OpmeterError::default()];
        Self {
            hooks: Vec::new(),
            only_hooks: None,
            waiting_for_site: 0,
            slots,
            used: 0,
            width,
            call: blank_call(error.as_mut_ptr()),
            flags: 0,
            wants_tensors: false,
            tensors: Vec::with_capacity(16),
            session,
            active: Vec::new(),
            resting: Vec::new(),
            error,
        }
    }

    /// Gets the readers of a pass ready. No call may be open.
    pub fn select(&mut self, pass: usize, readings: Readings) {
        let plan = &self.session.plan;
        let pass = &plan.passes[pass];
        for member in self.active.drain(..).filter(|member| !member.has_failed) {
            let stays = pass.roles.iter().any(|role| role.member == member.index);
            match if stays { Ok(()) } else { member.reader.prepare(OPMETER_PASS_NONE) } {
                Ok(()) => self.resting.push(member),
                Err(why) => self.session.retire(member.index, &why),
            }
        }
        for role in pass.roles.iter().filter(|role| !plan.members[role.member].is_retired.load(Relaxed)) {
            let index = role.member;
            let member = match self.resting.iter().position(|resting| resting.index == index) {
                Some(at) => Ok(self.resting.swap_remove(at)),
                None => {
                    plan.members[index].instance.open().map(|reader| LogReader { reader, index, has_failed: false })
                }
            };
            match member.and_then(|member| member.reader.prepare(role.own_pass).map(|()| member)) {
                Ok(member) => self.active.push(member),
                Err(why) => self.session.retire(index, &why),
            }
        }
        self.hooks.clear();
        for member in &self.active {
            let [start, stop] = member.reader.hooks();
            self.hooks.push(Hooks { start, stop, offset: plan.members[member.index].offset });
        }
        let last_to_read_site = self.active.iter().rposition(|member| plan.members[member.index].reads_site);
        self.waiting_for_site = last_to_read_site.map_or(0, |place| place + 1);
        self.wants_tensors = pass.needs & (OPMETER_NEEDS_SHAPES | OPMETER_NEEDS_VALUES) != 0;
        self.set_readings(readings);
        self.copy_only_hooks();
    }

    fn copy_only_hooks(&mut self) {
        self.only_hooks = self.hooks.first().copied().filter(|_| self.hooks.len() == 1);
    }

    /// Tells collectors the model and phase of the calls that follow.
    pub fn set_names(&mut self, names: RunNames) {
        (self.call.model, self.call.phase) = (names.model, names.phase);
    }

    pub fn set_readings(&mut self, readings: Readings) {
        self.flags = match readings {
            Readings::Reported if !self.session.settings.is_calibration => 0,
            Readings::Reported | Readings::NotReported => OPMETER_CALL_UNMEASURED,
        };
        self.call.base.flags = self.flags;
    }

    /// How far the log may fill before it must be drained.
    pub fn batch(&self) -> usize {
        BATCH * self.width
    }

    #[inline(always)]
    pub fn used(&self) -> usize {
        self.used
    }

    /// Resolves deferred values, shows the events to `read`, and empties the log.
    pub fn drain<T>(&mut self, read: impl FnOnce(&[OpmeterSlot]) -> T) -> T {
        for at in 0..self.active.len() {
            let (member, offset) = (&self.active[at], self.hooks[at].offset);
            let events = self.slots[..self.used].chunks_exact_mut(self.width).map(|event| &mut event[offset..]);
            if let Some(Err(why)) = (!member.has_failed).then(|| member.reader.resolve(events)) {
                self.retire(at, &why);
            }
        }
        let events = &mut self.slots[..std::mem::take(&mut self.used)];
        let result = read(events);
        // SAFETY: a slot is plain integers. `fill` would not become one `memset`.
        unsafe { events.as_mut_ptr().write_bytes(0, events.len()) };
        result
    }

    /// Adds an event, and describes it to the hooks. `site` is null or lasts as long as the session.
    #[inline(always)]
    fn push(&mut self, kind: u32, depth: usize, site: *const OpmeterSite) -> *mut OpmeterSlot {
        (self.call.base.depth, self.call.base.site, self.call.node) = (depth as u32, site, node_of(site));
        let event = self.slots.as_mut_ptr().wrapping_add(self.used);
        self.used += self.width;
        assert!(self.used <= self.slots.len());
        // SAFETY: the event lies in the log, and has at least its header.
        unsafe { (*event).state = kind };
        event
    }

    #[inline(always)]
    fn call_all_hooks<const IS_START: bool>(&mut self, event: *mut OpmeterSlot) {
        match self.only_hooks {
            Some(hooks) => self.call_one::<IS_START>(event, hooks, 0),
            None => self.call_several::<IS_START>(event, 0..self.hooks.len()),
        }
    }

    /// Calls the hooks in `range`: starts in order, stops in reverse.
    #[inline(always)]
    fn call_hooks<const IS_START: bool>(&mut self, event: *mut OpmeterSlot, range: std::ops::Range<usize>) {
        if range.len() == 1 {
            self.call_hook::<IS_START>(event, range.start)
        } else {
            self.call_several::<IS_START>(event, range)
        }
    }

    /// Not inlined, so that a profile with one collector does not pay for this loop's registers.
    #[inline(never)]
    fn call_several<const IS_START: bool>(&mut self, event: *mut OpmeterSlot, range: std::ops::Range<usize>) {
        if IS_START {
            for at in range {
                self.call_hook::<true>(event, at);
            }
        } else {
            for at in range.rev() {
                self.call_hook::<false>(event, at);
            }
        }
    }

    #[inline(always)]
    fn call_hook<const IS_START: bool>(&mut self, event: *mut OpmeterSlot, at: usize) {
        self.call_one::<IS_START>(event, self.hooks[at], at);
    }

    /// `hooks` are those at this place.
    #[inline(always)]
    fn call_one<const IS_START: bool>(&mut self, event: *mut OpmeterSlot, hooks: Hooks, at: usize) {
        let hook = if IS_START { &hooks.start } else { &hooks.stop };
        // SAFETY: the reader is open, `push` filled in the record, and the event has its slots at its offset.
        if !unsafe { hook.call(&self.call, event.add(hooks.offset)) } {
            self.fail(at);
        }
    }

    #[inline(always)]
    pub fn start(&mut self, depth: usize, site: *const OpmeterSite) {
        let event = self.push(START, depth, site);
        self.call_all_hooks::<true>(event);
    }

    #[inline(always)]
    pub fn stop(&mut self, depth: usize, site: *const OpmeterSite, id: SiteId) {
        let event = self.push(STOP, depth, site);
        // SAFETY: `push` checked that the event, whose first slot is its header, lies in the log.
        unsafe { (*event).value = id.0 as u64 };
        self.call_all_hooks::<false>(event);
    }

    /// Stops as many readers as can do without the site, then asks for it, and then stops the others.
    pub fn stop_then_name(&mut self, depth: usize, name: impl FnOnce() -> Named) {
        let event = self.push(STOP, depth, null());
        self.call_hooks::<false>(event, self.waiting_for_site..self.hooks.len());
        let Named { site, id, node } = name();
        (self.call.base.site, self.call.node) = (site, if node.is_null() { node_of(site) } else { node.cast() });
        self.call_hooks::<false>(event, 0..self.waiting_for_site);
        self.slots[self.used - self.width].value = id.0 as u64;
    }

    /// The places in the plan of the members that are being read, from the dearest to the cheapest.
    pub fn members(&self) -> Vec<usize> {
        self.active.iter().map(|member| member.index).collect()
    }

    /// An empty call that only the member at this place in `members` sees.
    pub fn empty_call_for(&mut self, place: usize, site: *const OpmeterSite) {
        let start = self.push(START, 1, site);
        self.call_hook::<true>(start, place);
        let stop = self.push(STOP, 1, site);
        self.call_hook::<false>(stop, place);
    }

    pub fn cancel(&mut self, depth: usize, site: *const OpmeterSite) {
        self.push(CANCEL, depth, site);
        for member in self.active.iter().rev().filter(|member| !member.has_failed) {
            // SAFETY: `push` filled in the record.
            unsafe { member.reader.cancel(&self.call) }
        }
    }

    /// Marks what `hook` does as being about a whole run.
    pub fn as_run(&mut self, hook: impl FnOnce(&mut Self)) {
        self.call.base.flags |= OPMETER_CALL_RUN;
        hook(self);
        self.call.base.flags = self.flags;
    }

    /// Whether a collector of this pass needs the calls' tensors.
    #[inline(always)]
    pub fn wants_tensors(&self) -> bool {
        self.wants_tensors
    }

    /// Shows tensors to the collectors while `hook` runs, if this pass needs them.
    #[inline(always)]
    pub fn showing(&mut self, tensors: Option<&[Tensor<'_>]>, hook: impl FnOnce(&mut Self)) {
        let tensors = tensors.filter(|_| self.wants_tensors);
        if let Some(tensors) = tensors {
            self.show(tensors);
        }
        hook(self);
        if tensors.is_some() {
            (self.call.base.flags, self.call.base.tensor_count) = (self.flags, 0);
        }
    }

    #[inline(never)]
    fn show(&mut self, tensors: &[Tensor<'_>]) {
        self.tensors.clear();
        self.tensors.extend(tensors.iter().map(|tensor| from_ref(tensor).cast()));
        (self.call.base.tensors, self.call.base.tensor_count) = (self.tensors.as_ptr(), tensors.len() as u32);
        self.call.base.flags |= OPMETER_CALL_HAS_TENSORS;
    }

    #[cold]
    fn fail(&mut self, at: usize) {
        let count = self.session.plan.members[self.active[at].index].instance.metrics.len();
        self.slots[self.used - self.width + self.hooks[at].offset..][..count].fill(OpmeterSlot::default());
        let why = self.error[0].take();
        self.call.base.error = self.error.as_mut_ptr();
        self.retire(at, &why);
    }

    fn retire(&mut self, at: usize, why: &str) {
        self.active[at].has_failed = true;
        self.hooks[at].start = BoundHook::NOTHING;
        self.hooks[at].stop = BoundHook::NOTHING;
        self.copy_only_hooks();
        self.session.retire(self.active[at].index, why);
    }
}
