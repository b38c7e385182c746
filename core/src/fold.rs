//! Turning a batch of the log into statistics.
//!
//! Totals reconcile by construction: whatever a call adds to its own row, it takes from its parent's.

use crate::note::Note;
use crate::plan::{Column, Pass};
use crate::report::{Call, KeptRun};
use crate::schedule::{Origin, ScheduledRun};
use crate::session::Session;
use crate::site::SiteId;
use crate::stats::{Cell, Kept, RowPlace, Stats};
use opmeter_sdk::abi::{OPMETER_SLOT_EXACT, OpmeterSlot};
use opmeter_sdk::host::{ESTIMATED, Gap, PlainDecoder};

/// An event's first slot has one of these as its state. That of a stop has the site's id as its value.
pub const START: u32 = 1;
pub const STOP: u32 = 2;
pub const CANCEL: u32 = 3;

/// What has ended inside an open call, for one column.
#[derive(Clone, Copy, Default)]
struct Inside {
    sum: i64,
    calls: u64,
    /// A nested call has no value, so the self value holds that call too.
    has_gap: bool,
}

impl Inside {
    /// Takes over what is inside a nested call that was cancelled, or has no value.
    fn absorb(&mut self, inner: Self) {
        *self = Self {
            sum: self.sum.wrapping_add(inner.sum),
            calls: self.calls + inner.calls,
            has_gap: self.has_gap | inner.has_gap,
        };
    }
}

/// The two events of a call that has ended.
#[derive(Clone, Copy)]
struct Ended<'a> {
    start: &'a [OpmeterSlot],
    stop: &'a [OpmeterSlot],
}

impl Ended<'_> {
    #[inline(always)]
    fn site(self) -> SiteId {
        SiteId(self.stop[0].value as usize)
    }
}

/// The calls that are open at the end of a batch.
#[derive(Default)]
pub struct Folder {
    /// The start event of each open call.
    starts: Vec<OpmeterSlot>,
    /// For the thread and then each open call, one item for each column of the pass.
    inside: Vec<Inside>,
}

/// The run that a batch belongs to, and where its calls are staged.
pub struct Batch<'a> {
    pub session: &'a Session,
    pub pass: &'a Pass,
    pub run: ScheduledRun,
    pub thread: u64,
    pub stats: &'a mut Stats,
    pub kept: &'a mut Kept,
}

impl Folder {
    pub fn clear(&mut self) {
        self.starts.clear();
        self.inside.clear();
    }

    pub fn fold(&mut self, batch: &mut Batch<'_>, mut log: &[OpmeterSlot]) {
        let (width, columns) = (batch.session.plan.width, &batch.pass.columns[..]);
        if self.inside.is_empty() {
            self.inside.resize(columns.len(), Inside::default());
        }
        while let Some(event) = log.get(..width) {
            let innermost = self.inside.len() - columns.len();
            let leaf_slots = batch.fold_leaves(log, &mut self.inside[innermost..], self.starts.len());
            if leaf_slots > 0 {
                log = &log[leaf_slots..];
                continue;
            }
            log = &log[width..];
            if event[0].state == START {
                self.starts.extend_from_slice(event);
                self.inside.resize(self.inside.len() + columns.len(), Inside::default());
                continue;
            }
            let own_start = self.starts.len() - width;
            let (outer, own) = self.inside.split_at_mut(innermost);
            let parents = outer[innermost - columns.len()..].iter_mut().zip(own);
            if event[0].state == STOP {
                let call = Ended { start: &self.starts[own_start..], stop: event };
                let row = batch.stage(call, own_start);
                for (column, (parent, own)) in columns.iter().zip(parents) {
                    batch.add(row, column, call, *own, parent);
                }
            } else {
                for (parent, own) in parents {
                    parent.absorb(*own);
                }
            }
            self.starts.truncate(own_start);
            self.inside.truncate(innermost);
        }
    }
}

