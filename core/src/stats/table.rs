//! The statistics of one model and phase: a cell for each row and column.

use super::cell::{Cell, Tally, square};
use super::details::DetailSums;
use crate::plan::Column;
use crate::site::{SiteId, SiteMap};
use opmeter_sdk::host::ESTIMATED;

/// A row's place in one `Stats`.
#[derive(Clone, Copy, PartialEq)]
pub struct RowPlace(usize);

impl RowPlace {
    /// The row of whole runs, which every `Stats` has.
    pub const RUN: Self = Self(0);
}

#[derive(Clone)]
pub struct RowCalls {
    pub site: SiteId,
    pub counted: u64,
    /// Above zero once the open run has called it. The fast path leaves this alone and counts in the cells, so
    /// it is the true count only in a pass with no column.
    staged: u64,
    /// Of the counted calls, where the executor describes them.
    pub details: Option<DetailSums>,
    staged_details: Option<DetailSums>,
}

/// It holds only the rows that were called, so a thread pays for the rows that it touches.
#[derive(Clone)]
pub struct Stats {
    places: SiteMap,
    rows: Vec<RowCalls>,
    /// For each row, a cell for each column.
    cells: Vec<Cell>,
    columns: usize,
    /// The rows that the open run has called.
    staged_rows: Vec<RowPlace>,
    pub counted_runs: u64,
    /// Those that the counted runs were given.
    pub tokens: u64,
    /// For each column, the counted runs that measured it.
    pub measured_runs: Vec<u64>,
    /// Whether a counted run had calls on other threads, which are outside its own window.
    pub has_worker_calls: bool,
    /// Whether calls were counted that belong to no run.
    pub has_calls_outside_runs: bool,
    /// The nanoseconds of each run that was made with the hooks off.
    pub unprofiled: Cell,
    /// The tokens that those runs were given.
    pub unprofiled_tokens: u64,
}

impl Stats {
    pub fn new(columns: usize) -> Self {
        let mut stats = Self {
            places: SiteMap::default(),
            rows: Vec::new(),
            cells: Vec::new(),
            columns,
            staged_rows: Vec::new(),
            counted_runs: 0,
            tokens: 0,
            measured_runs: vec![0; columns],
            has_worker_calls: false,
            has_calls_outside_runs: false,
            unprofiled: Cell::default(),
            unprofiled_tokens: 0,
        };
        stats.add_row(SiteId::RUN);
        stats
    }

    #[cold]
    fn add_row(&mut self, site: SiteId) -> RowPlace {
        let place = RowPlace(self.rows.len());
        self.places.insert(site, place.0);
        self.rows.push(RowCalls { site, counted: 0, staged: 0, details: None, staged_details: None });
        self.cells.resize_with(self.rows.len() * self.columns, Cell::default);
        place
    }

    #[inline(always)]
    pub fn place_of(&mut self, site: SiteId) -> RowPlace {
        match self.places.get(site) {
            Some(place) => RowPlace(place),
            None => self.add_row(site),
        }
    }

    /// Each row with its calls, starting with that of whole runs.
    pub fn rows(&self) -> impl Iterator<Item = (RowPlace, &RowCalls)> {
        self.rows.iter().enumerate().map(|(place, calls)| (RowPlace(place), calls))
    }

    /// Each row that has counted calls, without that of whole runs.
    pub fn called_rows(&self) -> impl Iterator<Item = (RowPlace, &RowCalls)> {
        self.rows().filter(|(place, calls)| *place != RowPlace::RUN && calls.counted > 0)
    }

    pub fn cell(&self, row: RowPlace, column: usize) -> &Cell {
        &self.cells[row.0 * self.columns + column]
    }

    #[inline(always)]
    pub fn cell_mut(&mut self, row: RowPlace, column: usize) -> &mut Cell {
        &mut self.cells[row.0 * self.columns + column]
    }

    /// For the fast path: the cell of a site that has a row already, if that can be found with no hashing.
    #[inline(always)]
    pub fn known_cell_mut(&mut self, site: SiteId, column: usize) -> Option<&mut Cell> {
        self.cells.get_mut(self.places.place_or_beyond(site)? * self.columns + column)
    }

    /// Notes calls of a site in the open run.
    #[inline(always)]
    pub fn stage(&mut self, site: SiteId, calls: u64) -> RowPlace {
        let row = self.place_of(site);
        if self.rows[row.0].staged == 0 {
            self.staged_rows.push(row);
        }
        self.rows[row.0].staged += calls;
        row
    }

    /// Notes the details of calls that are staged.
    pub fn stage_details(&mut self, site: SiteId, details: DetailSums) {
        let row = self.place_of(site);
        details.add_to(&mut self.rows[row.0].staged_details);
    }

    /// What the staged calls add up to in a column.
    pub fn staged_self_sum(&self, column: usize) -> i64 {
        self.staged_rows.iter().fold(0, |sum, &row| sum.wrapping_add(self.cell(row, column).staged.self_sum()))
    }

    pub fn has_staged_calls(&self) -> bool {
        self.staged_rows.iter().any(|&row| row != RowPlace::RUN)
    }

