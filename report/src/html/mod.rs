//! One page that needs no network. Its script draws from JSON, and sets text only as text.

mod data;
mod rows;
mod runs;

use crate::view::View;
use opmeter_core::{Report, Result, fail};

/// The files share one scope, and each uses only those before it.
const SCRIPT: &str = concat!(
    "\"use strict\";\n",
    include_str!("script/report.js"),
    include_str!("script/numbers.js"),
    include_str!("script/elements.js"),
    include_str!("script/choice.js"),
    include_str!("script/colours.js"),
    include_str!("script/labels.js"),
    include_str!("script/scales.js"),
    include_str!("script/chart.js"),
    include_str!("script/points.js"),
    include_str!("script/controls.js"),
    include_str!("script/findings.js"),
    include_str!("script/summary.js"),
    include_str!("script/phases.js"),
    include_str!("script/bars.js"),
    include_str!("script/layers.js"),
    include_str!("script/roofline.js"),
    include_str!("script/plot.js"),
    include_str!("script/timeline.js"),
    include_str!("script/spread.js"),
    include_str!("script/table.js"),
    include_str!("script/main.js"),
);

pub fn write(report: &Report, view: &View) -> Result<String> {
    let data = match serde_json::to_string(&data::Page::of(report, view)) {
        // With no `<`, nothing in the data can end its element.
        Ok(data) => data.replace('<', "\\u003c"),
        Err(why) => fail!(Report, "cannot write the report as HTML: {why}"),
    };
    Ok(format!(include_str!("page.html"), style = include_str!("page.css"), script = SCRIPT, data = data))
}
