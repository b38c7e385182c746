//! Which pass each run gets, and whether it counts.

/// How often, for each pass, a run whose calls missed some work is made again.
const RETRIES: u64 = 3;

/// One run's place in the schedule.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    pub run: u64,
    pub pass: usize,
    pub is_warmup: bool,
    /// Calls made outside a marked run. They join the latest run, and add none of their own.
    pub is_loose: bool,
    /// `Schedule::overlaps` when it began, or `None` if another run was open then.
    overlaps: Option<u64>,
}

/// How a run ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Complete,
    /// A collector says that the calls missed some work.
    Incomplete,
    Cancelled,
}

/// What to do with a run that has ended.
pub struct Verdict {
    pub counts: bool,
    pub overlapped: bool,
    pub should_calibrate: bool,
}

#[derive(Default)]
pub struct Schedule {
    /// For each pass, the runs that are open or that counted.
    begun: Vec<u64>,
    /// For each pass, the runs that counted.
    pub done: Vec<u64>,
    calibrations: Vec<u8>,
    warmups_left: u64,
    pub warmups_done: u64,
    /// The runs for each pass, while the host drives the loop.
    goal: Option<u64>,
    retries_left: u64,
    latest: Turn,
    /// The runs that are open, oldest first, each with whether loose calls have counted as part of it.
    open_runs: Vec<(Turn, bool)>,
    /// Loose calls have counted whose run did not.
    pub has_orphans: bool,
    begun_ever: u64,
    open: u64,
    overlaps: u64,
}

impl Schedule {
    pub fn new(passes: usize, warmup: u64) -> Self {
        Self {
            begun: vec![0; passes],
            done: vec![0; passes],
            calibrations: vec![0; passes],
            warmups_left: warmup,
            ..Self::default()
        }
    }

    /// Asks for `runs` more in each pass, after `warmup` in all.
    pub fn drive(&mut self, warmup: u64, runs: u64) {
        self.warmups_left = warmup.saturating_sub(self.warmups_done);
        self.goal = Some(self.done.iter().min().unwrap_or(&0).saturating_add(runs));
        self.retries_left = RETRIES * self.done.len() as u64;
    }

    pub fn runs_left(&self) -> u64 {
        let missing = self.done.iter().map(|&done| self.goal.unwrap_or(0).saturating_sub(done));
        missing.fold(self.warmups_left, u64::saturating_add)
    }

    pub fn reset(&mut self) {
        for (begun, done) in self.begun.iter_mut().zip(&mut self.done) {
            *begun -= std::mem::take(done);
        }
        (self.goal, self.has_orphans) = (None, false);
    }

    pub fn begin(&mut self, is_loose: bool) -> Turn {
        if !is_loose {
            let is_warmup = self.warmups_left > 0;
            let fewest = (0..self.begun.len()).min_by_key(|&pass| self.begun[pass]).unwrap_or(0);
            let pass = if is_warmup { self.warmups_done as usize % self.begun.len() } else { fewest };
            self.warmups_left -= u64::from(is_warmup);
            self.begun[pass] += u64::from(!is_warmup);
            self.begun_ever += 1;
            self.latest = Turn { run: self.begun_ever, pass, is_warmup, ..Turn::default() };
            self.open_runs.push((self.latest, false));
        }
        let is_alone = self.open == 0;
        self.open += 1;
        self.overlaps += u64::from(!is_alone);
        let is_warmup = self.latest.is_warmup && !(is_loose && is_alone);
        Turn { is_loose, is_warmup, overlaps: is_alone.then_some(self.overlaps), ..self.latest }
    }

    /// Takes back the beginning of a run, whose calls join the run before it.
    pub fn loosen(&mut self, turn: Turn) -> Turn {
        if turn.is_warmup {
            self.warmups_left += 1
        } else {
            self.begun[turn.pass] -= 1
        }
        self.open_runs.retain(|(open, _)| open.run != turn.run);
        // The oldest, since later ones may be other workers' that are yet to be taken back.
        self.latest = self.open_runs.first().map_or(self.latest, |(open, _)| *open);
        Turn { is_loose: true, is_warmup: turn.is_warmup || self.latest.is_warmup, run: self.latest.run, ..turn }
    }

    pub fn end(&mut self, turn: Turn, outcome: Outcome) -> Verdict {
        self.open -= 1;
        let at = self.open_runs.iter().position(|(open, _)| open.run == turn.run);
        let mut was_joined = false;
        match at {
            Some(at) if turn.is_loose => self.open_runs[at].1 |= !turn.is_warmup,
            Some(at) => was_joined = self.open_runs.remove(at).1,
            None => (),
        }
        self.has_orphans |= was_joined && outcome == Outcome::Cancelled;
        // Loose calls count at once, so a run that they joined cannot be made again.
        let can_retry =
            !was_joined && self.retries_left > 0 && self.runs_left() > 0 && !turn.is_loose && !turn.is_warmup;
        let is_retried = outcome == Outcome::Incomplete && can_retry;
        self.retries_left -= u64::from(is_retried);
        let counts = outcome != Outcome::Cancelled && !is_retried && !turn.is_warmup;
        match (turn.is_loose, turn.is_warmup) {
            (true, _) => (),
            (_, true) if outcome == Outcome::Cancelled => self.warmups_left += 1,
            (_, true) => self.warmups_done += 1,
            _ if counts => self.done[turn.pass] += 1,
            _ => self.begun[turn.pass] -= 1,
        }
        // Twice, because collectors settle in a first run: `perf` stops reading idle threads.
        let should_calibrate = counts && self.calibrations[turn.pass] < 2;
        self.calibrations[turn.pass] += u8::from(should_calibrate);
        Verdict { counts, overlapped: turn.overlaps != Some(self.overlaps), should_calibrate }
    }
}