impl Batch<'_> {
    /// Most calls hold no other. This takes those at the head of the log, one column at a time, and returns
    /// how many slots they had. `open_slots` is the length of the start events of the calls around them.
    fn fold_leaves(&mut self, log: &[OpmeterSlot], parents: &mut [Inside], open_slots: usize) -> usize {
        let width = self.session.plan.width;
        let is_leaf = |events: &&[OpmeterSlot]| events[0].state == START && events[width].state == STOP;
        let leaves = &log[..2 * width * log.chunks_exact(2 * width).take_while(is_leaf).count()];
        for (place, (column, parent)) in self.pass.columns.iter().zip(parents).enumerate() {
            let plain = column.decoder.plain(width).filter(|_| column.is_nested && !self.session.keeps_calls);
            let mut rest = leaves;
            while !rest.is_empty() {
                if let Some(plain) = plain {
                    rest = fold_usual_leaves(rest, plain, column.index, self.stats, parent);
                }
                let Some((events, after)) = rest.split_at_checked(2 * width) else { break };
                let call = Ended { start: &events[..width], stop: &events[width..] };
                let row = if place == 0 { self.stage(call, open_slots) } else { self.stats.place_of(call.site()) };
                self.add(row, column, call, Inside::default(), parent);
                rest = after;
            }
        }
        leaves.len()
    }

    /// Counts a call that has ended. `open_slots` is the length of the start events of the calls around it.
    #[inline(always)]
    fn stage(&mut self, call: Ended<'_>, open_slots: usize) -> RowPlace {
        if self.session.keeps_calls {
            self.keep(call, open_slots);
        }
        self.stats.stage(call.site(), 1)
    }

    /// Adds a staged call's value in one column to its row, and to what is inside its parent.
    #[inline(never)]
    fn add(&mut self, row: RowPlace, column: &Column, call: Ended<'_>, own: Inside, parent: &mut Inside) {
        parent.calls += 1;
        if row == RowPlace::RUN && !column.is_nested {
            return;
        }
        let cell = self.stats.cell_mut(row, column.index);
        match column.decoder.read(call.start, call.stop) {
            Ok(reading) => {
                cell.add(reading.value);
                let tally = &mut cell.staged;
                tally.nested = tally.nested.wrapping_add(own.sum);
                tally.children += own.calls;
                tally.marks |= reading.marks | if own.has_gap { ESTIMATED } else { 0 };
                tally.uncovered += f64::from(reading.uncovered);
                if column.is_nested {
                    parent.sum = parent.sum.wrapping_add(reading.value);
                }
            }
            Err(gap) => {
                add_missing(self.session, column, gap, cell);
                parent.absorb(own);
                parent.has_gap |= column.is_nested;
            }
        }
    }

    /// Keeps a single call or run, if there is room.
    #[inline(never)]
    fn keep(&mut self, call: Ended<'_>, open_slots: usize) {
        let (plan, budget) = (&self.session.plan, &self.session.keep_budget);
        let is_run = call.site() == SiteId::RUN;
        let has_room = if is_run { budget.take_for_a_run() } else { budget.take_for_a_call() };
        if !has_room {
            self.kept.dropped_calls += u64::from(!is_run);
            return;
        }
        let mut values = vec![None; plan.metrics.len()];
        for column in self.pass.columns.iter().filter(|column| column.is_nested || !is_run) {
            values[column.metric] = column.decoder.read(call.start, call.stop).ok().map(|reading| reading.value);
        }
        let clock = plan.clock.map(|clock| call.start[clock.decoder.slot]);
        let start = clock.filter(|slot| slot.state == OPMETER_SLOT_EXACT).map(|slot| slot.value as i64);
        let (run, phase, thread) = (self.run.number, self.run.phase.0, self.thread);
        if is_run {
            self.kept.runs.push(KeptRun { run, phase, thread, start, values });
            return;
        }
        // A marked run is open around its calls, and so makes their depth start at 1.
        let depth = (open_slots / plan.width) as u32 + u32::from(self.run.origin != Origin::OwnRun);
        self.kept.calls.push(Call { row: call.site().0, run, phase, thread, depth, start, values });
    }
}

/// The fast path. Takes leaves for as long as each is exact, in a staged row and inside that row's range, and returns
/// the others. It calls no function, so its state stays in registers.
#[inline(never)]
fn fold_usual_leaves<'a>(
    leaves: &'a [OpmeterSlot],
    decoder: PlainDecoder,
    column: usize,
    stats: &mut Stats,
    parent: &mut Inside,
) -> &'a [OpmeterSlot] {
    let (mut rest, mut taken) = (leaves, Inside::default());
    while let Some((events, after)) = rest.split_at_checked(2 * decoder.width())
        && let Some(value) = decoder.read(events)
        && let Some(cell) = stats.known_cell_mut(SiteId(events[decoder.width()].value as usize), column)
        && cell.add_usual(value)
    {
        taken.sum = taken.sum.wrapping_add(value as i64);
        taken.calls += 1;
        rest = after;
    }
    parent.absorb(taken);
    rest
}

#[cold]
fn add_missing(session: &Session, column: &Column, gap: Gap, cell: &mut Cell) {
    cell.staged.missing += 1;
    // A collector may leave a slot unwritten on purpose, for a call that its metric does not apply to.
    if cell.staged.missing == 1 && gap != Gap::Unwritten {
        session.note_about_runs(Note::ValuesMissing { metric: session.plan.name_of(column), gap });
    }
}
