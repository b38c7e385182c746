//! The parts of a report that do not come from statistics: its metrics, its configuration and its notes.

use crate::derived::derive;
use crate::estimates::mark_estimates;
use crate::executor::HookCost;
use crate::lock::lock;
use crate::note::Note;
use crate::report::{Report, Total};
use crate::session::{Overhead, Session};
use indexmap::IndexMap;
use procfs::{CpuInfo, Current};
use std::sync::LazyLock;

/// The processor's name, and how many CPUs this process may use.
static MACHINE: LazyLock<String> = LazyLock::new(|| {
    let processor = CpuInfo::current().ok();
    let name = processor.as_ref().and_then(|processor| processor.model_name(0)).unwrap_or(std::env::consts::ARCH);
    format!("{name} ({} CPUs)", std::thread::available_parallelism().map_or(1, usize::from))
});

/// A report with no rows yet, whose totals are all missing.
pub fn empty_report(session: &Session) -> Report {
    let plan = &session.plan;
    let mut report = Report {
        metrics: plan.metrics.clone(),
        totals: plan.metrics.iter().map(|metric| (metric.name.clone(), Total::missing())).collect(),
        configuration: lock(&session.configuration).clone(),
        ..Report::default()
    };
    report.configuration.insert("machine".into(), MACHINE.as_str().into());
    for (collector, options) in &session.settings.collectors {
        for (key, value) in options {
            report.configuration.insert(format!("{collector}.{key}"), value.as_str().into());
        }
    }
    for note in notes_of(session) {
        note.add_to(&mut report);
    }
    add_overheads(session, &mut report);
    report
}

/// Marks estimates, computes the derived metrics, and puts the configuration in the order that saving gives it.
pub fn finish(mut report: Report) -> Report {
    mark_estimates(&mut report);
    derive(&mut report);
    report.configuration.sort_keys();
    report
}

/// Adds the machine's peaks, the roofs and the findings to a report. A front end registers it with `inventory`.
pub struct Explainer(pub fn(&mut Report));

inventory::collect!(Explainer);

pub fn explained(mut report: Report) -> Report {
    for Explainer(explain) in inventory::iter::<Explainer> {
        explain(&mut report);
    }
    report
}

fn notes_of(session: &Session) -> Vec<Note> {
    let plan = &session.plan;
    let mut unavailable_by_reason = IndexMap::<&String, Vec<String>>::new();
    for metric in &plan.metrics {
        if let Some(reason) = &metric.reason {
            unavailable_by_reason.entry(reason).or_default().push(metric.name.clone());
        }
    }
    let mut notes = Vec::new();
    for (reason, metrics) in unavailable_by_reason {
        notes.push(Note::Unavailable { metrics, reason: reason.clone() });
    }
    notes.extend(plan.notes.iter().cloned());
    notes.extend(plan.members.iter().flat_map(|member| member.instance.notes()).map(Note::Text));
    notes.extend(lock(&session.notes).iter().cloned());
    notes.extend(lock(&session.run_notes).iter().cloned());
    notes
}

fn add_overheads(session: &Session, report: &mut Report) {
    let with_executor = lock(&session.overhead_with_executor).clone();
    if let (HookCost::AlsoItsOwn { from } | HookCost::AddedToOurs { from }, None) =
        (session.executor.hook_cost, &with_executor)
    {
        Note::ExecutorCostUnknown { from }.add_to(report);
    }
    let with_executor = with_executor.unwrap_or_default();
    let collector_costs = lock(&session.collector_costs).clone();
    for (column, own) in session.plan.columns.iter().zip(lock(&session.overhead).iter()) {
        let metric = &mut report.metrics[column.metric];
        metric.collector_cost = collector_costs[column.role.member];
        let overhead = match (session.executor.hook_cost, *own, with_executor.get(&metric.name).copied()) {
            (HookCost::AddedToOurs { .. }, Some(own), Some(its)) => {
                Some(Overhead { inside: own.inside + its.inside, outside: own.outside + its.outside })
            }
            (HookCost::AddedToOurs { .. }, own, _) => own,
            (_, own, with_executor) => with_executor.or(own),
        };
        if let Some(overhead) = overhead {
            metric.overhead = Some(overhead.inside);
            metric.parent_overhead = Some(overhead.outside);
        }
    }
}
