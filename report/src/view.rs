//! Choosing a phase, grouping, filtering, sorting, and subtracting overhead.

use crate::combine::{Part, group, join};
use crate::filter::Filter;
use crate::findings;
use crate::layers::RollUp;
use crate::order::{FILTERED, Order, Statistic};
use crate::overhead;
use crate::phases::{keep_only, model_name, phase_name, phases_or_whole, tokens_per_run};
use opmeter_core::report::{ModelPhase, Report, Row};
use opmeter_core::{Error, Result, derive, fail, mark_estimates};
use std::borrow::Cow;
use std::collections::HashMap;

/// What makes rows one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupBy {
    /// The same operator type.
    Op,
    /// The same name, whatever the shapes and device.
    Name,
    /// The same phase, whatever the model.
    Phase,
    /// The same model, whatever the phase.
    Model,
    /// The same path in the model's structure, as far as [`View::depth`] says.
    Layer,
}

impl GroupBy {
    /// The word that parses as it.
    #[doc(hidden)]
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl std::str::FromStr for GroupBy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "op" => Ok(Self::Op),
            "name" => Ok(Self::Name),
            "layer" => Ok(Self::Layer),
            "phase" => Ok(Self::Phase),
            "model" => Ok(Self::Model),
            _ => fail!(Config, "rows can be grouped by `op`, `name`, `layer`, `phase` or `model`, not by `{name}`"),
        }
    }
}

/// How to show a report.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct View {
    pub(crate) by: Option<GroupBy>,
    phase: Option<String>,
    roll_up: RollUp,
    filter: Vec<Filter>,
    exclude: Vec<Filter>,
    pub(crate) sort: Option<String>,
    subtract_overhead: bool,
    pub(crate) per_token: bool,
    pub(crate) all_rows: bool,
    pub(crate) width: Option<usize>,
    pub(crate) hide_notes: bool,
}

impl View {
    /// The rows as they were measured.
    pub fn new() -> Self {
        Self::default()
    }

    /// Groups rows.
    pub fn by(mut self, by: GroupBy) -> Self {
        self.by = Some(by);
        self
    }

    /// Groups rows by this many names of their layer's path. With no other grouping, it implies [`GroupBy::Layer`].
    pub fn depth(mut self, depth: usize) -> Self {
        self.roll_up.depth = Some(depth);
        self.by.get_or_insert(GroupBy::Layer);
        self
    }

    /// Makes layers that differ only in their number one, as `layer.*`. With no other grouping, it implies [`GroupBy::Layer`].
    pub fn fold(mut self, fold: bool) -> Self {
        self.roll_up.folds_repeats = fold;
        self.by = self.by.or(fold.then_some(GroupBy::Layer));
        self
    }

    /// Keeps only the runs of the phase with this name. The name of a model, or `MODEL/PHASE`, works too.
    pub fn phase(mut self, name: &str) -> Self {
        self.phase = Some(name.into());
        self
    }

    /// Keeps the rows whose name or operator holds this text, or that of another filter, in any letter case.
    /// The text may be a shell's pattern, such as `layer.[0-2]/*/query`, which is tried on layers too.
    pub fn filter(mut self, text: &str) -> Self {
        self.filter.push(Filter::new(text));
        self
    }

    /// Leaves out the rows that [`View::filter`] would keep for this text.
    pub fn exclude(mut self, text: &str) -> Self {
        self.exclude.push(Filter::new(text));
        self
    }

    /// Sorts by this metric, or by the `median` or `p99` of a call, greatest first.
    pub fn sort(mut self, metric: &str) -> Self {
        self.sort = Some(metric.trim().into());
        self
    }

    /// Takes the calibrated cost of the hooks out of each value.
    pub fn subtract_overhead(mut self, subtract: bool) -> Self {
        self.subtract_overhead = subtract;
        self
    }

