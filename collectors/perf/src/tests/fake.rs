//! A kernel that opens, refuses and schedules events as that of a model would. Time passes only in `work`.

use super::models::{DEVICES, Model};
use crate::machine::Machine;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

pub const MAIN_THREAD: i32 = 100;
/// No real descriptor has such a number.
const FIRST_DESCRIPTOR: i32 = 1_000_000;

struct OpenEvent {
    attr: perf_event_attr,
    thread: i32,
    /// Its own place, if it leads.
    leader: usize,
    /// The place of its core type, unless it needs no PMU.
    core: Option<usize>,
    is_on: bool,
    is_closed: bool,
    enabled: u64,
    running: u64,
    count: u64,
}

pub struct State {
    pub model: Model,
    events: Vec<OpenEvent>,
    /// The place of the core type that the calling thread is on.
    pub core: usize,
    /// The core types that the process is kept off.
    pub forbidden_cores: Vec<usize>,
    pub threads: Vec<i32>,
    /// How long the calling thread runs for each system call.
    pub syscall_time: u64,
}

#[derive(Clone)]
pub struct Fake {
    state: Arc<Mutex<State>>,
    sysfs: Arc<tempfile::TempDir>,
}

impl PartialEq for Fake {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}

thread_local!(static CURRENT: RefCell<Option<Fake>> = const { RefCell::new(None) });

impl State {
    fn group(&self, leader: usize) -> impl Iterator<Item = &OpenEvent> {
        self.events.iter().filter(move |event| event.leader == leader && !event.is_closed)
    }

    fn counters_of(&self, leader: usize) -> usize {
        self.group(leader).filter(|event| event.core.is_some()).count()
    }

    /// Groups that do not fit together take turns, after any that is pinned.
    fn work(&mut self, thread: i32, time: u64) {
        let is_active = |event: &OpenEvent| event.is_on && !event.is_closed && event.thread == thread;
        let mut leaders = Vec::from_iter((0..self.events.len()).filter(|&at| is_active(&self.events[at])));
        leaders.sort_by_key(|&leader| self.events[leader].attr.pinned() == 0);
        let core = self.model.cores.get(self.core).cloned().unwrap_or_default();
        let mut free = core.counters - core.taken;
        let (mut shares, mut flexible) = (Vec::new(), Vec::new());
        for leader in leaders {
            let (event, needed) = (&self.events[leader], self.counters_of(leader));
            if event.core.is_some_and(|core| core != self.core) || needed > free {
                shares.push((leader, 0));
            } else if event.attr.pinned() == 1 || needed == 0 {
                free -= needed;
                shares.push((leader, time));
            } else {
                flexible.push(leader);
            }
        }
        let all_fit = flexible.iter().map(|&leader| self.counters_of(leader)).sum::<usize>() <= free;
        shares
            .extend(flexible.iter().map(|&leader| (leader, if all_fit { time } else { time / flexible.len() as u64 })));
        for (leader, share) in shares {
            for event in self.events.iter_mut().filter(|event| event.leader == leader) {
                let config = event.attr.config & 0xffff_ffff;
                let rate = core.rates.iter().find(|(known, _)| *known == config && event.core.is_some());
                event.enabled += time;
                event.running += share;
                event.count += share * rate.map_or(1, |(_, rate)| *rate);
            }
        }
    }

    /// The core type that counts an event, or the error for it.
    fn core_for(&self, attr: &perf_event_attr) -> Result<Option<usize>, i32> {
        let model = &self.model;
        let of_kind = |kind: u32| model.cores.iter().position(|core| core.kind == kind).ok_or(libc::ENOENT);
        let core = match (attr.type_, (attr.config >> 32) as u32) {
            (sys::PERF_TYPE_SOFTWARE | sys::PERF_TYPE_BREAKPOINT, _) => return Ok(None),
            _ if model.cores.is_empty() => return Err(libc::ENOENT),
            (sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE, 0) => 0,
            (sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE, kind) if model.takes_extended_type => of_kind(kind)?,
            (kind, _) => of_kind(kind)?,
        };
        let is_it = |lack: &&(u32, u64, i32)| (lack.0, lack.1) == (attr.type_, attr.config & 0xffff_ffff);
        if let Some(&(.., errno)) = model.cores[core].lacks.iter().find(is_it) {
            return Err(errno);
        }
        if model.needs_exclude_guest && attr.exclude_guest() == 0 {
            return Err(libc::EOPNOTSUPP);
        }
        Ok(Some(core))
    }

