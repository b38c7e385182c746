//! One thread's open events.

use crate::event::Event;
use crate::kernel::Kernel;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use std::io;

/// Words before the counts in a group read: the number of events, the time enabled, the time running.
pub const HEAD: usize = 3;

/// The events of one pass.
pub struct PassPlan {
    pub lanes: Vec<Lane>,
    /// Each event's slot.
    pub slots: Vec<usize>,
    /// The slots of the times enabled and running. Software events always run, and need none.
    pub coverage: Option<(usize, usize)>,
}

/// An arm64 kernel lets user space read only the events that ask for it.
fn ask_for_access(attr: &mut perf_event_attr) {
    if cfg!(target_arch = "aarch64") && !matches!(attr.type_, sys::PERF_TYPE_SOFTWARE | sys::PERF_TYPE_BREAKPOINT) {
        // SAFETY: each member of the union is a plain integer.
        unsafe { attr.__bindgen_anon_3.config1 |= 2 };
    }
}

/// The events that one group holds.
#[derive(Clone, Default)]
pub struct Lane {
    pub id: u32,
    pub attrs: Vec<perf_event_attr>,
    /// For each attribute, the event of the pass that it adds to.
    pub events: Vec<usize>,
}

pub fn lanes<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<Lane> {
    let mut parts: Vec<_> = events
        .into_iter()
        .enumerate()
        .flat_map(|(at, event)| event.parts.iter().map(move |part| (at, event.uses_pmu, part)))
        .collect();
    // A hardware event leads, so that the group lives on its PMU from the start.
    parts.sort_by_key(|&(_, uses_pmu, part)| (part.lane, !uses_pmu));
    let lane = |parts: &[(usize, bool, &crate::event::Part)]| Lane {
        id: parts[0].2.lane,
        attrs: parts.iter().map(|part| part.2.attr).collect(),
        events: parts.iter().map(|part| part.0).collect(),
    };
    parts.chunk_by(|a, b| a.2.lane == b.2.lane).map(lane).collect()
}

/// What to open a group for.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// The calling thread.
    Caller,
    /// The same, to be read from user space.
    MappedCaller,
    /// This thread, and the threads that it goes on to make.
    Family(i32),
}

/// One thread's groups, one for each lane. They count until [`Groups::close`].
#[derive(Default)]
pub struct Groups {
    /// The descriptors of each lane, with its leader first.
    pub by_lane: Vec<Vec<i32>>,
    /// Each descriptor with its event's id. A program that closes all descriptors may reuse their numbers.
    ids: Vec<(i32, Option<u64>)>,
}

impl Groups {
    pub fn open(kernel: &Kernel, lanes: &[Lane], target: Target) -> io::Result<Self> {
        let mut groups = Self::default();
        match lanes.iter().try_for_each(|lane| groups.open_lane(kernel, lane, target)) {
            Ok(()) => Ok(groups),
            Err(why) => {
                groups.close(kernel);
                Err(why)
            }
        }
    }

    fn open_lane(&mut self, kernel: &Kernel, lane: &Lane, target: Target) -> io::Result<()> {
        let at = self.by_lane.len();
        self.by_lane.push(Vec::new());
        let group = &mut self.by_lane[at];
        for mut attr in lane.attrs.iter().copied() {
            attr.read_format =
                (sys::PERF_FORMAT_GROUP | sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING)
                    .into();
            attr.set_disabled(group.is_empty().into());
            let mut thread = 0;
            match target {
                Target::Family(id) => {
                    thread = id;
                    attr.set_inherit(1);
                    // Threads inherit, and forked children do not.
                    attr.set_inherit_thread(1);
                }
                Target::MappedCaller => ask_for_access(&mut attr),
                Target::Caller => (),
            }
            let descriptor = kernel.open(attr, thread, group.first().copied().unwrap_or(-1))?;
            group.push(descriptor);
            self.ids.push((descriptor, kernel.id(descriptor)));
        }
        kernel.enable(group[0])
    }

    pub fn close(&mut self, kernel: &Kernel) {
        self.by_lane.clear();
        for (descriptor, id) in self.ids.drain(..).rev() {
            if kernel.id(descriptor) == id {
                kernel.close(descriptor);
            }
        }
    }

    /// Whether the program has closed the first descriptor.
    pub fn was_closed(&self, kernel: &Kernel) -> bool {
        self.ids.first().is_some_and(|&(descriptor, id)| kernel.id(descriptor) != id)
    }

    /// Adds this thread's readings to `sums`: the time enabled, the time running, and each event's count.
    #[inline(always)]
    pub fn add_to(&self, kernel: &Kernel, lanes: &[Lane], words: &mut [u64], sums: &mut [u64]) -> bool {
        let is_hybrid = lanes.last().is_some_and(|lane| lane.id != 0);
        let mut enabled = 0;
        for (group, lane) in self.by_lane.iter().zip(lanes) {
            let words = &mut words[..HEAD + group.len()];
            if !kernel.read(group[0], words) {
                return false;
            }
            // On a hybrid CPU each core type runs for part of the time, and lane 0 holds no hardware event.
            enabled = words[1].max(enabled);
            sums[1] += if is_hybrid && lane.id == 0 { 0 } else { words[2] };
            lane.events
                .iter()
                .zip(&words[HEAD..])
                .for_each(|(&event, count)| sums[2 + event] = sums[2 + event].wrapping_add(*count));
        }
        sums[0] += enabled;
        true
    }
}
