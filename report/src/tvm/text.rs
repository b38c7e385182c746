//! TVM's CSV and table, to the character, except that nested calls are not counted twice, no name is
//! blanked and no ratio is averaged.

use super::record::*;
use crate::text::printable;
use indexmap::IndexMap;
use std::borrow::Cow;
use std::collections::BTreeSet;
use unicode_width::UnicodeWidthStr;

/// As C++ streams print a double with this precision.
fn general(value: f64, digits: usize) -> String {
    let scientific = format!("{value:.*e}", digits - 1);
    let Some((mantissa, Ok(exponent))) =
        scientific.split_once('e').map(|(mantissa, exponent)| (mantissa, exponent.parse::<i32>()))
    else {
        return scientific;
    };
    let trim = |number: &str| {
        if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }.to_string()
    };
    if (-4..digits as i32).contains(&exponent) {
        return trim(&format!("{value:.*}", (digits as i32 - 1 - exponent) as usize));
    }
    format!("{}e{exponent:+03}", trim(mantissa))
}

/// `None` when the cells do not combine: ratios and text that differ.
fn add(sum: &Cell, cell: &Cell) -> Option<Cell> {
    match (sum, cell) {
        (Cell::Count(a), Cell::Count(b)) => a.checked_add(*b).map(Cell::Count),
        (Cell::Microseconds(a), Cell::Microseconds(b)) => Some(Cell::Microseconds(a + b)),
        (Cell::Percent(a), Cell::Percent(b)) => Some(Cell::Percent(a + b)),
        _ => (sum == cell).then(|| sum.clone()),
    }
}

fn combine(records: &[&Record]) -> Record {
    let mut sums = IndexMap::<&Cow<'static, str>, Option<Cell>>::new();
    for (key, cell) in records.iter().flat_map(|record| &record.0) {
        sums.entry(key)
            .and_modify(|sum| *sum = sum.as_ref().and_then(|sum| add(sum, cell)))
            .or_insert_with(|| Some(cell.clone()));
    }
    Record(sums.into_iter().map(|(key, sum)| (key.clone(), sum.unwrap_or(Cell::String(String::new())))).collect())
}

fn shown(cell: &Cell) -> String {
    match cell {
        Cell::String(text) => printable(text),
        Cell::Count(count) => count.to_string(),
        Cell::Microseconds(number) | Cell::Percent(number) => format!("{number:.2}"),
        Cell::Ratio(ratio) => general(*ratio, 2),
    }
}

impl TvmReport {
    /// As `Report.csv()` wrote it.
    pub fn csv(&self) -> String {
        let quoted = |text: &str| format!("\"{}\"", crate::csv::inert(text).replace('"', "\"\""));
        let keys: BTreeSet<_> = self.calls.iter().flat_map(|call| &call.0).map(|(key, _)| &**key).collect();
        let title =
            |key: &&str| if key.contains([',', '"', '\n', '\r']) { quoted(key) } else { crate::csv::inert(key) };
        let mut text = keys.iter().map(title).collect::<Vec<_>>().join(",") + "\n";
        for call in &self.calls {
            let field = |key: &&str| match call.get(key) {
                None => String::new(),
                Some(Cell::String(text)) => quoted(text),
                Some(Cell::Count(count)) => count.to_string(),
                Some(Cell::Microseconds(number) | Cell::Percent(number) | Cell::Ratio(number)) => general(*number, 6),
            };
            text += &(keys.iter().map(field).collect::<Vec<_>>().join(",") + "\n");
        }
        text
    }

    /// The calls with their self times, and percentages from those, where nesting has to be guessed.
    fn with_self_times(&self) -> Cow<'_, [Record]> {
        let (Some(nesting), Some(total)) = (self.guess_nesting(), self.total_time()) else {
            return Cow::Borrowed(&self.calls);
        };
        let time = |at: usize| self.calls[at].microseconds(DURATION).unwrap_or(0.0);
        let correct = |(at, inside): (usize, &Vec<usize>)| {
            let (mut call, own) =
                (self.calls[at].clone(), time(at) - inside.iter().map(|&inner| time(inner)).sum::<f64>());
            call.set(SELF, Cell::Microseconds(own));
            call.set(PERCENT, Cell::Percent(100.0 * own / total));
            call
        };
        nesting.iter().enumerate().map(correct).collect()
    }

    /// As `Report.table(sort, aggregate, col_sums)` wrote it.
    pub fn table(&self, sort: bool, aggregate: bool, col_sums: bool) -> String {
        let calls = self.with_self_times();
        let mut rows: Vec<_> = if aggregate {
            let mut groups = IndexMap::<_, Vec<_>>::new();
            calls.iter().for_each(|call| {
                groups.entry([NAME, HASH, SHAPES, DEVICE].map(|key| call.text(key))).or_default().push(call)
            });
            groups.values().map(|group| combine(group)).collect()
        } else {
            calls.to_vec()
        };
        if sort {
            let time = |row: &Record| row.microseconds(DURATION).unwrap_or(0.0);
            rows.sort_by(|a, b| time(b).total_cmp(&time(a)));
        }
        let named = |mut record: Record, name: &str| {
            record.set(NAME, Cell::String(name.into()));
            record
        };
        let mut sum = combine(&rows.iter().collect::<Vec<_>>());
        sum.0.retain(|(_, cell)| !matches!(cell, Cell::String(_) | Cell::Ratio(_)));
        if let Some(own) = sum.get(SELF).cloned() {
            sum.set(DURATION, own);
        }
        rows.push(named(Record::default(), "----------"));
        rows.extend(col_sums.then(|| named(sum, "Sum")));
        rows.extend(self.device_metrics.values().map(|total| named(total.clone(), "Total")));

        let first = [NAME, DURATION, PERCENT, DEVICE, COUNT, SHAPES];
        let others: BTreeSet<_> =
            rows.iter().flat_map(|row| &row.0).map(|(key, _)| &**key).filter(|key| !first.contains(key)).collect();
        let keys: Vec<_> = first.into_iter().chain(others).collect();
        let mut lines = vec![keys.iter().map(|key| printable(key)).collect::<Vec<_>>()];
        lines.extend(
            rows.iter().map(|row| keys.iter().map(|key| row.get(key).map(shown).unwrap_or_default()).collect()),
        );
        let widths: Vec<_> =
            (0..keys.len()).map(|at| lines.iter().map(|line| line[at].width()).max().unwrap_or(0)).collect();
        let mut text = String::new();
        for line in &lines {
            for (at, cell) in line.iter().enumerate() {
                let padding = " ".repeat(widths[at] - cell.width());
                text.extend(if at == 0 { [&**cell, &padding, "  "] } else { [&*padding, cell, "  "] });
            }
            text += "\n";
        }
        text += "\nConfiguration\n-------------\n";
        text.extend(self.configuration.0.iter().map(|(key, cell)| format!("{}: {}\n", printable(key), shown(cell))));
        text
    }
}
