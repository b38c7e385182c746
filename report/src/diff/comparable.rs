//! Which metrics of two reports can be compared, and what else sets the reports apart.

use super::options::DiffOptions;
use crate::merge::differing_descriptions;
use crate::text::plain;
use crate::view::View;
use opmeter_core::report::{Metric, Report};
use opmeter_core::work::is_of_work;
use opmeter_core::{Result, fail, suggestion};

/// The metrics that both reports counted. One that was asked for and is not among them is an error, or a gate could not fail.
pub fn metric_pairs<'a>(
    old: &'a Report,
    new: &'a Report,
    options: &DiffOptions,
    warnings: &mut Vec<String>,
) -> Result<Vec<[&'a Metric; 2]>> {
    let counted = |report: &'a Report, name: &str| {
        report.metric(name).filter(|it| report.totals.get(&it.name).is_some_and(|total| total.figure(it).is_some()))
    };
    let all: indexmap::IndexSet<_> = new.metrics.iter().chain(&old.metrics).map(|metric| metric.name.clone()).collect();
    let is_asked = !options.metrics.is_empty();
    let mut pairs = Vec::new();
    // Work is no cost in itself, and its floor moves with the machine's peaks, so a gate has it only on request.
    let is_not_work = |name: &&String| !new.metric(name).or(old.metric(name)).is_some_and(is_of_work);
    for name in if is_asked { options.metrics.clone() } else { all.iter().filter(is_not_work).cloned().collect() } {
        let problem = match (counted(old, &name), counted(new, &name)) {
            (Some(a), Some(b)) if a.unit == b.unit => {
                warnings.extend((a.scope != b.scope).then(|| format!("`{name}` was counted with different scopes")));
                warnings.extend((a.expression != b.expression).then(|| format!("`{name}` has different formulas")));
                if let Some([old, new]) = differing_descriptions(a, b) {
                    warnings.push(format!("`{name}` was \"{old}\" before, and is \"{new}\" now"));
                }
                pairs.push([a, b]);
                continue;
            }
            (Some(_), Some(_)) => "its units differ".into(),
            (None, None) if !is_asked => continue,
            (None, None) => format!(
                "neither report counted it{}",
                suggestion(&name, all.iter().map(String::as_str).filter(|it| *it != name))
            ),
            (None, _) => "the old report did not count it".into(),
            (_, None) => "the new report did not count it".into(),
        };
        if is_asked {
            fail!(Report, "cannot compare `{name}`: {problem}");
        }
        warnings.push(format!("`{name}` is left out: {problem}"));
    }
    if pairs.is_empty() {
        fail!(Report, "cannot compare the reports: there is no metric that both counted");
    }
    Ok(pairs)
}

/// What the view does not do to either report, such as a filter that matches no row and so leaves none to judge.
pub fn notes_on_view(old: &Report, new: &Report, view: &View) -> Vec<String> {
    let mut notes = view.notes(old);
    let of_new = view.notes(new);
    notes.retain(|note| of_new.contains(note));
    notes
}

/// `expected` are the keys that may well differ.
pub fn settings_that_differ(old: &Report, new: &Report, expected: &[&str]) -> Vec<String> {
    let keys: indexmap::IndexSet<_> = old.configuration.keys().chain(new.configuration.keys()).collect();
    let differs = |key: &String| {
        let [a, b] = [old, new].map(|report| report.configuration.get(key).map_or("not set".into(), plain));
        (a != b).then(|| format!("`{key}` differs: {a} before, {b} now"))
    };
    // Reports of earlier releases often name no model, which does not make theirs another.
    let both_name_a_model = old.configuration.contains_key("model") && new.configuration.contains_key("model");
    keys.into_iter()
        .filter(|key| *key != "model" || both_name_a_model)
        .filter(|key| !matches!(key.as_str(), "runs" | "repeat" | "number" | "merged"))
        .filter(|key| !expected.contains(&key.as_str()))
        .filter_map(differs)
        .collect()
}