    /// Makes a table show the values of one token, and not of one run, for the phases whose tokens are known.
    pub fn per_token(mut self, per_token: bool) -> Self {
        self.per_token = per_token;
        self
    }

    /// Shows every row of a table, where a long tail is otherwise folded.
    pub fn all_rows(mut self, all: bool) -> Self {
        self.all_rows = all;
        self
    }

    /// Fits a table into this many columns.
    pub fn width(mut self, columns: usize) -> Self {
        self.width = Some(columns);
        self
    }

    /// For a front end that prints the notes itself.
    #[doc(hidden)]
    pub fn hide_notes(mut self) -> Self {
        self.hide_notes = true;
        self
    }

    /// A view that chooses the same runs, and leaves their rows alone.
    pub(crate) fn of_same_runs(&self) -> Self {
        Self { phase: self.phase.clone(), ..Self::default() }
    }

    /// Its filters as their flags would give them. Empty if it has none.
    pub(crate) fn filters_in_words(&self) -> String {
        let kept = self.filter.iter().map(|filter| format!("--filter {}", filter.text));
        Vec::from_iter(kept.chain(self.exclude.iter().map(|it| format!("--exclude {}", it.text)))).join(" ")
    }

    /// Whether it leaves the rows as they are.
    #[doc(hidden)]
    pub fn is_plain(&self) -> bool {
        self.by.is_none()
            && self.phase.is_none()
            && self.filter.is_empty()
            && self.exclude.is_empty()
            && self.sort.is_none()
            && !self.subtract_overhead
            && !self.per_token
    }

