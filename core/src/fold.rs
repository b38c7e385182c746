//! Turning a batch of the log into statistics.
//!
//! Totals reconcile by construction: whatever a call adds to its own row, it takes from its parent's.

use crate::plan::{Column, Pass};
use crate::report::Call;
use crate::schedule::Turn;
use crate::session::Session;
use crate::sites::RUN;
use crate::stats::{Cell, Stats};
use opmeter_sdk::abi::{OPMETER_SLOT_EXACT, OpmeterSlot};
use opmeter_sdk::host::{ESTIMATED, Gap};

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

/// The calls that are open at the end of a batch.
#[derive(Default)]
pub struct Folder {
    /// The start event of each open call.
    starts: Vec<OpmeterSlot>,
    /// For the thread and then each open call, one item for each column of the pass.
    inside: Vec<Inside>,
}

/// What stays the same during a batch.
pub struct Batch<'a> {
    pub session: &'a Session,
    pub pass: &'a Pass,
    pub turn: Turn,
    pub thread: u64,
}

impl Folder {
    pub fn clear(&mut self) {
        self.starts.clear();
        self.inside.clear();
    }

    pub fn fold(&mut self, batch: &Batch<'_>, mut log: &[OpmeterSlot], stats: &mut Stats) {
        let (width, columns) = (batch.session.plan.width, &batch.pass.columns[..]);
        if self.inside.is_empty() {
            self.inside.resize(columns.len(), Inside::default());
        }
        while let Some(event) = log.get(..width) {
            let top = self.inside.len() - columns.len();
            let leaves = fold_leaves(batch, log, stats, &mut self.inside[top..], self.starts.len());
            log = &log[leaves.max(width)..];
            if leaves > 0 {
                continue;
            }
            if event[0].state == START {
                self.starts.extend_from_slice(event);
                self.inside.resize(self.inside.len() + columns.len(), Inside::default());
                continue;
            }
            let from = self.starts.len() - width;
            let (outer, inner) = self.inside.split_at_mut(top);
            let parents = outer[top - columns.len()..].iter_mut().zip(inner);
            if event[0].state == STOP {
                let ends = [&self.starts[from..], event];
                stage(batch, stats, ends, from);
                columns
                    .iter()
                    .zip(parents)
                    .for_each(|(column, (parent, inner))| add(batch, stats, column, ends, *inner, parent));
            } else {
                parents.for_each(|(parent, inner)| parent.absorb(*inner));
            }
            self.starts.truncate(from);
            self.inside.truncate(top);
        }
    }
}

/// The call at the head of the log, if it holds no other.
#[inline(always)]
fn leaf(log: &[OpmeterSlot], width: usize) -> Option<[&[OpmeterSlot]; 2]> {
    let (start, stop) = log.get(..2 * width)?.split_at(width);
    (start[0].state == START && stop[0].state == STOP).then_some([start, stop])
}

/// Most calls hold no other. This takes those at the head of the log, one column at a time, and returns their slots.
fn fold_leaves(
    batch: &Batch<'_>,
    log: &[OpmeterSlot],
    stats: &mut Stats,
    parents: &mut [Inside],
    open: usize,
) -> usize {
    let (width, mut taken) = (batch.session.plan.width, 0);
    for (at, (column, parent)) in batch.pass.columns.iter().zip(parents).enumerate() {
        taken = 0;
        loop {
            if column.is_nested && !batch.session.keeps_calls {
                taken += fold_usual(&log[taken..], width, column, stats, parent);
            }
            let Some(ends) = leaf(&log[taken..], width) else { break };
            if at == 0 {
                stage(batch, stats, ends, open);
            }
            add(batch, stats, column, ends, Inside::default(), parent);
            taken += 2 * width;
        }
    }
    taken
}

/// The same, for as long as nothing is unusual. It calls no function, so that all it needs stays in registers.
#[inline(never)]
fn fold_usual(log: &[OpmeterSlot], width: usize, column: &Column, stats: &mut Stats, parent: &mut Inside) -> usize {
    let (Column { decoder, index, .. }, (cells, columns)) = (*column, stats.cells_mut());
    let (mut rest, mut sum) = (log, 0i64);
    while let Some([start, stop]) = leaf(rest, width)
        && let Some(value) = decoder.read_plain(start, stop)
        && let Some(cell) = cells.get_mut(stop[0].value as usize * columns + index)
        && cell.add_usual(value as u64)
    {
        sum = sum.wrapping_add(value);
        rest = &rest[2 * width..];
    }
    let taken = log.len() - rest.len();
    if taken > 0 {
        parent.absorb(Inside { sum, calls: (taken / (2 * width)) as u64, has_gap: false });
    }
    taken
}

/// Counts a call that has ended. `open` is the number of slots in the start events of the calls around it.
#[inline(always)]
fn stage(batch: &Batch<'_>, stats: &mut Stats, [start, stop]: [&[OpmeterSlot]; 2], open: usize) {
    let site = stop[0].value as usize;
    stats.stage(site);
    if batch.session.keeps_calls && site != RUN {
        keep(batch, stats, start, stop, open);
    }
}

/// Adds a staged call's value in one column to its row, and to its parent's `Inside`.
#[inline(never)]
fn add(
    batch: &Batch<'_>,
    stats: &mut Stats,
    column: &Column,
    [start, stop]: [&[OpmeterSlot]; 2],
    inner: Inside,
    parent: &mut Inside,
) {
    let site = stop[0].value as usize;
    let cell = stats.cell(site, column.index);
    parent.calls += 1;
    match column.decoder.read(start, stop) {
        _ if site == RUN && !column.is_nested => (),
        Err(gap) => miss(batch, column, gap, cell, inner, parent),
        Ok(reading) => {
            cell.add(reading.value);
            let tally = &mut cell.staged;
            tally.nested = tally.nested.wrapping_add(inner.sum);
            tally.children += inner.calls;
            tally.marks |= reading.marks | if inner.has_gap { ESTIMATED } else { 0 };
            tally.uncovered += f64::from(reading.uncovered);
            parent.sum = parent.sum.wrapping_add(if column.is_nested { reading.value } else { 0 });
        }
    }
}

#[cold]
fn miss(batch: &Batch<'_>, column: &Column, gap: Gap, cell: &mut Cell, inner: Inside, parent: &mut Inside) {
    cell.staged.missing += 1;
    parent.absorb(inner);
    parent.has_gap |= column.is_nested;
    if cell.staged.missing == 1 {
        batch.session.note_gap(column, gap);
    }
}

#[inline(never)]
fn keep(batch: &Batch<'_>, stats: &mut Stats, start: &[OpmeterSlot], stop: &[OpmeterSlot], open: usize) {
    let plan = &batch.session.plan;
    if !batch.session.take_room_for_a_call() {
        stats.staged_dropped += 1;
        return;
    }
    let mut values = vec![None; plan.metrics.len()];
    for column in &batch.pass.columns {
        values[column.metric] = column.decoder.read(start, stop).ok().map(|reading| reading.value);
    }
    let began = plan.clock.map(|clock| start[clock.decoder.slot]).filter(|slot| slot.state == OPMETER_SLOT_EXACT);
    stats.staged_kept.push(Call {
        row: stop[0].value as usize,
        run: batch.turn.run,
        thread: batch.thread,
        depth: (open / plan.width) as u32 + u32::from(batch.turn.is_loose),
        start: began.map(|slot| slot.value as i64),
        values,
    });
}
