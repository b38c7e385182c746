//! The open groups of one pass, on all the threads that it counts.

use crate::group::{Groups, Target};
use crate::kernel::Kernel;
use crate::plan::Lane;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// How often the threads are listed again when new ones keep starting while their groups are opened.
const MOST_TRIES: usize = 8;

/// Whose work is counted.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// One thread's. With `is_mapped`, its groups are opened so that user space may read them.
    Caller { thread: i32, is_mapped: bool },
    /// That of all threads. A new one is covered by its parent's group, but only a group of its own can go unread while
    /// it idles, so the watch is opened anew when the census changes.
    All { census: u64 },
    /// That of the threads which are there now. Before Linux 5.13, a group cannot pass to new threads without passing
    /// to forked children too.
    Present,
}

pub struct WatchedThread {
    pub id: i32,
    pub groups: Groups,
}

#[derive(Default)]
struct State {
    /// The runs and calls that are using it. Its hardware groups are on while there is one.
    users: usize,
    is_closed: bool,
}

pub struct Watch {
    pub kernel: Kernel,
    pub lanes: Vec<Lane>,
    pub reach: Reach,
    pub threads: Vec<WatchedThread>,
    /// The threads that it has no group on, for want of descriptors or counters.
    pub missed: Vec<i32>,
    /// Whether threads kept starting while it was opened.
    pub has_raced: bool,
    /// Whether a thread was missed because its breakpoints were taken, which they may not be later.
    pub lacks_breakpoints: bool,
    process: u32,
    state: Mutex<State>,
}

impl Watch {
    pub fn open(kernel: &Kernel, lanes: &[Lane], reach: Reach) -> io::Result<Self> {
        let empty = || Self {
            kernel: kernel.clone(),
            lanes: lanes.to_vec(),
            reach,
            threads: Vec::new(),
            missed: Vec::new(),
            has_raced: false,
            lacks_breakpoints: false,
            process: std::process::id(),
            state: Mutex::default(),
        };
        if let Reach::Caller { thread, is_mapped } = reach {
            let mapped = is_mapped.then(|| Groups::open(kernel, lanes, Target::MappedCaller));
            let groups = match mapped {
                Some(Ok(groups)) => groups,
                _ => Groups::open(kernel, lanes, Target::Thread(thread))?,
            };
            let mut watch = empty();
            watch.threads.push(WatchedThread { id: thread, groups });
            return Ok(watch);
        }
        let mut tries = 0;
        loop {
            let mut watch = empty();
            watch.open_on_each_thread()?;
            // A thread that was born meanwhile may or may not have inherited a group, so start over.
            watch.has_raced = watch.has_unknown_thread();
            tries += 1;
            if !watch.has_raced || tries == MOST_TRIES {
                return Ok(watch);
            }
        }
    }

    fn open_on_each_thread(&mut self) -> io::Result<()> {
        let own = self.kernel.own_thread();
        let unlisted = |why| {
            io::Error::other(format!("this process's threads cannot be listed ({why}); set `threads = \"caller\"`"))
        };
        let mut threads = self.kernel.threads().map_err(unlisted)?;
        threads.sort_by_key(|&thread| (thread != own, thread));
        let descriptors: usize = self.lanes.iter().map(|lane| lane.encodings.len()).sum();
        let room = (self.kernel.descriptor_budget() / descriptors).max(1);
        for id in threads {
            if self.threads.len() >= room {
                self.missed.push(id);
                continue;
            }
            let target = if self.reach == Reach::Present { Target::Thread(id) } else { Target::Family(id) };
            match Groups::open(&self.kernel, &self.lanes, target) {
                Ok(groups) => self.threads.push(WatchedThread { id, groups }),
                // It has exited.
                Err(why) if why.raw_os_error() == Some(libc::ESRCH) => (),
                Err(why) if self.threads.is_empty() => return Err(why),
                Err(why) => {
                    self.lacks_breakpoints |= is_out_of_breakpoints(&why);
                    self.missed.push(id);
                }
            }
        }
        Ok(())
    }

    /// Whether the process has a thread now that it did not have when the watch was opened.
    pub fn has_unknown_thread(&self) -> bool {
        let is_known = |id: &i32| self.threads.iter().any(|thread| thread.id == *id) || self.missed.contains(id);
        !self.kernel.threads().unwrap_or_default().iter().all(is_known)
    }

    pub fn is_partial(&self) -> bool {
        !self.missed.is_empty() || self.has_raced
    }

    pub fn has_breakpoints(&self) -> bool {
        self.lanes.iter().flat_map(|lane| &lane.encodings).any(|encoding| encoding.is_breakpoint())
    }

    fn uses_pmu(&self) -> bool {
        self.lanes.iter().any(Lane::uses_pmu)
    }

    /// A daemon closes all descriptors at once, so one of them speaks for the rest.
    fn was_closed(&self) -> bool {
        self.threads.first().is_some_and(|thread| thread.groups.was_closed(&self.kernel))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether it is as good for this reach as one that is opened now.
    pub fn serves(&self, reach: Reach) -> bool {
        self.reach == reach && !self.lacks_breakpoints && !(reach == Reach::Present && self.has_unknown_thread())
    }

    /// Begins to use it, until [`Watch::leave`]. Returns false, doing nothing, if it must be opened anew.
    pub fn enter(&self) -> bool {
        let mut state = self.state();
        if state.is_closed || self.was_closed() {
            return false;
        }
        if state.users == 0 && !self.threads.iter().all(|thread| thread.groups.switch_on(&self.kernel).is_ok()) {
            self.close(&mut state);
            return false;
        }
        state.users += 1;
        true
    }

    /// The last user frees the PMU for other profilers, and for the program's own counters.
    pub fn leave(&self) {
        let mut state = self.state();
        state.users -= 1;
        // A forked child shares its parent's descriptors, and must not switch them off.
        if state.users == 0 && self.uses_pmu() && self.process == std::process::id() && !self.was_closed() {
            for thread in &self.threads {
                thread.groups.switch_off(&self.kernel, &self.lanes);
            }
        }
    }

    /// Closes it unless it is in use, and says whether it is closed. A breakpoint keeps its slot until it is closed.
    pub fn close_if_idle(&self) -> bool {
        let mut state = self.state();
        if state.users == 0 {
            self.close(&mut state);
        }
        state.is_closed
    }

    fn close(&self, state: &mut State) {
        if !std::mem::replace(&mut state.is_closed, true) {
            for thread in &self.threads {
                thread.groups.close(&self.kernel);
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.close(&mut self.state());
    }
}

pub fn is_out_of_breakpoints(why: &io::Error) -> bool {
    why.raw_os_error() == Some(libc::ENOSPC)
}
