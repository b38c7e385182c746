//! The warm-up, sampling and passes of one model and phase, and the account of its runs.

use super::run::{Outcome, Treatment, Turn, Verdict};
use crate::report::Runs;
use fastrand::Rng;

/// How often, for each pass, a driven loop makes a run again whose calls missed some work.
const RETRIES: u64 = 3;
/// Every rotation shuffles its passes alike, so that models that run equally often get each pass equally often.
const PASS_ORDER_SEED: u64 = 2;

/// What every rotation of a profiler follows.
#[derive(Clone, Copy)]
pub struct Rules {
    pub passes: usize,
    pub warmup: u64,
    /// One run in this many is measured.
    pub sample: u64,
    /// Once each pass has had this many runs, the rest are left out.
    pub most_runs: u64,
}

/// What a loop that opmeter drives is to make.
#[derive(Clone, Copy)]
pub struct Goal {
    /// Warm-up runs in all, with those that were made before.
    pub warmup: u64,
    /// Further counted runs in each pass.
    pub runs: u64,
    pub unprofiled: Unprofiled,
}

/// Which runs a driven loop makes with the hooks off, beside those that it measures.
#[derive(Clone, Copy, PartialEq)]
pub enum Unprofiled {
    None,
    /// As many as one pass gets, after all the measured ones. They do not take turns, because a profiled run
    /// leaves the caches cold for the next few.
    AtTheEnd,
    /// Those that sampling leaves out.
    BySampling,
}

impl Goal {
    /// The runs that it takes, for a model and phase that has had none.
    pub fn all_runs(self, rules: Rules) -> u64 {
        let mut rotation = Rotation::new(rules, Rng::with_seed(0));
        rotation.drive(self);
        rotation.runs_left()
    }
}

#[derive(Clone, Copy, Default)]
struct PassRuns {
    open: u64,
    counted: u64,
}

pub struct Rotation {
    passes: Vec<PassRuns>,
    pass_order: Rng,
    sampler: Sampler,
    most_runs: u64,
    warmups_left: u64,
    /// Unlike `runs.warmup`, this outlasts a reset.
    pub warmups_done: u64,
    /// The counted runs that each pass should have, for a driven loop.
    runs_wanted: u64,
    retries_left: u64,
    /// Under `Unprofiled::AtTheEnd`, those that are yet to be made.
    unprofiled_left: u64,
    driven_unprofiled: Unprofiled,
    /// What became of the runs that have ended since the last reset.
    pub runs: Runs,
}

impl Rotation {
    pub fn new(rules: Rules, sample_random: Rng) -> Self {
        Self {
            passes: vec![PassRuns::default(); rules.passes],
            pass_order: Rng::with_seed(PASS_ORDER_SEED),
            sampler: Sampler { block_length: rules.sample, position: 0, chosen: 0, random: sample_random },
            most_runs: rules.most_runs,
            warmups_left: rules.warmup,
            warmups_done: 0,
            runs_wanted: 0,
            retries_left: 0,
            unprofiled_left: 0,
            driven_unprofiled: Unprofiled::None,
            runs: Runs::default(),
        }
    }

    /// Takes some of the warm-up as made already.
    pub fn skip_warmups(&mut self, count: u64) {
        self.warmups_left = self.warmups_left.saturating_sub(count);
        self.warmups_done = count;
    }

    pub fn drive(&mut self, goal: Goal) {
        self.warmups_left = goal.warmup.saturating_sub(self.warmups_done);
        self.runs_wanted = self.passes.iter().map(|pass| pass.counted).min().unwrap_or(0).saturating_add(goal.runs);
        self.retries_left = RETRIES * self.passes.len() as u64;
        self.unprofiled_left = if goal.unprofiled == Unprofiled::AtTheEnd { goal.runs } else { 0 };
        self.driven_unprofiled = goal.unprofiled;
    }

    /// The runs that a driven loop has yet to make.
    pub fn runs_left(&self) -> u64 {
        let mut left = self.unprofiled_left;
        for pass in &self.passes {
            left = left.saturating_add(self.runs_wanted.saturating_sub(pass.counted));
        }
        if self.driven_unprofiled == Unprofiled::BySampling {
            left = self.sampler.runs_to_choose(left);
        }
        left.saturating_add(self.warmups_left)
    }

    fn is_driven(&self) -> bool {
        self.passes.iter().any(|pass| pass.counted < self.runs_wanted)
    }

