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
        while let Some((event, rest)) = log.split_at_checked(width) {
            log = rest;
            let top = self.inside.len() - columns.len();
            if event[0].state != START {
                let from = self.starts.len() - width;
                let (outer, inner) = self.inside.split_at_mut(top);
                let parent = &mut outer[top - columns.len()..];
                if event[0].state == STOP {
                    close(batch, stats, [&self.starts[from..], event], Some(inner), parent, from);
                } else {
                    parent.iter_mut().zip(inner).for_each(|(parent, inner)| parent.absorb(*inner));
                }
                self.starts.truncate(from);
                self.inside.truncate(top);
            } else if let Some((next, rest)) = log.split_at_checked(width).filter(|(next, _)| next[0].state == STOP) {
                // Most calls hold no other, and need not go on the stack.
                log = rest;
                close(batch, stats, [event, next], None, &mut self.inside[top..], self.starts.len());
            } else {
                self.starts.extend_from_slice(event);
                self.inside.resize(self.inside.len() + columns.len(), Inside::default());
            }
        }
    }
}

/// Stages a call that has ended. `open` is the number of slots in the start events of the calls around it.
#[inline(always)]
fn close(
    batch: &Batch<'_>,
    stats: &mut Stats,
    [start, stop]: [&[OpmeterSlot]; 2],
    inner: Option<&[Inside]>,
    parent: &mut [Inside],
    open: usize,
) {
    let site = stop[0].value as usize;
    let cells = stats.stage(site);
    for (at, (column, parent)) in batch.pass.columns.iter().zip(parent).enumerate() {
        let inner = inner.map_or(Inside::default(), |inner| inner[at]);
        let cell = &mut cells[column.index];
        parent.calls += 1;
        if site == RUN && !column.is_nested {
            continue;
        }
        let reading = match column.decoder.read(start, stop) {
            Ok(reading) => reading,
            Err(gap) => {
                miss(batch, column, gap, cell, inner, parent);
                continue;
            }
        };
        let value = reading.value;
        let tally = &mut cell.staged;
        tally.calls += 1;
        tally.sum = tally.sum.wrapping_add(value);
        tally.own = tally.own.wrapping_add(value.wrapping_sub(inner.sum));
        tally.min = tally.min.min(value);
        tally.max = tally.max.max(value);
        tally.children += inner.calls;
        if reading.marks != 0 || inner.has_gap {
            tally.marks |= reading.marks | if inner.has_gap { ESTIMATED } else { 0 };
            tally.uncovered += f64::from(reading.uncovered);
        }
        cell.sketch.add(value);
        if column.is_nested {
            parent.sum = parent.sum.wrapping_add(value);
        }
    }
    if batch.session.keeps_calls && site != RUN {
        keep(batch, stats, start, stop, open);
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
