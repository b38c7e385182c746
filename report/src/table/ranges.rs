//! Showing a dimension that grows, such as a sequence's length, as one row with a range.

use crate::combine::fold_rows;
use indexmap::IndexMap;
use opmeter_core::report::{Report, Row};
use opmeter_core::{ShapeRange, derive};
use std::borrow::Cow;

/// A name with more shapes than this that differ only in size gets one row for them all.
const MOST_SIZES: usize = 8;

/// What the rows of one range have in common.
#[derive(PartialEq, Eq, Hash)]
enum Kind<'a> {
    Sized {
        name: &'a str,
        op: &'a str,
        device: &'a str,
        outline: ShapeRange,
    },
    /// A row whose shapes are free text, or that has none.
    Alone {
        place: usize,
    },
}

fn range_of(row: &Row) -> Option<ShapeRange> {
    ShapeRange::parse(if row.shape_range.is_empty() { &row.shapes } else { &row.shape_range })
}

/// The report with each such set of rows as one. Only its metrics, runs, rows and totals are then kept.
pub fn fold_growing_shapes(report: &Report) -> Cow<'_, Report> {
    let mut kinds = IndexMap::<Kind<'_>, Vec<&Row>>::new();
    let mut kind_places = Vec::new();
    for (place, row) in report.rows.iter().enumerate() {
        let entry = kinds.entry(match range_of(row) {
            Some(range) => Kind::Sized { name: &row.name, op: &row.op, device: &row.device, outline: range.outline() },
            None => Kind::Alone { place },
        });
        kind_places.push(entry.index());
        entry.or_default().push(row);
    }
    let folded: Vec<_> = kinds.values().map(|rows| as_one_row(rows, report)).collect();
    if folded.iter().all(Option::is_none) {
        return Cow::Borrowed(report);
    }

    let mut own = Report::default();
    own.configuration = report.configuration.clone();
    own.metrics = report.metrics.clone();
    own.runs = report.runs;
    own.totals = report.totals.clone();
    for (row, kind) in report.rows.iter().zip(kind_places) {
        match &folded[kind] {
            None => own.rows.push(row.clone()),
            Some(one) if std::ptr::eq(row, kinds[kind][0]) => own.rows.push(one.clone()),
            Some(_) => (),
        }
    }
    derive(&mut own);
    Cow::Owned(own)
}

/// `None` if the rows are few, or if their sum does not fit into 64 bits.
fn as_one_row(rows: &[&Row], report: &Report) -> Option<Row> {
    if rows.len() <= MOST_SIZES {
        return None;
    }
    let mut range = range_of(rows[0])?;
    for row in rows {
        range.widen(&range_of(row)?);
    }
    let mut one = fold_rows(rows, &report.metrics).ok()?;
    one.shape_range = range.to_string();
    Some(one)
}
