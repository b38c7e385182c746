//! Everything that is decided before the first call.

use crate::config::Settings;
use crate::derived::split_route;
use crate::loader::load_all;
use crate::report::{Aggregation, Availability, Metric};
use crate::select::{Selection, Source, select};
use crate::{Result, fail};
use opmeter_sdk::abi::*;
use opmeter_sdk::host::{Declared, Decoder, Instance};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// A collector that counts something.
pub struct Member {
    pub instance: Arc<Instance>,
    /// Where its slots start in an event of the log.
    pub offset: usize,
    pub is_retired: AtomicBool,
}

/// A metric that is counted.
#[derive(Clone, Copy)]
pub struct Column {
    /// Its place among the columns.
    pub index: usize,
    /// Its place in `Plan::metrics`.
    pub metric: usize,
    pub decoder: Decoder,
    /// Whether a nested call's value is taken from its parent's.
    pub is_nested: bool,
    /// Whether it sees the work of other calling threads.
    pub is_shared: bool,
}

/// What one run measures.
#[derive(Default)]
pub struct Pass {
    /// Members from the dearest to the cheapest, each with its own number for this pass.
    pub members: Vec<(usize, u32)>,
    pub columns: Vec<Column>,
    pub needs: u32,
}

#[derive(Default)]
pub struct Plan {
    pub metrics: Vec<Metric>,
    pub members: Vec<Member>,
    pub columns: Vec<Column>,
    pub passes: Vec<Pass>,
    /// Slots in one event of the log: a header, then each member's.
    pub width: usize,
    /// The counter in nanoseconds that is always measured. It gives start times.
    pub clock: Option<Column>,
    pub is_simulated: bool,
    pub notes: Vec<String>,
}

impl Plan {
    pub fn new(settings: &Settings) -> Result<Self> {
        let loaded = load_all(settings)?;
        let Selection { metrics: chosen, instances } = select(settings, &loaded)?;
        let mut plan = Self { width: 1, ..Self::default() };

        let mut member_of = Vec::new();
        for (index, (instance, collector)) in instances.into_iter().zip(&loaded).enumerate() {
            member_of.push(plan.members.len());
            let is_its = |source: &Source| matches!(source, Source::Counted(owner, _) if *owner == index);
            if chosen.iter().filter_map(|metric| metric.counted()).any(|(owner, _)| owner == index) {
                let offset = plan.width;
                plan.width += instance.metrics.len();
                plan.members.push(Member { instance: Arc::new(instance), offset, is_retired: AtomicBool::new(false) });
            } else if collector.is_file && !chosen.iter().filter_map(|metric| metric.source.as_ref()).any(is_its) {
                plan.notes.push(format!("{} measured nothing: none of its metrics was chosen", collector.origin));
            }
        }

        let mut groups = Vec::new();
        for metric in &chosen {
            let mut described = match &metric.source {
                Some(Source::Counted(owner, declared)) => describe(&loaded[*owner].plugin.name, declared),
                Some(Source::Derived { unit, expression, inputs }) => describe_derived(
                    &metric.name,
                    unit,
                    expression,
                    inputs.iter().map(String::as_str),
                    plan.metrics.iter(),
                ),
                None => continue,
            };
            if chosen.iter().filter(|other| other.name.eq_ignore_ascii_case(&metric.name)).count() > 1 {
                described.name = format!("{}@{}", described.name, described.collector);
                if plan.metrics.iter().any(|known| known.name == described.name) {
                    continue;
                }
            }
            if let (Some(reason), true) = (&described.reason, metric.is_named && settings.strict == Some(true)) {
                fail!(Metric, "`{}` cannot be counted: {reason}", described.name);
            }
            if let Some((owner, declared)) = metric.counted() {
                groups.push((owner, declared.pass));
                plan.add_column(declared, plan.members[member_of[owner]].offset);
            }
            plan.metrics.push(described);
        }

        for scheduled in crate::passes::schedule(&chosen) {
            let mut pass = Pass::default();
            for group in scheduled {
                pass.members.push((member_of[group.collector], group.pass));
                pass.columns
                    .extend(plan.columns.iter().filter(|column| groups[column.index] == (group.collector, group.pass)));
                pass.needs |= group.needs;
            }
            pass.members.sort_by_key(|&(member, _)| std::cmp::Reverse(plan.members[member].instance.plugin.cost));
            plan.passes.push(pass);
        }
        plan.note_inputs_that_are_apart(&chosen);
        Ok(plan)
    }

    /// Adds the column of the metric that is pushed next.
    fn add_column(&mut self, declared: &Declared, offset: usize) {
        let column = Column {
            index: self.columns.len(),
            metric: self.metrics.len(),
            decoder: declared.decoder.shifted(offset),
            is_nested: declared.decoder.is_difference && declared.aggregation == OPMETER_AGGREGATE_SUM,
            is_shared: !matches!(declared.scope, OPMETER_SCOPE_THREAD),
        };
        if declared.is(OPMETER_METRIC_ALWAYS) && declared.unit == "ns" && column.is_nested {
            self.clock.get_or_insert(column);
        }
        self.is_simulated |= declared.is(OPMETER_METRIC_SIMULATED);
        self.columns.push(column);
    }

    fn note_inputs_that_are_apart(&mut self, chosen: &[crate::select::Chosen]) {
        for metric in chosen {
            let Some(Source::Derived { inputs, .. }) = &metric.source else { continue };
            let is_input = |column: &&Column| {
                inputs.iter().any(|input| input.eq_ignore_ascii_case(&self.metrics[column.metric].name))
            };
            let all = self.columns.iter().filter(is_input).count();
            if !self.passes.iter().any(|pass| pass.columns.iter().filter(is_input).count() == all) {
                self.notes.push(format!(
                    "the inputs of `{}` do not fit into one pass, so they come from different runs",
                    metric.name
                ));
            }
        }
    }
}

fn availability(reason: &Option<String>) -> Availability {
    if reason.is_some() { Availability::Unavailable } else { Availability::Available }
}

pub fn describe(collector: &str, declared: &Declared) -> Metric {
    const SCOPES: [&str; 5] = ["thread", "threads", "process", "device", "system"];
    const AGGREGATIONS: [Aggregation; 4] = [Aggregation::Sum, Aggregation::Min, Aggregation::Max, Aggregation::Mean];
    Metric {
        name: declared.name.clone(),
        unit: declared.unit.clone(),
        collector: collector.into(),
        status: availability(&declared.unavailable),
        reason: declared.unavailable.clone(),
        scope: SCOPES.get(declared.scope as usize).map(ToString::to_string),
        aggregation: AGGREGATIONS.get(declared.aggregation as usize).copied().unwrap_or_default(),
        scale: Some(declared.decoder.scale).filter(|&scale| scale != 1.0),
        ..Metric::default()
    }
}

pub fn describe_derived<'a>(
    name: &str,
    unit: &str,
    expression: &str,
    mut inputs: impl Iterator<Item = &'a str>,
    known: impl Iterator<Item = &'a Metric> + Clone,
) -> Metric {
    let counts = |input: &str, metric: &Metric| {
        metric.reason.is_none() && split_route(&metric.name).0.eq_ignore_ascii_case(split_route(input).0)
    };
    let lacking = inputs.find(|input| !known.clone().any(|metric| counts(input, metric)));
    let reason = lacking.map(|input| format!("its input `{input}` is unavailable"));
    Metric {
        name: name.into(),
        unit: unit.into(),
        collector: "derived".into(),
        status: availability(&reason),
        reason,
        aggregation: Aggregation::None,
        expression: Some(expression.into()),
        ..Metric::default()
    }
}
