//! Turning the callbacks off while the only runs that are open are left out, so that those pay nothing for each operator.
//!
//! The switch is one for all threads. PyTorch has one for each thread too, but that would also silence its own profiler.

use crate::library::{Handle, Torch};

pub struct Switch {
    torch: &'static Torch,
    /// Empty while the profiler is not attached.
    handles: Vec<Handle>,
    measured_runs: usize,
    left_out_runs: usize,
    is_on: bool,
    /// How often it has been turned on, by which a run that is left out can tell that it paid for the callbacks.
    times_turned_on: u64,
}

/// An open run's part in the switch.
#[derive(Clone, Copy)]
pub enum Vote {
    On,
    /// With `times_turned_on`, if the callbacks were off when the run began.
    Off(Option<u64>),
}

impl Switch {
    pub fn new(torch: &'static Torch) -> Self {
        Self { torch, handles: Vec::new(), measured_runs: 0, left_out_runs: 0, is_on: true, times_turned_on: 0 }
    }

    /// Takes charge of callbacks, which may be on or off. Returns those that it had.
    pub fn replace_handles(&mut self, handles: Vec<Handle>) -> Vec<Handle> {
        let before = std::mem::replace(&mut self.handles, handles);
        self.turn(self.is_on);
        before
    }

    pub fn begin_run(&mut self, is_measured: bool) -> Vote {
        *(if is_measured { &mut self.measured_runs } else { &mut self.left_out_runs }) += 1;
        self.follow_votes();
        if is_measured { Vote::On } else { Vote::Off((!self.is_on).then_some(self.times_turned_on)) }
    }

    /// Whether the callbacks have been off for all of a run so far.
    pub fn was_off_for(&self, vote: Vote) -> bool {
        matches!(vote, Vote::Off(Some(times)) if times == self.times_turned_on)
    }

    pub fn end_run(&mut self, vote: Vote) {
        match vote {
            Vote::On => self.measured_runs -= 1,
            Vote::Off(_) => self.left_out_runs -= 1,
        }
        self.follow_votes();
    }

    fn follow_votes(&mut self) {
        let is_wanted = self.measured_runs > 0 || self.left_out_runs == 0;
        if is_wanted != self.is_on {
            self.times_turned_on += u64::from(is_wanted);
            self.turn(is_wanted);
        }
    }

    fn turn(&mut self, is_on: bool) {
        self.is_on = is_on;
        for &handle in &self.handles {
            if is_on { (self.torch.enable_callback)(handle) } else { (self.torch.disable_callback)(handle) }
        }
    }
}