    /// Stages the calls that are staged in `other`, which has no counted ones.
    pub fn stage_from(&mut self, other: &Self) {
        for &from in &other.staged_rows {
            let calls = &other.rows[from.0];
            let to = self.stage(calls.site, calls.staged);
            if let Some(details) = calls.staged_details.clone() {
                details.add_to(&mut self.rows[to.0].staged_details);
            }
            for column in 0..self.columns {
                self.cell_mut(to, column).stage_from(other.cell(from, column));
            }
        }
    }

    /// Makes the staged calls count as one run. `columns` are those of its pass, and `is_estimate` is given
    /// each with the run's own value in it.
    pub fn commit_run(&mut self, columns: &[Column], is_estimate: impl Fn(&Column, &Tally) -> bool) {
        self.commit_call_counts(columns);
        for column in columns {
            // A run in which a collector read nothing, as after it was retired, is no run of its metrics.
            let staged = || self.staged_rows.iter().map(|&row| &self.cell(row, column.index).staged);
            if staged().all(|tally| tally.calls == 0) && staged().any(|tally| tally.missing > 0) {
                self.discard_column(column.index);
                continue;
            }
            let marks = if is_estimate(column, &self.cell(RowPlace::RUN, column.index).staged) { ESTIMATED } else { 0 };
            self.commit_column(column.index, marks);
            self.measured_runs[column.index] += 1;
        }
        self.staged_rows.clear();
        self.counted_runs += 1;
    }

    /// Makes the staged calls count, although they belong to no run.
    pub fn commit_outside_runs(&mut self, columns: &[Column], is_estimate: impl Fn(&Column) -> bool) {
        self.commit_call_counts(columns);
        for column in columns {
            self.commit_column(column.index, if is_estimate(column) { ESTIMATED } else { 0 });
        }
        self.staged_rows.clear();
        self.has_calls_outside_runs = true;
    }

    fn commit_call_counts(&mut self, columns: &[Column]) {
        for &row in &self.staged_rows {
            let staged_count = std::mem::take(&mut self.rows[row.0].staged);
            let in_cell = columns.first().map(|column| &self.cell(row, column.index).staged);
            let calls = in_cell.map_or(staged_count, |tally| tally.calls + tally.missing);
            let row = &mut self.rows[row.0];
            row.counted += calls;
            if let Some(details) = row.staged_details.take() {
                details.add_to(&mut row.details);
            }
        }
    }

    fn commit_column(&mut self, column: usize, marks: u8) {
        let mut total = 0i64;
        for &row in &self.staged_rows {
            let cell = &mut self.cells[row.0 * self.columns + column];
            let staged = std::mem::take(&mut cell.staged);
            cell.counted.add(&Tally { marks: staged.marks | marks, ..staged });
            if row != RowPlace::RUN {
                cell.squares = cell.squares.saturating_add(square(staged.self_sum()));
            }
            total = total.wrapping_add(staged.self_sum());
        }
        let run = self.cell_mut(RowPlace::RUN, column);
        run.squares = run.squares.saturating_add(square(total));
    }

    fn discard_column(&mut self, column: usize) {
        for &row in &self.staged_rows {
            self.cells[row.0 * self.columns + column].discard();
        }
    }

    /// Forgets the staged calls.
    pub fn discard(&mut self) {
        for column in 0..self.columns {
            self.discard_column(column);
        }
        for row in self.staged_rows.drain(..) {
            self.rows[row.0].staged = 0;
            self.rows[row.0].staged_details = None;
        }
    }

    /// Forgets the counted runs. An open run keeps its calls.
    pub fn reset(&mut self) {
        for cell in &mut self.cells {
            cell.reset();
        }
        for row in &mut self.rows {
            row.counted = 0;
            row.details = None;
        }
        self.unprofiled.reset();
        self.unprofiled_tokens = 0;
        self.counted_runs = 0;
        self.tokens = 0;
        self.measured_runs.fill(0);
        self.has_worker_calls = false;
        self.has_calls_outside_runs = false;
    }

    /// Marks every counted value as an estimate.
    pub fn mark_estimated(&mut self) {
        for cell in &mut self.cells {
            cell.counted.marks |= ESTIMATED;
        }
    }

    /// Adds the counted runs of another thread or phase to statistics that have no staged calls.
    pub fn merge(&mut self, other: &Self) {
        for (from, calls) in other.rows() {
            if calls.counted == 0 && from != RowPlace::RUN {
                continue;
            }
            let to = self.place_of(calls.site);
            self.rows[to.0].counted += calls.counted;
            if let Some(details) = calls.details.clone() {
                details.add_to(&mut self.rows[to.0].details);
            }
            for column in 0..self.columns {
                self.cell_mut(to, column).merge(other.cell(from, column));
            }
        }
        self.counted_runs += other.counted_runs;
        self.tokens += other.tokens;
        self.unprofiled.merge(&other.unprofiled);
        self.unprofiled_tokens += other.unprofiled_tokens;
        for (runs, other_runs) in self.measured_runs.iter_mut().zip(&other.measured_runs) {
            *runs += other_runs;
        }
        self.has_worker_calls |= other.has_worker_calls;
        self.has_calls_outside_runs |= other.has_calls_outside_runs;
    }
}
