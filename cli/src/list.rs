//! `opmeter list`.

use crate::args::List;
use crate::output::print;
use anyhow::{Result, bail};
use opmeter_core::{Catalog, catalog, suggestion};
use opmeter_report::printable;
use std::fmt::Write;

/// More unavailable metrics than this, for one reason, are folded into a line.
const MOST_UNAVAILABLE: usize = 6;

pub fn list(args: List) -> Result<u8> {
    let all = catalog(args.collectors.config())?;
    let pattern = args.pattern.as_deref().unwrap_or_default().trim().to_lowercase();
    let mut text = String::new();
    for collector in &all {
        describe(&mut text, collector, &pattern, args.all || !pattern.is_empty())?;
    }
    if text.is_empty() && !pattern.is_empty() {
        let names = all.iter().flat_map(|collector| &collector.metrics).map(|(metric, _)| &*metric.name);
        bail!("no metric matches `{pattern}`{}", suggestion(&pattern, names));
    }
    print(&(text.lines().skip(1).map(printable).collect::<Vec<_>>().join("\n") + "\n")).map(|()| 0)
}

fn describe(text: &mut String, collector: &Catalog, pattern: &str, show_all: bool) -> std::fmt::Result {
    let matches = |name: &str| name.to_lowercase().contains(pattern);
    let mut metrics: Vec<_> =
        collector.metrics.iter().filter(|(metric, _)| matches(&metric.name) || matches(&collector.name)).collect();
    if metrics.is_empty() {
        return Ok(());
    }
    metrics.sort_by_key(|(metric, _)| &metric.reason);
    writeln!(
        text,
        "\n{}{}{}",
        collector.name,
        if collector.description.is_empty() { "" } else { ": " },
        collector.description
    )?;
    for [name, default, help] in &collector.options {
        writeln!(text, "  option {name} = \"{default}\"  {help}")?;
    }
    let width = metrics.iter().map(|(metric, _)| metric.name.len()).max().unwrap_or(0);
    for alike in metrics.chunk_by(|a, b| a.0.reason == b.0.reason) {
        let reason = alike[0].0.reason.as_ref();
        let shown = if reason.is_none() || show_all { alike.len() } else { alike.len().min(MOST_UNAVAILABLE) };
        for (metric, about) in &alike[..shown] {
            writeln!(
                text,
                "  {}  {:width$}  {:5}  {about}",
                if reason.is_none() { "yes" } else { "no " },
                metric.name,
                metric.unit
            )?;
        }
        if shown < alike.len() {
            writeln!(text, "  no   and {} more, which --all shows", alike.len() - shown)?;
        }
        if let Some(reason) = reason {
            writeln!(text, "       ^ {reason}")?;
        }
    }
    Ok(())
}
