//! The hot path: hooks write raw readings straight into a log of fixed size.

use crate::fold::{CANCEL, START, STOP};
use crate::session::Session;
use opmeter_sdk::Tensor;
use opmeter_sdk::abi::*;
use opmeter_sdk::host::{OpenReader, blank_call};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub const MAX_DEPTH: usize = 1024;
/// The log is folded at the first stop after this many events, and at the end of each run.
const BATCH: usize = 2048;

struct Active {
    reader: OpenReader,
    member: usize,
    offset: usize,
    is_clock: bool,
    has_failed: bool,
}

/// One thread's readers, and what they have written.
pub struct Log {
    session: Arc<Session>,
    /// The readers of the current pass, from the dearest to the cheapest.
    active: Vec<Active>,
    /// The readers of other passes.
    resting: Vec<Active>,
    slots: Vec<OpmeterSlot>,
    used: usize,
    width: usize,
    call: OpmeterCall,
    error: OpmeterError,
    tensors: Vec<*const OpmeterTensor>,
    wants_tensors: bool,
    flags: u32,
}

impl Log {
    pub fn new(session: Arc<Session>) -> Self {
        let width = session.plan.width;
        let mut slots = vec![OpmeterSlot::default(); (BATCH + MAX_DEPTH + 4) * width];
        // Written now, so that no page of the log faults inside a call.
        std::hint::black_box(&mut slots).fill(OpmeterSlot::default());
        Self {
            session,
            active: Vec::new(),
            resting: Vec::new(),
            slots,
            used: 0,
            width,
            call: blank_call(std::ptr::null_mut()),
            error: OpmeterError::default(),
            tensors: Vec::with_capacity(16),
            wants_tensors: false,
            flags: 0,
        }
    }

    /// Gets the readers of a pass ready. No call may be open.
    pub fn select(&mut self, pass: usize, is_measured: bool) {
        let plan = &self.session.plan;
        let pass = &plan.passes[pass];
        for active in self.active.drain(..).filter(|active| !active.has_failed) {
            let stays = pass.members.iter().any(|&(member, _)| member == active.member);
            match if stays { Ok(()) } else { active.reader.prepare(OPMETER_PASS_NONE) } {
                Ok(()) => self.resting.push(active),
                Err(why) => self.session.retire(active.member, &why),
            }
        }
        for &(member, own_pass) in
            pass.members.iter().filter(|(member, _)| !plan.members[*member].is_retired.load(Relaxed))
        {
            let collector = &plan.members[member];
            let is_clock = collector.instance.plugin.cost == OPMETER_COST_CLOCK;
            let open = match self.resting.iter().position(|resting| resting.member == member) {
                Some(at) => Ok(self.resting.swap_remove(at)),
                None => collector.instance.open().map(|reader| Active {
                    reader,
                    member,
                    offset: collector.offset,
                    is_clock,
                    has_failed: false,
                }),
            };
            match open.and_then(|open| open.reader.prepare(own_pass).map(|()| open)) {
                Ok(open) => self.active.push(open),
                Err(why) => self.session.retire(member, &why),
            }
        }
        self.wants_tensors = pass.needs & (OPMETER_NEEDS_SHAPES | OPMETER_NEEDS_VALUES) != 0;
        self.set_measured(is_measured);
    }

    pub fn set_measured(&mut self, is_measured: bool) {
        self.flags = if is_measured { 0 } else { OPMETER_CALL_UNMEASURED };
    }

    /// Fills in the record of the next hook. `site` is null or lasts as long as the session.
    #[inline(always)]
    pub fn describe(&mut self, depth: usize, site: *const OpmeterSite) -> Described<'_> {
        self.call.depth = depth as u32;
        self.call.site = site;
        self.call.flags = self.flags | if depth == 0 { OPMETER_CALL_RUN } else { 0 };
        self.call.tensor_count = 0;
        self.call.error = &mut self.error;
        Described(self)
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.used >= BATCH * self.width
    }

    /// Resolves deferred values, shows the events to `read`, and empties the log.
    pub fn drain<T>(&mut self, read: impl FnOnce(&[OpmeterSlot]) -> T) -> T {
        let events = &mut self.slots[..self.used];
        for active in self.active.iter_mut().filter(|active| !active.has_failed) {
            if let Err(why) =
                active.reader.resolve(events.chunks_exact_mut(self.width).map(|event| &mut event[active.offset..]))
            {
                active.has_failed = true;
                self.session.retire(active.member, &why);
            }
        }
        let result = read(events);
        events.fill(OpmeterSlot::default());
        self.used = 0;
        result
    }

    #[inline(always)]
    fn push(&mut self, kind: u32, site: usize) -> *mut OpmeterSlot {
        let event = &mut self.slots[self.used..][..self.width];
        self.used += self.width;
        event[0].value = site as u64;
        event[0].state = kind;
        event.as_mut_ptr()
    }

    #[inline(always)]
    fn hook(&mut self, at: usize, is_start: bool, event: *mut OpmeterSlot) {
        let active = &self.active[at];
        // SAFETY: `describe` filled in the record, and the event has this member's slots at its offset.
        if !active.has_failed && !unsafe { active.reader.hook(is_start, &self.call, event.add(active.offset)) } {
            self.fail(at);
        }
    }

    #[cold]
    fn fail(&mut self, at: usize) {
        let active = &mut self.active[at];
        active.has_failed = true;
        let count = self.session.plan.members[active.member].instance.metrics.len();
        self.slots[self.used - self.width + active.offset..][..count].fill(OpmeterSlot::default());
        self.session.retire(active.member, &self.error.take());
    }
}

/// A log whose next event has been described.
pub struct Described<'a>(&'a mut Log);

impl<'a> Described<'a> {
    #[inline(always)]
    pub fn tensors(self, tensors: Option<&'a [Tensor<'a>]>) -> Self {
        if let (Some(tensors), true) = (tensors, self.0.wants_tensors) {
            let log = &mut *self.0;
            log.tensors.clear();
            log.tensors.extend(tensors.iter().map(|tensor| std::ptr::from_ref(tensor).cast()));
            log.call.tensors = log.tensors.as_ptr();
            log.call.tensor_count = tensors.len() as u32;
            log.call.flags |= OPMETER_CALL_HAS_TENSORS;
        }
        self
    }

    #[inline(always)]
    pub fn start(self) {
        let event = self.0.push(START, 0);
        for at in 0..self.0.active.len() {
            self.0.hook(at, true, event);
        }
    }

    #[inline(always)]
    pub fn stop(self, site: usize) {
        let event = self.0.push(STOP, site);
        for at in (0..self.0.active.len()).rev() {
            self.0.hook(at, false, event);
        }
    }

    /// Stops the clocks, then asks for the site and its id, and then stops the other readers.
    pub fn stop_then_name(self, name: impl FnOnce() -> (*const OpmeterSite, usize)) {
        let log = self.0;
        let event = log.push(STOP, 0);
        let others = log.active.iter().filter(|active| !active.is_clock).count();
        (others..log.active.len()).rev().for_each(|at| log.hook(at, false, event));
        let id;
        (log.call.site, id) = name();
        (0..others).rev().for_each(|at| log.hook(at, false, event));
        log.slots[log.used - log.width].value = id as u64;
    }

    pub fn cancel(self) {
        self.0.push(CANCEL, 0);
        for active in self.0.active.iter().rev().filter(|active| !active.has_failed) {
            // SAFETY: `describe` filled in the record.
            unsafe { active.reader.cancel(&self.0.call) }
        }
    }
}
