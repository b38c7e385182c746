//! Printing findings.

use super::words::percent;
use crate::markdown::{escaped, sentence};
use crate::text::{count, printable, wrap};
use crate::text_format::TextFormat;
use opmeter_core::report::{Finding, Report};
use opmeter_core::work::FLOOR;

/// How many stand under a table.
const TOP: usize = 3;
/// How many of a finding's rows are listed. The JSON has them all.
const MOST_ROWS: usize = 5;

fn title(finding: &Finding) -> String {
    let phase = finding.phase.as_ref().map(|phase| format!(" in {phase}")).unwrap_or_default();
    format!("{}{phase}, up to {} to win", finding.kind, percent(finding.share))
}

/// The first few, to stand under a table. Empty if there are none.
pub fn top(findings: &[Finding], width: Option<usize>) -> String {
    let mut text = String::new();
    for (rank, finding) in (1..=TOP).zip(findings) {
        text += &wrap(&format!("{rank}. {}: {}", title(finding), finding.text), width);
    }
    if findings.len() > TOP {
        text += &wrap(
            &format!("`opmeter explain` (findings in Python and Rust) has {} more.", findings.len() - TOP),
            width,
        );
    }
    text
}

/// All the findings of a report, with their rows.
pub fn render(report: &Report, findings: &[Finding], format: TextFormat, width: Option<usize>) -> String {
    if format == TextFormat::Json {
        return format!("{:#}\n", serde_json::json!({"findings": findings}));
    }
    let mut paragraphs = Vec::new();
    for (rank, finding) in (1..).zip(findings) {
        let mut rows = Vec::from_iter(finding.rows.iter().take(MOST_ROWS).cloned());
        if finding.rows.len() > MOST_ROWS {
            rows.push(format!("and {} more", count((finding.rows.len() - MOST_ROWS) as f64)));
        }
        paragraphs.push(if format == TextFormat::Markdown {
            let listed: String = rows.iter().map(|row| format!("   - {}\n", escaped(row))).collect();
            format!("{rank}. **{}.** {}\n{listed}", escaped(&title(finding)), sentence(&finding.text))
        } else {
            let listed: String = rows.iter().map(|row| format!("  - {}\n", printable(row))).collect();
            let text = wrap(&format!("  {}", finding.text), width);
            format!("{}{text}{listed}", wrap(&format!("{rank}. {}", title(finding)), width))
        });
    }
    if findings.is_empty() {
        paragraphs.push("No finding.\n".into());
    }
    if report.peaks.is_empty() || report.metric(FLOOR).is_none() {
        let cause = "This report has no roofs, so no kernel gets a verdict. Profile with the default metrics or with \
                     `roof`, under PyTorch, ONNX Runtime, tract or TVM; or give a function's `flops` and `bytes`.";
        paragraphs.push(wrap(cause, width));
    }
    paragraphs.join("\n")
}