    fn open(&mut self, attr: perf_event_attr, thread: i32, leader: Option<usize>) -> Result<usize, i32> {
        let model = &self.model;
        if let Some(errno) = model.refusal {
            return Err(errno);
        }
        if attr.inherit_thread() == 1 && !model.has_inherit_thread {
            return Err(libc::EINVAL);
        }
        if model.paranoid > 2 || model.paranoid == 2 && attr.exclude_kernel() == 0 {
            return Err(libc::EACCES);
        }
        let core = self.core_for(&attr)?;
        if let Some(core) = core {
            let lead = leader.map(|leader| &self.events[leader]);
            let is_fraction = attr.type_ == sys::PERF_TYPE_RAW && (0x8000..=0x8700).contains(&attr.config);
            let is_full = leader.is_some_and(|leader| self.counters_of(leader) == model.cores[core].counters);
            if is_fraction && lead.is_none_or(|lead| lead.attr.config != 0x400)
                || lead.is_some_and(|lead| lead.core != Some(core))
                || is_full
            {
                return Err(libc::EINVAL);
            }
        }
        let (place, leader) = (self.events.len(), leader.unwrap_or(self.events.len()));
        let event =
            OpenEvent { attr, thread, leader, core, is_on: false, is_closed: false, enabled: 0, running: 0, count: 0 };
        self.events.push(event);
        Ok(place)
    }
}

fn place_of(descriptor: i32) -> usize {
    (descriptor - FIRST_DESCRIPTOR) as usize
}

/// What tests use.
impl Fake {
    /// Makes it the kernel of the collectors that this thread creates.
    pub fn boot(model: Model) -> Self {
        let sysfs = Arc::new(model.sysfs());
        let state = State {
            model,
            events: Vec::new(),
            core: 0,
            forbidden_cores: Vec::new(),
            threads: vec![MAIN_THREAD],
            syscall_time: 0,
        };
        let fake = Self { state: Arc::new(Mutex::new(state)), sysfs };
        CURRENT.set(Some(fake.clone()));
        fake
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Runs the main thread on the core type at this place in the model.
    pub fn work(&self, core: usize, nanoseconds: u64) {
        self.work_as(MAIN_THREAD, core, nanoseconds);
    }

    pub fn work_as(&self, thread: i32, core: usize, nanoseconds: u64) {
        let mut state = self.state();
        state.core = core;
        state.work(thread, nanoseconds);
    }

    /// The attributes of the events that are open.
    pub fn open_events(&self) -> Vec<perf_event_attr> {
        self.state().events.iter().filter(|event| !event.is_closed).map(|event| event.attr).collect()
    }

    fn syscall(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        let time = state.syscall_time;
        state.work(MAIN_THREAD, time);
        state
    }
}

/// The seam.
impl Fake {
    pub fn new() -> Self {
        CURRENT.with_borrow(|current| current.clone().unwrap())
    }

    pub fn machine(&self) -> Machine {
        Machine::read(&self.sysfs.path().join(DEVICES), self.state().model.maker)
    }

    pub fn paranoid(&self) -> Option<i32> {
        Some(self.state().model.paranoid)
    }

    pub fn open(&self, attr: perf_event_attr, thread: i32, leader: i32) -> io::Result<i32> {
        let thread = if thread == 0 { MAIN_THREAD } else { thread };
        let place = self.state().open(attr, thread, (leader >= 0).then(|| place_of(leader)));
        Ok(FIRST_DESCRIPTOR + place.map_err(io::Error::from_raw_os_error)? as i32)
    }

    pub fn switch(&self, leader: i32, is_on: bool) -> io::Result<()> {
        self.syscall().events[place_of(leader)].is_on = is_on;
        Ok(())
    }

    pub fn id(&self, descriptor: i32) -> Option<u64> {
        (!self.state().events[place_of(descriptor)].is_closed).then_some(descriptor as u64)
    }

    pub fn read(&self, leader: i32, words: &mut [u64]) -> bool {
        let state = self.syscall();
        let lead = &state.events[place_of(leader)];
        let counts = Vec::from_iter(state.group(place_of(leader)).map(|event| event.count));
        words.copy_from_slice(&[&[counts.len() as u64, lead.enabled, lead.running], &counts[..]].concat());
        true
    }

    pub fn close(&self, descriptor: i32) {
        self.state().events[place_of(descriptor)].is_closed = true;
    }

    pub fn spin(&self, instructions: u64) {
        self.state().work(MAIN_THREAD, instructions);
    }

    pub fn on_cpus<T: Send>(&self, cpus: &[usize], work: impl FnOnce() -> T + Send) -> Option<T> {
        let first = format!("{}-", cpus[0]);
        let core = self.state().model.cores.iter().position(|core| core.cpus.starts_with(&first))?;
        if self.state().forbidden_cores.contains(&core) {
            return None;
        }
        let before = std::mem::replace(&mut self.state().core, core);
        let result = work();
        self.state().core = before;
        Some(result)
    }

    pub fn own_thread(&self) -> i32 {
        MAIN_THREAD
    }

    pub fn threads(&self) -> io::Result<Vec<i32>> {
        Ok(self.state().threads.clone())
    }

    pub fn thread_census(&self) -> u64 {
        self.state().threads.len() as u64
    }

    pub fn descriptor_budget(&self) -> usize {
        1000
    }
}
