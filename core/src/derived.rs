//! Metrics that are computed from others.

use crate::error::Result;
use crate::fail;
use crate::report::{Metric, Report, Row, Status, Total, Value};
use crate::work::{LEAST_COVERAGE, is_stated, total_up};
use exmex::{Express, FlatEx};
use indexmap::IndexMap;
use opmeter_sdk::host::catch_panic;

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

/// A name that asks for several formulas, which a front end registers with `inventory`. A plugin's metric that has
/// this name, or that of a member, keeps it.
pub struct Family {
    /// Such as `topdown`.
    pub name: &'static str,
    /// In the order of their columns.
    pub members: &'static [&'static str],
}

inventory::collect!(Family);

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
        match catch_panic(|| exmex::parse::<f64>(text)) {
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

    /// The result from one figure for each input. It is missing when an input is, or when it is not finite.
    fn evaluate(&self, inputs: impl Iterator<Item = Option<Figure>>) -> Option<Figure> {
        let inputs = inputs.collect::<Option<Vec<_>>>()?;
        let numbers: Vec<_> = inputs.iter().map(|input| input.number).collect();
        let number = self.0.eval(&numbers).ok().filter(|number| number.is_finite())?;
        Some(Figure { number, status: inputs.iter().map(|input| input.status).max()? })
    }
}

/// An input or the result of an expression.
#[derive(Clone, Copy)]
struct Figure {
    number: f64,
    status: Status,
}

/// `cycles@perf` is the metric `cycles`, from the collector `perf`.
pub fn split_route(name: &str) -> (&str, Option<&str>) {
    name.rsplit_once('@').map_or((name, None), |(name, collector)| (name.trim(), Some(collector.trim())))
}

/// Computes the totals of work from their rows, and then each derived metric from its inputs' sums, for the rows and
/// totals of the report and of each phase.
pub fn derive(report: &mut Report) {
    total_up(&report.metrics, &report.rows, &mut report.totals);
    for phase in &mut report.phases {
        total_up(&report.metrics, &phase.rows, &mut phase.totals);
    }
    for metric in &report.metrics {
        let Some(Ok(expression)) = metric.expression.as_ref().map(|text| Expression::parse(&metric.name, text)) else {
            continue;
        };
        let find = |name: &str| report.metrics.iter().find(|known| known.name.eq_ignore_ascii_case(name));
        let inputs = expression.inputs().map(|name| find(name).or_else(|| find(split_route(name).0))).collect();
        let derivation = Derivation { name: &metric.name, expression: &expression, inputs };
        derivation.apply(&mut report.rows, &mut report.totals);
        for phase in &mut report.phases {
            derivation.apply(&mut phase.rows, &mut phase.totals);
        }
    }
}

/// A collector scales up what it counted only in part. Work that is known only in part is just too little.
fn covers_enough(input: &Metric, coverage: Option<f64>) -> bool {
    !is_stated(input) || coverage.is_none_or(|share| share >= LEAST_COVERAGE)
}

/// One derived metric of a report.
struct Derivation<'a> {
    name: &'a str,
    expression: &'a Expression,
    /// In the expression's order; `None` for one that the report lacks.
    inputs: Vec<Option<&'a Metric>>,
}

impl Derivation<'_> {
    fn apply(&self, rows: &mut [Row], totals: &mut IndexMap<String, Total>) {
        for row in rows {
            let value = self.of_row(row);
            row.values.insert(self.name.into(), value);
        }
        let result = self.evaluate(|input| {
            let total = totals.get(&input.name).filter(|total| covers_enough(input, total.coverage))?;
            Some(Figure { number: total.figure(input)?, status: total.status })
        });
        let total = match result {
            Some(Figure { number, status }) => Total { status, value: Some(number), ..Total::default() },
            None => Total::missing(),
        };
        totals.insert(self.name.into(), total);
    }

    fn evaluate(&self, figure_of: impl Fn(&Metric) -> Option<Figure>) -> Option<Figure> {
        self.expression.evaluate(self.inputs.iter().map(|&input| figure_of(input?)))
    }

    fn of_row(&self, row: &Row) -> Value {
        let result = self.evaluate(|input| {
            let value = row.values.get(&input.name).filter(|value| covers_enough(input, value.coverage))?;
            Some(Figure { number: value.figure(input)?, status: value.status })
        });
        let of_repeat = |repeat: usize| {
            self.evaluate(|input| {
                let steps = row.values.get(&input.name)?.repeats.get(repeat)?;
                Some(Figure { number: steps * input.step(), status: Status::Exact })
            })
        };
        let repeats = (0..).map_while(of_repeat).map(|figure| figure.number).collect();
        let values = self.inputs.iter().flatten().filter_map(|input| row.values.get(&input.name));
        Value {
            status: result.map_or(Status::Missing, |figure| figure.status),
            value: result.map(|figure| figure.number),
            runs: values.map(|value| value.runs).min().unwrap_or(0),
            ..Value::of_repeats(repeats)
        }
    }
}
