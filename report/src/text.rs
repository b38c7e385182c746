//! Numbers and names for people to read.

use comfy_table::{CellAlignment, Table, presets};
use opmeter_core::report::{Metric, Number, Report, Runs, Tensors, Total};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Text with its control characters spelt out, so that a name cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Cuts text to a width. Names differ at their ends, and shapes at their starts.
pub fn shorten(text: &str, width: usize, keep_end: bool) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    if keep_end {
        let end: Vec<_> = text.chars().rev().take_while(fits).collect();
        ['…'].into_iter().chain(end.into_iter().rev()).collect()
    } else {
        text.chars().take_while(fits).chain(['…']).collect()
    }
}

fn three_digits(value: f64) -> String {
    match value.abs() {
        size if size >= 99.95 || size == 0.0 => format!("{value:.0}"),
        9.995.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        0.001.. => format!("{value:.4}"),
        _ => format!("{value:.1e}"),
    }
}

/// Exact below ten million, with thousands apart.
pub fn count(value: f64) -> String {
    match value.abs() {
        1e7.. => scaled(value, 1e3, &["", "k", "M", "G", "T"]),
        size if size < 1000.0 && size.fract() != 0.0 => three_digits(value),
        size => {
            let digits = format!("{size:.0}");
            let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
            format!("{}{}", if value < 0.0 { "-" } else { "" }, groups.join(","))
        }
    }
}

fn scaled(mut value: f64, base: f64, units: &[&str]) -> String {
    let mut at = 0;
    while value.abs() >= 999.5 && at + 1 < units.len() {
        value /= base;
        at += 1;
    }
    let number = if at == 0 && value.fract() == 0.0 { format!("{value:.0}") } else { three_digits(value) };
    format!("{number}{}", units[at])
}

pub fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds, 1e3, &[" ns", " us", " ms", " s"])
}

/// Such as `1.50 MiB`.
pub fn size(bytes: f64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

/// A row's outputs or weights: their size, and then their shapes. Empty if it has none.
pub fn tensors(tensors: Option<&Tensors>) -> String {
    let Some(Tensors { shapes, bytes, .. }) = tensors else { return String::new() };
    match (bytes.map(Number::to_f64), shapes.as_str()) {
        (None, "") => "n/a".into(),
        (None, shapes) => shapes.into(),
        (Some(0.0), "") => String::new(),
        (Some(bytes), "") => size(bytes),
        (Some(bytes), shapes) => format!("{} {shapes}", size(bytes)),
    }
}

/// The runs that were timed with the hooks off, and how the profiled ones compare. `None` if there were none.
pub fn unprofiled(total: &Total) -> Option<String> {
    let latency = total.unprofiled?;
    let mut figures = vec![format!("mean {}", time(latency.mean()))];
    figures.extend(latency.median.map(|median| format!("median {}", time(median.to_f64()))));
    figures.extend(latency.p99.map(|p99| format!("p99 {}", time(p99.to_f64()))));
    let runs = if latency.runs == 1 { "run" } else { "runs" };
    let mut text = format!("{} in {} {runs} with the hooks off", figures.join(", "), count(latency.runs as f64));
    if let Some(slowdown) = total.slowdown() {
        text += &format!("; a profiled run takes {slowdown:.2} times as long");
    } else if latency.did_other_work {
        text += ", with other numbers of tokens than the profiled runs";
    }
    Some(text)
}

/// Whether a total's unattributed part is negative because calls on several threads ran at once.
pub fn has_overlap(total: &Total, metric: &Metric) -> bool {
    metric.unit == "ns" && total.unattributed.is_some_and(|unattributed| unattributed < 0)
}

/// A value in its metric's unit.
pub fn quantity(value: f64, metric: &Metric) -> String {
    match metric.unit.as_str() {
        "ns" => time(value),
        "bytes" => size(value),
        "count" | "" => count(value),
        "ratio" => three_digits(value),
        "%" => format!("{}%", three_digits(value)),
        unit => format!("{} {}", count(value), printable(unit)),
    }
}

/// Lays out lines of cells. The first line is the header, and `is_left` says which columns hold text.
pub fn grid(lines: Vec<Vec<String>>, is_left: impl Fn(usize) -> bool) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(lines);
    for (at, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2)).set_cell_alignment(if is_left(at) {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    table.trim_fmt() + "\n"
}

/// Breaks a paragraph at spaces, and indents the lines after the first.
pub fn wrap(text: &str, width: Option<usize>) -> String {
    // Long words stay whole, since they are often names or paths that get copied.
    let options = textwrap::Options::new(width.unwrap_or(usize::MAX))
        .subsequent_indent("  ")
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options) + "\n"
}

/// How many runs were left out for each reason that applies, as in `2 warm-up`.
pub fn left_out(runs: Runs) -> Vec<String> {
    let reasons =
        [(runs.warmup, "warm-up"), (runs.unsampled, "unsampled"), (runs.failed, "failed"), (runs.unseen, "unseen")];
    reasons
        .into_iter()
        .filter(|&(runs, _)| runs > 0)
        .map(|(runs, reason)| format!("{} {reason}", count(runs as f64)))
        .collect()
}

pub fn plain(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// The metric that a report leads with: its first that adds up and was counted.
pub fn primary(report: &Report) -> Option<usize> {
    report.metrics.iter().position(|metric| metric.is_additive() && metric.reason.is_none())
}
