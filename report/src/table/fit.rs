//! Fitting the table of rows into a terminal.

use crate::text::shorten;
use opmeter_core::work::{BYTES, FLOPS, LIVE_BYTES, OUTPUT_BYTES};
use std::collections::HashSet;
use unicode_width::UnicodeWidthStr;

/// A column of the table. The name of each variant is its title.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Column {
    Name,
    Op,
    Percent,
    Device,
    Count,
    Mean,
    Median,
    P99,
    Min,
    Max,
    Shapes,
    Outputs,
    Weights,
    /// By its place among the report's metrics.
    Metric(usize),
}

impl Column {
    pub fn is_text(self) -> bool {
        matches!(self, Self::Name | Self::Op | Self::Device | Self::Shapes | Self::Outputs | Self::Weights)
    }
}

/// The space after each column.
const GAP: usize = 2;
/// The least width that a column of text is cut to.
pub const NARROWEST: usize = 14;

/// One step that makes a table narrower.
pub enum Cut {
    /// A column, and the width to cut it to. Zero drops it.
    To(Column, usize),
    /// Drops the metric of work with this name, where the report has it by default.
    Work(&'static str),
}

/// The least harmful come first.
pub const CUTS: [Cut; 27] = [
    Cut::To(Column::Weights, 30),
    Cut::To(Column::Outputs, 30),
    Cut::To(Column::Shapes, 30),
    Cut::To(Column::Name, 36),
    Cut::Work(OUTPUT_BYTES),
    Cut::To(Column::Weights, 0),
    Cut::To(Column::Outputs, 0),
    Cut::Work(LIVE_BYTES),
    Cut::Work(BYTES),
    Cut::Work(FLOPS),
    Cut::Work("intensity"),
    Cut::To(Column::Op, NARROWEST),
    Cut::To(Column::Shapes, 18),
    Cut::To(Column::Name, 28),
    Cut::To(Column::Device, 0),
    Cut::To(Column::Min, 0),
    Cut::To(Column::Max, 0),
    Cut::To(Column::Mean, 0),
    Cut::To(Column::P99, 0),
    Cut::To(Column::Median, 0),
    Cut::To(Column::Name, 22),
    Cut::To(Column::Shapes, 0),
    Cut::Work("bandwidth"),
    Cut::Work("gflops"),
    Cut::To(Column::Op, 0),
    Cut::To(Column::Name, NARROWEST),
    Cut::Work("roof"),
];

/// Cuts text and drops the least useful columns until the table fits. The first line is the header.
/// Returns the places of the columns that are left.
pub fn fit(
    lines: &mut [Vec<String>],
    columns: &[Column],
    cuts: &[(Column, usize)],
    terminal: Option<usize>,
    has_op_in_names: bool,
) -> Vec<usize> {
    let place_of = |wanted: Column| columns.iter().position(|&column| column == wanted).unwrap_or(0);
    let natural_width = |place: usize| {
        let is_blank = lines[1..].iter().all(|line| line[place].is_empty());
        if is_blank { 0 } else { lines.iter().map(|line| line[place].width()).max().unwrap_or(0) }
    };
    let natural: Vec<_> = (0..columns.len()).map(natural_width).collect();
    let devices: HashSet<_> =
        lines[1..].iter().map(|line| &line[place_of(Column::Device)]).filter(|device| !device.is_empty()).collect();
    let has_several_devices = devices.len() > 1;
    let is_too_wide = |widths: &[usize]| {
        let needed: usize = widths.iter().filter(|&&width| width > 0).map(|width| width + GAP).sum();
        terminal.is_some_and(|terminal| needed > terminal.saturating_add(GAP))
    };

    let mut widths = natural.clone();
    for &(column, width) in cuts {
        if is_too_wide(&widths) && !(column == Column::Device && has_several_devices) {
            widths[place_of(column)] = widths[place_of(column)].min(width);
        }
    }
    // The last cut may have freed more than was needed, and the text gets that back.
    for column in [Column::Name, Column::Shapes, Column::Op, Column::Outputs, Column::Weights] {
        let place = place_of(column);
        while widths[place] > 0 && widths[place] < natural[place] && !is_too_wide(&widths) {
            widths[place] += 1;
        }
        if widths[place] > NARROWEST && is_too_wide(&widths) {
            widths[place] -= 1;
        }
        for line in lines.iter_mut() {
            line[place] = match line[place].split_once('/').filter(|_| has_op_in_names && column == Column::Name) {
                Some((layer, op)) if widths[place] >= NARROWEST => shorten_both(layer, op, widths[place]),
                _ => shorten(&line[place], widths[place].max(1), column == Column::Name),
            };
        }
    }
    (0..columns.len()).filter(|&place| widths[place] > 0).collect()
}

/// `layer/op`, where each keeps at least its half of the width.
fn shorten_both(layer: &str, op: &str, width: usize) -> String {
    let room = width - 1;
    let layer = shorten(layer, room.saturating_sub(op.width()).max(room / 2), true);
    format!("{layer}/{}", shorten(op, room - layer.width(), true))
}
