//! Which collector counts which metric.

use crate::config::Settings;
use crate::derived::{Expression, Family, Formula, split_route};
use crate::error::{Result, suggestion};
use crate::executor::{Counting, Defaults, Executor, Tensors};
use crate::fail;
use crate::limits::MAX_METRICS;
use crate::loader::{Loaded, Origin};
use crate::report::{Metric, WALL_CLOCK};
use crate::work;
use opmeter_sdk::abi::*;
use opmeter_sdk::host::{Declared, Instance};

/// Where a metric's values come from.
pub enum Source {
    /// A collector, by its place among those loaded.
    Counted(usize, Declared),
    /// The executor's adapter, as for all metrics of work.
    Stated(Metric),
    /// Other metrics, by name.
    Derived { unit: String, expression: String, inputs: Vec<String> },
}

/// A metric of the profile.
pub struct Chosen {
    pub name: String,
    /// `None` until a collector knows the name.
    pub source: Option<Source>,
    /// Whether the user asked for it, as against a collector offering it.
    pub is_named: bool,
    /// Whether a metric that is always measured has the same name. That one keeps it, and this is `NAME@COLLECTOR`.
    pub is_displaced: bool,
    /// The collector that the user asked for it from, as in `cycles@perf`.
    route: Option<String>,
    /// Metrics in the same set other than zero should share a pass.
    pub set: u32,
}

impl Chosen {
    /// A metric that nobody asked for, and that no collector has taken yet.
    fn offered(name: &str) -> Self {
        Self { name: name.into(), source: None, is_named: false, is_displaced: false, route: None, set: 0 }
    }

    fn is_always_measured(&self) -> bool {
        matches!(&self.source, Some(Source::Counted(_, declared)) if declared.is(OPMETER_METRIC_ALWAYS))
    }

    /// Its collector and declaration, when it can be counted.
    pub fn counted(&self) -> Option<(usize, &Declared)> {
        match &self.source {
            Some(Source::Counted(collector, declared)) if declared.unavailable.is_none() => {
                Some((*collector, declared))
            }
            _ => None,
        }
    }

    fn is_offered_to(&self, collector: &str) -> bool {
        let is_open = self.counted().is_none() && !matches!(self.source, Some(Source::Derived { .. }));
        is_open && self.route.as_ref().is_none_or(|route| route.eq_ignore_ascii_case(collector))
    }

    fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}

/// The metrics of a profile, and an instance of each loaded collector.
pub struct Selection {
    pub metrics: Vec<Chosen>,
    pub instances: Vec<Instance>,
}

/// What decides the meaning of a name.
struct Asked<'a> {
    settings: &'a Settings,
    counting: Counting,
    loaded: &'a [Loaded],
}

impl Asked<'_> {
    /// Whether one of the user's own collectors knows a name.
    fn is_of_plugin(&self, name: &str) -> bool {
        let knows = |collector: &Loaded| {
            let instance = collector.plugin.create(&[(name.into(), 0)], &collector.options, 0);
            instance.is_ok_and(|instance| instance.metrics.iter().any(|metric| metric.name.eq_ignore_ascii_case(name)))
        };
        self.loaded.iter().filter(|collector| !matches!(collector.origin, Origin::Bundled)).any(knows)
    }

    /// The formulas that a name such as `topdown` stands for, or else the name itself.
    fn expand<'a>(&self, name: &'a str) -> Vec<&'a str> {
        let family = inventory::iter::<Family>().find(|family| family.name.eq_ignore_ascii_case(name.trim()));
        match family {
            Some(family) if formula(self, family.name).is_none() && !self.is_of_plugin(family.name) => {
                family.members.to_vec()
            }
            _ => vec![name],
        }
    }
}

