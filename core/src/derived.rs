//! Metrics that are computed from others.

use crate::report::{Report, Status, Total, Value};
use crate::{Result, fail};
use exmex::{Express, FlatEx};
use indexmap::IndexMap;

const MAX_DEPTH: usize = 64;
const MAX_LENGTH: usize = 2048;

/// A derived metric that a front end registers with `inventory`.
pub struct Formula {
    /// What users ask for.
    pub name: &'static str,
    /// Its unit.
    pub unit: &'static str,
    /// Its inputs are in braces.
    pub expression: &'static str,
    /// Shown unasked when the default metrics hold its inputs.
    pub is_default: bool,
}

inventory::collect!(Formula);

/// A parsed expression.
pub struct Expression(FlatEx<f64>);

impl Expression {
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let mut depth = 0usize;
        for c in text.chars() {
            depth = if c == ')' { depth.saturating_sub(1) } else { depth + usize::from(c == '(') };
            if depth > MAX_DEPTH {
                fail!(Config, "derived metric `{name}` is nested past the limit of {MAX_DEPTH} levels");
            }
        }
        if text.len() > MAX_LENGTH {
            fail!(Config, "derived metric `{name}` is longer than the limit of {MAX_LENGTH} bytes");
        }
        // The parser slices by byte, and would take the rest of the text for a name that is left open.
        if !text.is_ascii()
            || text.matches('{').count() != text.matches('}').count()
            || text.rfind('{') > text.rfind('}')
        {
            fail!(Config, "derived metric `{name}` must be ASCII, with each metric between `{{` and `}}`");
        }
        match std::panic::catch_unwind(|| exmex::parse::<f64>(text)) {
            Ok(Ok(parsed)) if !parsed.var_names().is_empty() => Ok(Self(parsed)),
            Ok(Ok(_)) => {
                fail!(Config, "derived metric `{name}` uses no metric; write one in braces, as in `{{cycles}}`")
            }
            Ok(Err(why)) => fail!(Config, "derived metric `{name}` has a bad expression `{text}`: {why}"),
            Err(_) => fail!(Config, "derived metric `{name}` has a bad expression `{text}`"),
        }
    }

    /// The names that it uses.
    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.0.var_names().iter().map(|name| name.trim())
    }

    fn evaluate(&self, inputs: impl Iterator<Item = Option<(f64, Status)>>) -> (Option<f64>, Status) {
        let compute = || {
            let (numbers, statuses): (Vec<_>, Vec<_>) = inputs.collect::<Option<_>>()?;
            Some((self.0.eval(&numbers).ok().filter(|value| value.is_finite())?, statuses.into_iter().max()?))
        };
        compute().map_or((None, Status::Missing), |(value, status)| (Some(value), status))
    }
}

/// `cycles@perf` is the metric `cycles`, from the collector `perf`.
pub fn split_route(name: &str) -> (&str, Option<&str>) {
    name.rsplit_once('@').map_or((name, None), |(name, collector)| (name.trim(), Some(collector.trim())))
}

/// Computes each derived metric from its inputs' sums, for the rows and the totals.
pub fn derive(report: &mut Report) {
    for metric in &report.metrics {
        let Some(Ok(expression)) = metric.expression.as_ref().map(|text| Expression::parse(&metric.name, text)) else {
            continue;
        };
        let find = |name: &str| report.metrics.iter().find(|known| known.name.eq_ignore_ascii_case(name));
        let inputs: Vec<_> = expression.inputs().map(|name| find(name).or_else(|| find(split_route(name).0))).collect();
        for values in report.rows.iter_mut().map(|row| &mut row.values) {
            let known = |input| values.get(&Option::<&crate::report::Metric>::as_ref(input)?.name);
            let figure = |input| Some((known(input)?.figure((*input)?)?, known(input)?.status));
            let (value, status) = expression.evaluate(inputs.iter().map(figure));
            let runs = inputs.iter().filter_map(known).map(|value| value.runs).min().unwrap_or(0);
            let repeat = |at: usize| {
                let one = |input| Some((*known(input)?.repeats.get(at)? * (*input)?.step(), Status::Exact));
                expression.evaluate(inputs.iter().map(one)).0
            };
            let repeats = (0..).map_while(repeat).collect();
            values.insert(metric.name.clone(), Value { status, value, runs, ..Value::of_repeats(repeats) });
        }
        let totals: &IndexMap<String, Total> = &report.totals;
        let figure = |input: &Option<&crate::report::Metric>| {
            let total = totals.get(&(*input)?.name)?;
            Some((total.figure((*input)?)?, total.status))
        };
        let (value, status) = expression.evaluate(inputs.iter().map(figure));
        report.totals.insert(metric.name.clone(), Total { status, value, ..Total::default() });
    }
}
