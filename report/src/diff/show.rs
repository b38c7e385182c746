//! A comparison as a table.

use super::change::{Change, Diff, Verdict};
use crate::text::{grid, printable, quantity, shorten, time};
use opmeter_core::report::WALL_CLOCK;
use std::fmt;

/// Rows that did not really change are shown up to this many, unless all are asked for.
const MOST_QUIET_ROWS: usize = 10;

/// `{:#}` shows every row.
impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for metric in &self.metrics {
            let is_quiet =
                |change: &Change| matches!(change.verdict, Verdict::Same | Verdict::Noise | Verdict::Missing);
            let size = |change: &Change| (change.new.unwrap_or(0.0) - change.old.unwrap_or(0.0)).abs();
            let (total, mut rows): (Vec<_>, Vec<_>) =
                self.changes.iter().filter(|it| it.metric == metric.name).partition(|it| it.name.is_none());
            rows.sort_by(|a, b| is_quiet(a).cmp(&is_quiet(b)).then(size(b).total_cmp(&size(a))));
            let notable = rows.iter().filter(|change| !is_quiet(change)).count();
            let quiet = rows[notable..].iter().take(MOST_QUIET_ROWS).filter(|change| size(change) > 0.0).count();
            let shown = if f.alternate() { rows.len() } else { notable + quiet };

            let line = |change: &&Change| {
                let [old, new] =
                    [change.old, change.new].map(|value| value.map_or("-".into(), |value| quantity(value, metric)));
                let verdict = if change.is_regression {
                    "REGRESSION".into()
                } else {
                    format!("{:?}", change.verdict).to_lowercase()
                };
                let percent = change.percent.map_or(String::new(), |percent| format!("{percent:+.1}%"));
                let name = shorten(&printable(change.name.as_deref().unwrap_or("Total")), 48, true);
                vec![name, old, new, percent, verdict, shorten(&printable(&change.shapes), 32, false)]
            };
            let mut lines = vec![
                [&printable(&metric.name), "Old", "New", "Change", "Verdict", "Shapes"].map(String::from).to_vec(),
            ];
            lines.extend(rows[..shown].iter().map(line));
            lines.extend(
                (shown < rows.len()).then(|| vec![format!("({} more rows with no real change)", rows.len() - shown)]),
            );
            lines.extend(total.iter().map(line));
            if let Some([old, new]) = self.unprofiled.filter(|&[old, _]| old > 0.0 && metric.name == WALL_CLOCK) {
                lines.push(vec![
                    "Unprofiled".into(),
                    time(old),
                    time(new),
                    format!("{:+.1}%", 100.0 * (new / old - 1.0)),
                ]);
            }
            writeln!(f, "{}", grid(lines, |column| matches!(column, 0 | 4 | 5)))?;
        }
        match self.regressions().count() {
            0 => writeln!(f, "No regression above {}%. Values are for one run.", self.threshold),
            1 => writeln!(f, "1 regression above {}%. Values are for one run.", self.threshold),
            count => writeln!(f, "{count} regressions above {}%. Values are for one run.", self.threshold),
        }
    }
}