pub fn select(settings: &Settings, executor: &Executor, loaded: &[Loaded]) -> Result<Selection> {
    let named = settings.metrics.as_deref().unwrap_or_default();
    let (asked, mut metrics) = (Asked { settings, counting: executor.counting, loaded }, Vec::new());
    for name in named.iter().chain(settings.derived.keys()).flat_map(|name| asked.expand(name)) {
        ask(&mut metrics, &asked, name, &mut Vec::new())?;
    }
    let mut instances = Vec::new();
    for (index, collector) in loaded.iter().enumerate() {
        let is_counter = matches!(collector.origin, Origin::Bundled) && collector.plugin.cost != OPMETER_COST_CLOCK;
        let adds_defaults = named.is_empty() && (executor.defaults == Defaults::All || !is_counter);
        instances.push(offer(&mut metrics, executor, index, collector, adds_defaults)?);
    }
    add_named_work(&mut metrics, executor.counting)?;
    if let Some(unknown) = metrics.iter().find(|metric| metric.source.is_none()) {
        return explain_unknown(unknown, settings, loaded);
    }
    rule_out_what_a_simulator_distorts(&mut metrics);
    for formula in inventory::iter::<Formula>().filter(|formula| formula.is_default && named.is_empty()) {
        let is_counted = |input: &str| metrics.iter().any(|metric| metric.is(input) && metric.counted().is_some());
        if Expression::parse(formula.name, formula.expression)?.inputs().all(is_counted) {
            ask(&mut metrics, &asked, formula.name, &mut Vec::new())?;
        }
    }
    let has_clock = metrics.iter().any(|metric| metric.is(WALL_CLOCK) && metric.counted().is_some());
    let shows_work = named.is_empty() && settings.builtin != Some(false) || executor.counting == Counting::ByUser;
    if has_clock && shows_work {
        for name in work::default_names(executor.counting) {
            if !metrics.iter().any(|metric| metric.is(name)) {
                metrics.push(Chosen::offered(name));
            }
        }
        add_named_work(&mut metrics, executor.counting)?;
    }
    // A table leads with its first metric, so time comes first, and then whatever else is always measured.
    metrics.sort_by_key(|metric| (metric.is_displaced || metric.name != WALL_CLOCK, !metric.is_always_measured()));
    within_limit(&metrics)?;
    Ok(Selection { metrics, instances })
}

fn within_limit(metrics: &[Chosen]) -> Result<()> {
    if metrics.len() > MAX_METRICS {
        fail!(Metric, "more metrics were chosen than the limit of {MAX_METRICS} in one profile");
    }
    Ok(())
}

/// Gives a source to each name of a metric of work that no plugin has taken, and puts a formula's inputs before it.
/// `place` stays where it is after that, so that the inputs which now stand there get their sources next.
fn add_named_work(metrics: &mut Vec<Chosen>, counting: Counting) -> Result<()> {
    let mut place = 0;
    while let Some(metric) = metrics.get(place) {
        if metric.source.is_some() || metric.route.is_some() {
            place += 1;
        } else if let Some(stated) = work::stated(&metric.name) {
            metrics[place].source = Some(Source::Stated(stated.describe(counting)));
            if stated.name == work::FLOOR {
                // The floor is made from these two.
                move_before(metrics, work::BYTES, place);
                move_before(metrics, work::FLOPS, place);
            }
        } else if let Some([name, unit, expression]) = work::formula(&metric.name, counting) {
            let inputs: Vec<String> = Expression::parse(name, expression)?.inputs().map(String::from).collect();
            metrics[place].name = name.into();
            metrics[place].source =
                Some(Source::Derived { unit: unit.into(), expression: expression.into(), inputs: inputs.clone() });
            for input in &inputs {
                move_before(metrics, input, place);
            }
        } else {
            place += 1;
        }
    }
    Ok(())
}

/// Puts a metric of work at `place` in the list, unless it stands before that already.
fn move_before(metrics: &mut Vec<Chosen>, name: &str, place: usize) {
    match metrics.iter().position(|metric| metric.is(name)) {
        Some(later) if later > place => metrics[place..=later].rotate_right(1),
        None if work::stated(name).is_some() => metrics.insert(place, Chosen::offered(name)),
        _ => (),
    }
}

