//! Everything that is decided before the first call: who counts what, in which pass, and where in the log.

use crate::config::Config;
use crate::describe::{describe, describe_derived};
use crate::error::Result;
use crate::executor::{Executor, Tensors};
use crate::fail;
use crate::loader::{Loaded, Origin, load_all};
use crate::note::Note;
use crate::report::{Metric, WALL_CLOCK};
use crate::select::{Chosen, Selection, Source, select};
use crate::work::is_stated;
use opmeter_sdk::abi::*;
use opmeter_sdk::host::{Declared, Decoder, Instance};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// The columns that every row has beside its metrics, in a data frame.
const ROW_COLUMNS: [&str; 5] = ["name", "op", "device", "shapes", "calls"];

/// A collector that counts something.
pub struct Member {
    pub instance: Arc<Instance>,
    /// Its place among the loaded collectors.
    collector: usize,
    /// Where its slots start in an event of the log.
    pub offset: usize,
    /// Whether it may read a call's site when it stops, so that the site must be known by then.
    pub reads_site: bool,
    pub is_retired: AtomicBool,
}

/// A collector's part in one pass.
#[derive(Clone, Copy, PartialEq)]
pub struct Role {
    /// The collector's place in `Plan::members`.
    pub member: usize,
    /// The collector's own number for the metrics that it counts in this pass.
    pub own_pass: u32,
}

/// A metric that is counted.
#[derive(Clone, Copy)]
pub struct Column {
    /// Its place in `Plan::columns`.
    pub index: usize,
    /// Its place in `Plan::metrics`.
    pub metric: usize,
    pub decoder: Decoder,
    /// Whether a call's value holds those of the calls nested in it, and a run's value those of all its calls.
    pub is_nested: bool,
    /// Whether it sees the work of other calling threads.
    pub is_shared: bool,
    pub role: Role,
}

/// What one run measures.
#[derive(Default)]
pub struct Pass {
    /// From the dearest collector to the cheapest.
    pub roles: Vec<Role>,
    pub columns: Vec<Column>,
    /// `OPMETER_NEEDS_` flags.
    pub needs: u32,
}

#[derive(Default)]
pub struct Plan {
    /// Every metric of the report, counted or not.
    pub metrics: Vec<Metric>,
    pub members: Vec<Member>,
    pub columns: Vec<Column>,
    pub passes: Vec<Pass>,
    /// Slots in one event of the log: a header, then each member's.
    pub width: usize,
    /// The column of the wall clock, which gives start times.
    pub clock: Option<Column>,
    pub is_simulated: bool,
    /// Whether a metric of work was chosen, and can be had.
    pub counts_work: bool,
    pub notes: Vec<Note>,
}

impl Plan {
    pub fn new(config: &Config, executor: &Executor) -> Result<Self> {
        let loaded = load_all(config)?;
        let Selection { metrics: chosen, instances } = select(&config.settings, executor, &loaded)?;
        let mut plan = Self { width: 1, ..Self::default() };
        plan.add_members(instances, &loaded, &chosen);
        for metric in &chosen {
            let Some(described) = plan.describe(metric, &loaded, &chosen) else { continue };
            if let Some(reason) = &described.reason
                && metric.is_named
                && config.settings.strict == Some(true)
            {
                fail!(Metric, "`{}` cannot be counted: {reason}", described.name);
            }
            if let Some((collector, declared)) = metric.counted() {
                plan.add_column(&described.name, collector, declared);
            }
            plan.counts_work |= is_stated(&described) && described.reason.is_none();
            plan.metrics.push(described);
        }
        plan.add_passes(&chosen);
        plan.note_inputs_in_different_passes(&chosen);
        if let Tensors::Partly { caveat } = executor.tensors
            && plan.needs() & OPMETER_NEEDS_SHAPES != 0
        {
            plan.notes.push(Note::Text(caveat.into()));
        }
        Ok(plan)
    }

    /// The `OPMETER_NEEDS_` flags of all passes together.
    pub fn needs(&self) -> u32 {
        self.passes.iter().fold(0, |needs, pass| needs | pass.needs)
    }

    /// Whether a run's own window in this column holds the work of other threads too, as elapsed time does.
    pub fn spans_threads(&self, column: &Column) -> bool {
        column.is_nested && (column.is_shared || self.clock.is_some_and(|clock| clock.index == column.index))
    }

    pub fn name_of(&self, column: &Column) -> String {
        self.metrics[column.metric].name.clone()
    }

