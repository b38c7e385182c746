//! Every metric that could be asked for, and whether this machine can count it.

use crate::config::{Config, Settings};
use crate::derived::{Expression, Formula};
use crate::describe::{describe, describe_derived};
use crate::error::Result;
use crate::executor::Counting;
use crate::loader::{Loaded, load_all};
use crate::report::Metric;
use crate::work;
use opmeter_sdk::abi::{OPMETER_METRIC_HELPER, OPMETER_REQUEST_LIST};

/// What one collector offers.
pub struct Catalog {
    /// The collector's name, or `derived`.
    pub name: String,
    /// One line about it.
    pub description: String,
    /// Each option's name, default and help.
    pub options: Vec<[String; 3]>,
    /// Each metric, with one line about it.
    pub metrics: Vec<(Metric, String)>,
}

/// Asks each collector for everything that it knows.
pub fn catalog(config: Config) -> Result<Vec<Catalog>> {
    let config = config.resolve()?;
    of(&config.settings, &load_all(&config)?)
}

pub fn of(settings: &Settings, loaded: &[Loaded]) -> Result<Vec<Catalog>> {
    let mut all = Vec::<Catalog>::new();
    for collector in loaded {
        let plugin = collector.plugin.clone();
        let instance =
            plugin.create(&[], &collector.options, OPMETER_REQUEST_LIST).map_err(|why| collector.error(&why))?;
        let shown = instance.metrics.iter().filter(|declared| !declared.is(OPMETER_METRIC_HELPER));
        let metrics = shown.map(|declared| (describe(&plugin.name, declared), declared.description.clone())).collect();
        all.push(Catalog { name: plugin.name, description: plugin.description, options: plugin.options, metrics });
    }
    let of_work = work::STATED.iter().map(|stated| (stated.describe(Counting::ByFormula), stated.description.into()));
    all.push(Catalog {
        name: "work".into(),
        description: "Counted by formula under ONNX Runtime, tract and TVM".into(),
        options: Vec::new(),
        metrics: of_work.collect(),
    });
    let mut built_in: Vec<_> = inventory::iter::<Formula>().map(|it| (it.name, it.unit, it.expression)).collect();
    built_in.retain(|(name, ..)| !work::is_reserved(name));
    built_in.extend(work::FORMULAS.map(<(_, _, _)>::from));
    built_in.sort_unstable();
    let own = settings
        .derived
        .iter()
        .chain(&settings.derived_on_request)
        .map(|(name, text)| (name.as_str(), "ratio", text.as_str()));
    let mut metrics = Vec::<(Metric, String)>::new();
    for (name, unit, text) in built_in.into_iter().chain(own) {
        let known = all.iter().flat_map(|collector| &collector.metrics).chain(&metrics).map(|(metric, _)| metric);
        let metric = describe_derived(name, unit, text, Expression::parse(name, text)?.inputs(), known);
        metrics.push((metric, text.into()));
    }
    all.push(Catalog {
        name: "derived".into(),
        description: "Computed from other metrics".into(),
        options: Vec::new(),
        metrics,
    });
    Ok(all)
}