    /// Whether some passes have had a counted run and others have not.
    pub fn lacks_a_pass(&self) -> bool {
        self.runs.counted > 0 && self.passes.iter().any(|pass| pass.counted == 0)
    }

    /// Decides on the next run.
    pub fn begin(&mut self) -> Turn {
        if self.warmups_left > 0 {
            self.warmups_left -= 1;
            return Turn { treatment: Treatment::WarmUp, pass: self.warmups_done as usize % self.passes.len() };
        }
        if self.leaves_next_out() {
            return Turn::without_collectors(Treatment::Unsampled);
        }
        let pass = self.next_pass();
        self.passes[pass].open += 1;
        Turn { treatment: Treatment::Measure, pass }
    }

    fn leaves_next_out(&mut self) -> bool {
        if self.passes.iter().all(|pass| pass.open + pass.counted >= self.most_runs) {
            return true;
        }
        if self.unprofiled_left > 0 && !self.is_driven() {
            self.unprofiled_left -= 1;
            return true;
        }
        let samples = !self.is_driven() || self.driven_unprofiled == Unprofiled::BySampling;
        samples && !self.sampler.chooses_next()
    }

    /// One of the passes that have had the fewest runs. The first round is in order and each later one is shuffled,
    /// so that a program that repeats itself does not keep meeting the same pass at the same point.
    fn next_pass(&mut self) -> usize {
        let begun = |pass: &PassRuns| pass.open + pass.counted;
        let fewest = self.passes.iter().map(begun).min().unwrap_or(0);
        let mut due = (0..self.passes.len()).filter(|&pass| begun(&self.passes[pass]) == fewest);
        let choice = if fewest == 0 { 0 } else { self.pass_order.usize(..due.clone().count()) };
        due.nth(choice).unwrap_or(0)
    }

    /// Accounts for a run under exactly one reason.
    pub fn end(&mut self, run: Turn, outcome: Outcome) -> Verdict {
        if run.treatment == Treatment::Measure {
            self.passes[run.pass].open -= 1;
        }
        match (run.treatment, outcome) {
            (Treatment::Unseen, _) => self.runs.unseen += 1,
            (Treatment::WarmUp, Outcome::Failed) => {
                self.runs.failed += 1;
                self.warmups_left += 1;
            }
            (_, Outcome::Failed) => self.runs.failed += 1,
            (Treatment::WarmUp, _) => {
                self.runs.warmup += 1;
                self.warmups_done += 1;
            }
            (_, Outcome::Prepared) => self.runs.warmup += 1,
            (Treatment::Unsampled, _) => self.runs.unsampled += 1,
            (Treatment::Unhooked, _) | (Treatment::Measure, Outcome::Unseen) => self.runs.unseen += 1,
            (Treatment::Measure, Outcome::Incomplete) if self.is_driven() && self.retries_left > 0 => {
                self.retries_left -= 1;
                self.runs.warmup += 1;
            }
            (Treatment::Measure, Outcome::Completed | Outcome::Incomplete) => {
                self.runs.counted += 1;
                self.passes[run.pass].counted += 1;
                return Verdict::Count;
            }
        }
        Verdict::Discard
    }

    /// Forgets the runs that have ended. The warm-up is not made again.
    pub fn reset(&mut self) {
        for pass in &mut self.passes {
            pass.counted = 0;
        }
        self.runs_wanted = 0;
        self.unprofiled_left = 0;
        self.runs = Runs::default();
    }
}

/// Chooses one run, at random, from each block of so many. The share is then right even for a short program.
struct Sampler {
    block_length: u64,
    /// Of the next run in its block.
    position: u64,
    chosen: u64,
    random: Rng,
}

impl Sampler {
    fn chooses_next(&mut self) -> bool {
        if self.position == 0 {
            self.chosen = self.random.u64(..self.block_length);
        }
        let is_chosen = self.position == self.chosen;
        self.position = (self.position + 1) % self.block_length;
        is_chosen
    }

    /// How many runs it takes to have `count` more chosen, and to end on a whole block.
    fn runs_to_choose(&self, count: u64) -> u64 {
        let rest_of_block = (self.block_length - self.position) % self.block_length;
        let is_choice_ahead = self.position > 0 && self.chosen >= self.position;
        let further_blocks = count.saturating_sub(is_choice_ahead.into());
        further_blocks.saturating_mul(self.block_length).saturating_add(rest_of_block)
    }
}