/// The name, unit and expression of a derived metric: the user's own, or else a built-in one. The formulas of work
/// are left to `add_named_work`, so that a plugin's metric of the same name keeps it.
fn formula<'a>(asked: &Asked<'a>, name: &str) -> Option<[&'a str; 3]> {
    let Asked { settings, counting, .. } = *asked;
    let mut own =
        settings.derived.iter().chain(&settings.derived_on_request).map(|(name, text)| [name.trim(), "ratio", text]);
    if let Some(own) = own.find(|[known, ..]| known.eq_ignore_ascii_case(name)) {
        return Some(own);
    }
    let built_in = inventory::iter::<Formula>().find(|formula| formula.name.eq_ignore_ascii_case(name))?;
    let is_in_family = inventory::iter::<Family>().any(|family| family.members.contains(&built_in.name));
    let gives_way = work::formula(name, counting).is_some() || is_in_family && asked.is_of_plugin(name);
    (!gives_way).then_some([built_in.name, built_in.unit, built_in.expression])
}

/// Adds a name, after its inputs if it is derived, and returns its place. `path` holds the formulas that led here.
fn ask(metrics: &mut Vec<Chosen>, asked: &Asked<'_>, written: &str, path: &mut Vec<String>) -> Result<usize> {
    let (name, route) = split_route(written.trim());
    let same_route = |metric: &Chosen| match (&metric.route, route) {
        (Some(known), Some(route)) => known.eq_ignore_ascii_case(route),
        (known, route) => known.is_none() == route.is_none() || !path.is_empty() && route.is_none(),
    };
    if let Some(at) = metrics.iter().position(|metric| metric.is(name) && same_route(metric)) {
        return Ok(at);
    }
    let mut chosen = Chosen { is_named: true, route: route.map(String::from), ..Chosen::offered(name) };
    if let Some([name, unit, expression]) = formula(asked, name).filter(|_| route.is_none()) {
        if path.iter().any(|outer| outer == name) {
            fail!(Config, "derived metric `{name}` depends on itself");
        }
        if path.len() >= 64 {
            fail!(Config, "derived metric `{}` is nested past the limit of 64 levels", path[0]);
        }
        path.push(name.into());
        let inputs: Vec<String> = Expression::parse(name, expression)?.inputs().map(String::from).collect();
        let places = inputs.iter().map(|input| ask(metrics, asked, input, path)).collect::<Result<Vec<_>>>()?;
        path.pop();
        chosen.set = metrics.len() as u32 + 1;
        // Formulas that share an input share one set, since an input is counted in one pass only.
        let joined: Vec<_> = places.iter().map(|&at| metrics[at].set).filter(|&set| set != 0).collect();
        for (at, metric) in metrics.iter_mut().enumerate() {
            if places.contains(&at) || joined.contains(&metric.set) {
                metric.set = chosen.set;
            }
        }
        chosen.name = name.into();
        chosen.source = Some(Source::Derived { unit: unit.into(), expression: expression.into(), inputs });
    }
    metrics.push(chosen);
    within_limit(metrics)?;
    Ok(metrics.len() - 1)
}