    /// The report with its runs chosen, and its rows corrected, grouped, filtered and sorted.
    pub fn apply<'a>(&self, report: &'a Report) -> Result<Cow<'a, Report>> {
        if self.is_plain() {
            return Ok(Cow::Borrowed(report));
        }
        self.check()?;
        let mut report = report.clone();
        if let Some(name) = &self.phase {
            keep_only(&mut report, name)?;
            mark_estimates(&mut report);
            findings::refresh(&mut report);
        }
        if self.by.is_some() || !self.filter.is_empty() || !self.exclude.is_empty() || self.subtract_overhead {
            report.findings = Some(findings::stored_or_computed(&report).into_owned());
            report.has_changed_rows = true;
        }
        let notes = self.notes(&report);
        report.notes.extend(notes);
        if self.subtract_overhead {
            overhead::subtract(&mut report);
        }
        if self.is_by_runs() {
            self.group_runs(&mut report)?;
            mark_estimates(&mut report);
        } else {
            self.group_rows(&mut report)?;
        }
        derive(&mut report);
        if let Some(name) = &self.sort {
            Order::named(&report, name)?.sort(&mut report);
        }
        Ok(Cow::Owned(report))
    }

    /// Finds the mistakes that need no report to show.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        if self.roll_up.depth == Some(0) {
            fail!(Config, "`depth` must be at least 1");
        }
        if (self.roll_up.depth.is_some() || self.roll_up.folds_repeats) && self.by != Some(GroupBy::Layer) {
            fail!(Config, "`depth` and `fold` are for grouping by `layer`");
        }
        Ok(())
    }

    /// What the user should know about a view that does not do to this report what they will have meant.
    #[doc(hidden)]
    pub fn notes(&self, report: &Report) -> Vec<String> {
        let mut notes = Vec::new();
        if self.by == Some(GroupBy::Layer) && report.rows.iter().all(|row| row.layer.is_empty()) {
            notes.push("no row has a layer: those come from PyTorch's modules, from llama.cpp's weights, or from the names or the metadata of an ONNX file's nodes".into());
        }
        if self.per_token && tokens_per_run(report).is_none() {
            notes.push("only llama.cpp counts tokens, so the values of other runs stay those of one run".into());
        }
        let order = self.sort.as_ref().and_then(|name| Order::named(report, name).ok());
        if self.by.is_some() && order.is_some_and(|order| order.statistic != Statistic::OfOneRun) {
            notes.push("a group of rows has no median or p99, so it is ranked by its mean call".into());
        }
        for filter in self.filter.iter().chain(&self.exclude) {
            if !report.rows.iter().any(|row| filter.matches(row, self.by == Some(GroupBy::Layer))) {
                let syntax = "a filter is a part of a name or operator, or a pattern such as `*layer.[0-3]*`, which fits layers too";
                notes.push(format!("no row matches `{}`; {syntax}", filter.text));
            }
        }
        notes.retain(|note| !report.rows.is_empty() && !report.notes.contains(note));
        notes
    }

    /// Whether it groups calls by the runs that they were made in, and not by what they are.
    pub(crate) fn is_by_runs(&self) -> bool {
        matches!(self.by, Some(GroupBy::Phase | GroupBy::Model))
    }

    /// The name of the group that a row of this phase goes into; `None` if it stays as it is.
    fn group_of(&self, row: &Row, phase: &ModelPhase) -> Option<String> {
        let holds = |filter: &Filter| filter.matches(row, self.by == Some(GroupBy::Layer));
        let is_wanted = self.filter.is_empty() || self.filter.iter().any(holds);
        if !is_wanted || self.exclude.iter().any(holds) {
            return Some(FILTERED.into());
        }
        let name = match self.by? {
            GroupBy::Op if !row.op.is_empty() => &row.op,
            GroupBy::Op | GroupBy::Name => &row.name,
            GroupBy::Layer => return Some(self.roll_up.name_of(row)),
            GroupBy::Phase => phase_name(phase),
            GroupBy::Model => model_name(phase),
        };
        Some(name.into())
    }

    /// Groups the report's own rows, and those of each phase in the same way.
    fn group_rows(&self, report: &mut Report) -> Result<()> {
        let any_phase = ModelPhase::default();
        let grouped = group(&report.rows, &report.metrics, |row| self.group_of(row, &any_phase))?;
        report.rows = grouped.rows;
        for call in &mut report.calls {
            call.row = grouped.places[call.row];
        }
        for phase in &mut report.phases {
            phase.rows = group(&phase.rows, &report.metrics, |row| self.group_of(row, phase))?.rows;
        }
        Ok(())
    }

    /// Makes one row for each phase or model. Its values are its share of the average run, so that rows still add up.
    fn group_runs(&self, report: &mut Report) -> Result<()> {
        let mut phases = phases_or_whole(report).into_owned();
        for phase in &mut phases {
            phase.rows = group(&phase.rows, &report.metrics, |row| self.group_of(row, phase))?.rows;
            for row in &mut phase.rows {
                // Only the name may tell groups apart, whatever the rows in one of them happen to agree on.
                for text in [&mut row.op, &mut row.device, &mut row.shapes, &mut row.shape_range] {
                    text.clear();
                }
            }
        }
        let joined = join(&phases.iter().map(Part::from).collect::<Vec<_>>(), &report.metrics)?;
        let rows: Vec<_> = joined.rows.into_values().collect();
        let places: HashMap<_, _> = rows.iter().enumerate().map(|(place, row)| (row.name.as_str(), place)).collect();
        report.calls.retain_mut(|call| {
            let name = phases.get(call.phase).and_then(|phase| self.group_of(&report.rows[call.row], phase));
            let Some(&place) = name.and_then(|name| places.get(name.as_str())) else { return false };
            call.row = place;
            true
        });
        report.rows = rows;
        for (name, value) in report.rows.iter_mut().flat_map(|row| &mut row.values).filter(|(_, value)| value.runs > 0)
        {
            // Calls outside any run make a phase of their own, which must not add a run to the others'.
            value.runs = report.totals.get(name).map_or(value.runs, |total| total.runs.max(1));
        }
        if !report.phases.is_empty() {
            report.phases = phases;
        }
        Ok(())
    }
}
