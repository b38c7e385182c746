//! Finding each row's counterpart in the other report.

use crate::combine::group;
use crate::order::FILTERED;
use crate::view::View;
use indexmap::IndexMap;
use opmeter_core::report::{Metric, Report, Row};
use opmeter_core::{Result, derive};
use std::collections::{BTreeSet, HashMap, HashSet};

/// A row's change matters when it is over this part of all rows together.
pub const SHARE_THAT_MATTERS: f64 = 0.005;

/// What a row has in common with its counterpart.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    name: String,
    /// Empty for a group, which is known by its name alone.
    op: String,
    device: String,
    /// `None` for a group, and where the shapes differ between the reports.
    shapes: Option<String>,
}

impl Identity {
    fn of_node(row: &Row) -> Self {
        Self { name: row.name.clone(), op: row.op.clone(), device: row.device.clone(), shapes: None }
    }

    fn of_group(row: &Row) -> Self {
        Self { name: row.name.clone(), op: String::new(), device: String::new(), shapes: None }
    }
}

pub fn viewed(reports: &[Report; 2], view: &View) -> Result<[Report; 2]> {
    Ok([view.apply(&reports[0])?.into_owned(), view.apply(&reports[1])?.into_owned()])
}

/// The rows of two reports, side by side: the old one first.
pub struct Pairs {
    pub rows: IndexMap<Identity, [Option<Row>; 2]>,
    /// How many are matched in spite of their shapes.
    by_name: usize,
}

impl Pairs {
    /// Matches the rows of two reports that this view has been applied to.
    pub fn of(mut reports: [Report; 2], view: &View) -> Result<Self> {
        let reshaped = if view.by.is_some() { HashSet::new() } else { reshaped_nodes(&reports) };
        let mut rows = IndexMap::<_, [Option<Row>; 2]>::new();
        for (side, report) in reports.iter_mut().enumerate() {
            if !reshaped.is_empty() {
                sum_over_shapes(report, &reshaped)?;
            }
            for row in report.rows.drain(..).filter(|row| row.name != FILTERED) {
                let mut identity = if view.by.is_some() { Identity::of_group(&row) } else { Identity::of_node(&row) };
                if view.by.is_none() && !reshaped.contains(&identity) {
                    identity.shapes = Some(row.shapes.clone());
                }
                rows.entry(identity).or_default()[side] = Some(row);
            }
        }
        Ok(Self { rows, by_name: reshaped.len() })
    }

    /// Whether a row has no counterpart.
    pub fn graphs_differ(&self) -> bool {
        self.rows.values().any(|sides| sides.iter().any(Option::is_none))
    }

    pub fn warning(&self) -> Option<String> {
        let rows = if self.by_name == 1 { "row is" } else { "rows are" };
        (self.by_name > 0).then(|| format!("{} {rows} matched by name, since the shapes differ", self.by_name))
    }
}

/// The nodes that both reports have, but not with the same shapes.
fn reshaped_nodes(reports: &[Report; 2]) -> HashSet<Identity> {
    let mut shapes = HashMap::<Identity, [BTreeSet<&str>; 2]>::new();
    for (side, report) in reports.iter().enumerate() {
        for row in &report.rows {
            shapes.entry(Identity::of_node(row)).or_default()[side].insert(&row.shapes);
        }
    }
    shapes.retain(|_, [old, new]| !old.is_empty() && !new.is_empty() && old != new);
    shapes.into_keys().collect()
}

/// Leaves each of these nodes one row.
fn sum_over_shapes(report: &mut Report, nodes: &HashSet<Identity>) -> Result<()> {
    let numbers: HashMap<_, _> = nodes.iter().zip(0usize..).collect();
    let number_of = |row: &Row| numbers.get(&Identity::of_node(row)).map(ToString::to_string);
    let mut grouped = group(&report.rows, &report.metrics, number_of)?;
    for (row, &place) in report.rows.iter().zip(&grouped.places) {
        grouped.rows[place].name.clone_from(&row.name);
    }
    report.rows = grouped.rows;
    derive(report);
    Ok(())
}

/// The size that a row's change is held against: all rows together, in whichever report has more.
pub fn whole(reports: &[Report; 2], metrics: [&Metric; 2]) -> f64 {
    let mut greatest = 0.0f64;
    for (report, metric) in reports.iter().zip(metrics) {
        let figures = report.rows.iter().filter_map(|row| row.values.get(&metric.name)?.figure(metric)).map(f64::abs);
        greatest = greatest.max(if metric.is_additive() { figures.sum() } else { figures.fold(0.0, f64::max) });
    }
    greatest
}