    /// Keeps the collectors that count a chosen metric, and gives each its slots in the log.
    fn add_members(&mut self, instances: Vec<Instance>, loaded: &[Loaded], chosen: &[Chosen]) {
        for (collector, instance) in instances.into_iter().enumerate() {
            let is_its =
                |metric: &&Chosen| matches!(metric.source, Some(Source::Counted(owner, _)) if owner == collector);
            let its_metrics: Vec<_> = chosen.iter().filter(is_its).collect();
            if its_metrics.iter().any(|metric| metric.counted().is_some()) {
                let offset = self.width;
                self.width += instance.metrics.len();
                let reads_site = instance.plugin.cost != OPMETER_COST_CLOCK
                    && !instance.metrics.iter().all(|metric| metric.is(OPMETER_METRIC_IGNORES_SITE));
                let (instance, is_retired) = (Arc::new(instance), AtomicBool::new(false));
                self.members.push(Member { instance, collector, offset, reads_site, is_retired });
            } else if its_metrics.is_empty() && matches!(loaded[collector].origin, Origin::Plugin(_)) {
                self.notes.push(Note::PluginUnused { plugin: loaded[collector].title() });
            }
        }
    }

    /// The metric as the report shows it, under a name that no other has. `None` if the plan has it already.
    fn describe(&mut self, metric: &Chosen, loaded: &[Loaded], chosen: &[Chosen]) -> Option<Metric> {
        let mut described = match metric.source.as_ref()? {
            Source::Counted(collector, declared) => describe(&loaded[*collector].plugin.name, declared),
            Source::Stated(described) => described.clone(),
            Source::Derived { unit, expression, inputs } => {
                describe_derived(&metric.name, unit, expression, inputs.iter().map(String::as_str), self.metrics.iter())
            }
        };
        let name = described.name.clone();
        let shown_as = format!("{name}@{}", described.collector);
        let namesakes = chosen.iter().filter(|other| !other.is_displaced && other.name.eq_ignore_ascii_case(&name));
        // Namesakes from several collectors are all told apart, except that the first clock keeps its plain name.
        let is_first_clock = name == WALL_CLOCK
            && self.metrics.iter().all(|known| known.name != name || known.collector == described.collector);
        if metric.is_displaced || namesakes.count() > 1 && !is_first_clock {
            described.name.clone_from(&shown_as);
        }
        if self.metrics.iter().any(|known| known.name == described.name) {
            return None;
        }
        if metric.is_displaced {
            self.notes.push(Note::MetricDisplaced { name, shown_as });
        } else if ROW_COLUMNS.contains(&described.name.as_str()) {
            self.notes.push(Note::MetricNamedLikeAColumn { name, shown_as });
        }
        Some(described)
    }

    fn member_of(&self, collector: usize) -> usize {
        self.members.partition_point(|member| member.collector < collector)
    }

    /// Adds the column of the metric that is pushed next.
    fn add_column(&mut self, name: &str, collector: usize, declared: &Declared) {
        let member = self.member_of(collector);
        let column = Column {
            index: self.columns.len(),
            metric: self.metrics.len(),
            decoder: declared.decoder.shifted(self.members[member].offset),
            is_nested: declared.decoder.is_difference && declared.aggregation == OPMETER_AGGREGATE_SUM,
            is_shared: declared.scope != OPMETER_SCOPE_THREAD,
            role: Role { member, own_pass: declared.pass },
        };
        if name == WALL_CLOCK && declared.unit == "ns" && declared.decoder.scale == 1.0 && column.is_nested {
            self.clock = Some(column);
        }
        self.is_simulated |= declared.is(OPMETER_METRIC_SIMULATED);
        self.columns.push(column);
    }

    fn add_passes(&mut self, chosen: &[Chosen]) {
        for groups in crate::passes::schedule(chosen) {
            let mut pass = Pass::default();
            for group in groups {
                let role = Role { member: self.member_of(group.collector), own_pass: group.pass };
                pass.roles.push(role);
                pass.columns.extend(self.columns.iter().filter(|column| column.role == role));
                pass.needs |= group.needs;
            }
            pass.roles.sort_by_key(|role| std::cmp::Reverse(self.members[role.member].instance.plugin.cost));
            self.passes.push(pass);
        }
    }

    fn note_inputs_in_different_passes(&mut self, chosen: &[Chosen]) {
        for metric in chosen {
            let Some(Source::Derived { inputs, .. }) = &metric.source else { continue };
            let is_input = |column: &&Column| {
                inputs.iter().any(|input| input.eq_ignore_ascii_case(&self.metrics[column.metric].name))
            };
            let all = self.columns.iter().filter(is_input).count();
            if !self.passes.iter().any(|pass| pass.columns.iter().filter(is_input).count() == all) {
                self.notes.push(Note::InputsInDifferentPasses { metric: metric.name.clone() });
            }
        }
    }
}