/// Creates a collector for the names that are still open, and takes those that it can count.
fn offer(
    metrics: &mut Vec<Chosen>,
    executor: &Executor,
    index: usize,
    collector: &Loaded,
    defaults: bool,
) -> Result<Instance> {
    let name = &collector.plugin.name;
    let mut open = Vec::<(String, u32)>::new();
    for metric in metrics.iter().filter(|metric| metric.is_offered_to(name)) {
        let is_for_adapter = matches!(collector.origin, Origin::Bundled) && work::is_reserved(&metric.name);
        if !is_for_adapter && !open.iter().any(|(known, _)| metric.is(known)) {
            open.push((metric.name.clone(), metric.set));
        }
    }
    let flags = if defaults { OPMETER_REQUEST_DEFAULTS } else { 0 };
    let instance = collector.plugin.create(&open, &collector.options, flags).map_err(|why| collector.error(&why))?;
    for mut declared in instance.metrics.iter().filter(|declared| !declared.is(OPMETER_METRIC_HELPER)).cloned() {
        if declared.needs & (OPMETER_NEEDS_SHAPES | OPMETER_NEEDS_VALUES) != 0
            && let Tensors::Hidden { why } = executor.tensors
        {
            declared.unavailable.get_or_insert(why.into());
        }
        if declared.is(OPMETER_METRIC_ALWAYS) {
            displace_namesakes(metrics, &declared.name, collector);
        }
        let is_available = declared.unavailable.is_none();
        let is_new = !metrics.iter().any(|metric| metric.is(&declared.name) && !metric.is_displaced);
        let is_default = defaults && is_available && !declared.is(OPMETER_METRIC_ON_REQUEST);
        if is_new && (is_default || declared.is(OPMETER_METRIC_ALWAYS)) {
            metrics.push(Chosen::offered(&declared.name));
            within_limit(metrics)?;
        }
        for metric in metrics.iter_mut().filter(|metric| metric.is(&declared.name) && metric.is_offered_to(name)) {
            // When no collector can count a name, the first one's reason stands.
            if is_available || metric.source.is_none() {
                metric.name.clone_from(&declared.name);
                metric.source = Some(Source::Counted(index, declared.clone()));
            }
        }
    }
    Ok(instance)
}

/// Frees a name for a metric that `collector` always measures, so that a plugin or a formula cannot replace it unnoticed.
fn displace_namesakes(metrics: &mut [Chosen], name: &str, collector: &Loaded) {
    for metric in metrics {
        let is_taken = metric.source.is_some() && !metric.is_offered_to(&collector.plugin.name);
        // Between two of the user's own collectors that both always measure it, the first keeps the name.
        let gives_way = matches!(collector.origin, Origin::Bundled) || !metric.is_always_measured();
        if metric.is(name) && is_taken && gives_way {
            metric.is_displaced = true;
        }
    }
}

fn explain_unknown<T>(unknown: &Chosen, settings: &Settings, loaded: &[Loaded]) -> Result<T> {
    let name = &unknown.name;
    if let Some(route) = &unknown.route {
        if !loaded.iter().any(|collector| collector.plugin.name.eq_ignore_ascii_case(route)) {
            fail!(
                Metric,
                "unknown collector in `{name}@{route}`{}",
                suggestion(route, loaded.iter().map(|it| &*it.plugin.name))
            );
        }
        fail!(Metric, "collector `{route}` has no metric `{name}` (`opmeter list` shows every metric)");
    }
    let catalog = crate::catalog::of(settings, loaded)?;
    let known = catalog.iter().flat_map(|collector| &collector.metrics).map(|(metric, _)| &*metric.name);
    let known = known.chain(inventory::iter::<Family>().map(|family| family.name));
    fail!(Metric, "unknown metric `{name}`{} (`opmeter list` shows every metric)", suggestion(name, known))
}

fn rule_out_what_a_simulator_distorts(metrics: &mut Vec<Chosen>) {
    if !metrics.iter().filter_map(Chosen::counted).any(|(_, declared)| declared.is(OPMETER_METRIC_SIMULATED)) {
        return;
    }
    metrics.retain_mut(|metric| match &mut metric.source {
        Some(Source::Counted(_, declared))
            if declared.decoder.is_difference && !declared.is(OPMETER_METRIC_SIMULATED) =>
        {
            declared.unavailable =
                Some("it would measure the simulator, not the model; take it in a run without simulation".into());
            metric.is_named || declared.is(OPMETER_METRIC_ALWAYS)
        }
        _ => true,
    });
}
