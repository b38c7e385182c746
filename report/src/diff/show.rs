//! A comparison as a table, as Markdown and as JSON.

use super::change::{Diff, Outcome, RowKind, Source};
use super::table::{Column, REGRESSION, size, tables};
use super::turns::MOST_RUNS;
use crate::markdown::{self, escaped};
use crate::text::{count, grid, printable, shorten, wrap};
use crate::text_format::TextFormat;
use opmeter_core::report::WALL_CLOCK;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::fmt;

/// A comparison in every format, as it goes to Python and comes back.
#[derive(Serialize, Deserialize)]
pub struct RenderedDiff {
    table: String,
    table_of_all: String,
    markdown: String,
    markdown_of_all: String,
    json: String,
    verdict: Outcome,
    /// The runs that a verdict on every row needs, if there were fewer and there is no regression.
    pub runs_needed: Option<u64>,
    changes: Value,
    /// Why the two may not be comparable.
    pub warnings: Vec<String>,
}

impl RenderedDiff {
    /// Renders it.
    pub fn of(diff: &Diff) -> Self {
        Self {
            table: diff.to_string(),
            table_of_all: format!("{diff:#}"),
            markdown: as_markdown(diff, false),
            markdown_of_all: as_markdown(diff, true),
            json: as_json(diff),
            verdict: diff.outcome(),
            runs_needed: match diff.source {
                Source::Turns { runs, fewest_runs, .. }
                    if runs < fewest_runs && diff.outcome() != Outcome::Regression =>
                {
                    Some(fewest_runs)
                }
                _ => None,
            },
            changes: json!(diff.changes),
            warnings: diff.warnings.clone(),
        }
    }

    /// In one format.
    pub fn text(&self, format: TextFormat, all_rows: bool) -> &str {
        match (format, all_rows) {
            (TextFormat::Table, false) => &self.table,
            (TextFormat::Table, true) => &self.table_of_all,
            (TextFormat::Markdown, false) => &self.markdown,
            (TextFormat::Markdown, true) => &self.markdown_of_all,
            (TextFormat::Json, _) => &self.json,
        }
    }

    /// Whether a gate fails on it. A strict one fails on an inconclusive comparison too.
    pub fn fails(&self, is_strict: bool) -> bool {
        self.verdict == Outcome::Regression || is_strict && self.verdict == Outcome::Inconclusive
    }
}

/// `{:#}` shows every row.
impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for table in tables(self, f.alternate()) {
            let cell = |column: Column, text: &str| match column {
                Column::Name => shorten(&printable(text), 48, true),
                Column::Shapes => shorten(&printable(text), 32, false),
                _ => text.into(),
            };
            writeln!(f, "{}", grid(table.cells(cell), |place| table.columns[place].is_text()))?;
        }
        for paragraph in [headline(self)].into_iter().chain(explanation(self)) {
            f.write_str(&wrap(&paragraph, Some(120)))?;
        }
        Ok(())
    }
}

fn as_markdown(diff: &Diff, all_rows: bool) -> String {
    let mut paragraphs = vec![format!("**{}**\n", escaped(&headline(diff)))];
    for table in tables(diff, all_rows) {
        let cell = |column: Column, text: &str| match column {
            Column::Shapes => escaped(&shorten(text, 48, false)),
            Column::Verdict if text == REGRESSION => format!("**{text}**"),
            _ => escaped(text),
        };
        paragraphs.push(markdown::table(table.cells(cell), |place| table.columns[place].is_text()));
    }
    paragraphs.extend(explanation(diff).into_iter().map(|paragraph| paragraph + "\n"));
    paragraphs.extend(diff.warnings.iter().map(|warning| format!("Warning: {}\n", markdown::sentence(warning))));
    paragraphs.join("\n")
}

fn as_json(diff: &Diff) -> String {
    let mut changes = Vec::new();
    for change in &diff.changes {
        let mut fields = json!(change);
        fields["verdict"] = change.word().into();
        changes.push(fields);
    }
    let units = diff.metrics.iter().map(|metric| (metric.name.clone(), json!(metric.unit)));
    let (Source::Reports { runs, .. } | Source::Turns { runs, .. }) = diff.source;
    let whole = json!({
        "format": "opmeter-comparison", "version": 1, "verdict": diff.outcome().word(), "threshold": diff.threshold,
        "runs": runs, "units": serde_json::Map::from_iter(units), "changes": changes, "warnings": diff.warnings,
    });
    format!("{whole:#}\n")
}

fn headline(diff: &Diff) -> String {
    let threshold = diff.threshold;
    let plural = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    match diff.outcome() {
        Outcome::Regression => format!("{} above {threshold}%.", plural(diff.regressions().count(), "regression")),
        Outcome::Inconclusive => {
            format!("Inconclusive: {} may be above {threshold}%.", plural(diff.inconclusive().count(), "change"))
        }
        Outcome::Improvement => format!("An improvement. No regression above {threshold}%."),
        Outcome::Unchanged => format!("Unchanged. No regression above {threshold}%."),
    }
}

/// What would settle the open changes, and what the values are. It holds no text of the user's.
fn explanation(diff: &Diff) -> Vec<String> {
    let mut paragraphs = Vec::from_iter(advice(diff).filter(|_| diff.outcome() == Outcome::Inconclusive));
    paragraphs.push(match diff.source {
        Source::Reports { .. } => "Values are for one run.".into(),
        Source::Turns { runs, is_total_unprofiled, .. } => {
            let has_time = diff.metrics.iter().any(|metric| metric.name == WALL_CLOCK);
            let total = if is_total_unprofiled && has_time { " The total time is with the hooks off." } else { "" };
            format!("Values are for one run, from {} of each side in turns.{total}", count(runs as f64))
        }
    });
    if diff.changes.iter().any(|change| change.of == RowKind::Op) {
        paragraphs
            .push("The graphs differ, so the rows that only one has are in their layers and operators alone.".into());
    }
    paragraphs
}

fn advice(diff: &Diff) -> Option<String> {
    let open = Vec::from_iter(diff.inconclusive());
    let about =
        |more: u64, what: &str| format!("About {} more runs of each side would settle {what}", count(more as f64));
    Some(match diff.source {
        Source::Turns { runs, .. } => {
            let can_be_settled =
                Vec::from_iter(open.iter().filter_map(|it| it.more_runs).filter(|more| runs + more <= MOST_RUNS));
            let Some(&more) = can_be_settled.iter().max() else {
                return Some("That is too near the threshold for more runs to settle it.".into());
            };
            let what =
                if can_be_settled.len() == open.len() { "that" } else { "all that is not too near the threshold" };
            // It is only a limit, so it can be generous.
            format!("{}: allow them with `--runs {}`.", about(more, what), (2 * (runs + more)).min(MOST_RUNS))
        }
        Source::Reports { runs, .. } => {
            let of_first_metric = open.iter().filter(|change| change.metric == open[0].metric);
            let greatest = of_first_metric.max_by(|a, b| size(a).total_cmp(&size(b)))?;
            let what = if open.len() == 1 { "it" } else { "the greatest" };
            let Some(more) = greatest.more_runs else {
                return Some(format!(
                    "More runs in separate processes would not settle {what}; try `opmeter compare`."
                ));
            };
            format!(
                "{}, in new processes: merge {} reports like each of these with `opmeter report`. Or use `opmeter compare`.",
                about(more, what),
                more.div_ceil(runs.max(1)).saturating_add(1)
            )
        }
    })
}
