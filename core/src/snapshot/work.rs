//! Giving rows the work that their adapter stated.

use crate::flow::Flow;
use crate::report::{Metric, Row};
use crate::site::{SiteData, SiteId, SiteInfo};
use crate::stats::RowCalls;
use crate::work::{Amount, AmountSum, BYTES, FLOPS, LIVE_BYTES, OUTPUT_BYTES, WorkSums, is_stated};
use hashbrown::HashMap;
use std::sync::Arc;

/// The live bytes of some rows, by their sites.
pub type LiveBytes = HashMap<SiteId, AmountSum>;

/// The work of a row's counted calls: as it came with each call, or else as it was stated for their shapes.
pub fn work_of(calls: &RowCalls, site: &SiteData) -> Option<WorkSums> {
    match &calls.details {
        Some(details) => Some(details.work),
        None => site.work.get().map(|work| WorkSums::of(work, calls.counted)),
    }
}

/// Fills in a row's metrics of work, but for the floor, which needs the machine's peaks.
pub fn add_work(row: &mut Row, work: &WorkSums, live: Option<&AmountSum>, metrics: &[Metric], runs: u64) {
    for (place, metric) in metrics.iter().enumerate().filter(|(_, metric)| is_stated(metric) && metric.reason.is_none())
    {
        row.work = work.of_mean_call();
        let sum = match metric.name.as_str() {
            FLOPS => Some(&work.flops),
            BYTES => Some(&work.bytes),
            OUTPUT_BYTES => Some(&work.output_bytes),
            LIVE_BYTES => live,
            _ => None,
        };
        if let Some(sum) = sum {
            row.values[place] = sum.value(runs, metric.is_additive());
        }
    }
}

/// What the rows of one name, which differ in their shapes, have in common.
type Family = *const SiteInfo;

/// The calls of a family in one phase.
#[derive(Default)]
struct Called {
    calls: u64,
    outputs: Option<AmountSum>,
    /// How many steps of the flow are of this family, and the most that is live at any of them.
    steps: u64,
    most_live: u64,
}

/// The live bytes of the rows of one phase. Where a name had outputs of several sizes, the greatest stands for all.
pub fn live_bytes(flow: &Flow, rows: &[&RowCalls], sites: &[Arc<SiteData>], runs: u64) -> LiveBytes {
    let mut families = HashMap::<Family, Called>::new();
    for calls in rows {
        let called = families.entry(Arc::as_ptr(&sites[calls.site.0].info)).or_default();
        called.calls += calls.counted;
        match (&mut called.outputs, work_of(calls, &sites[calls.site.0])) {
            (Some(outputs), Some(work)) => outputs.add(&work.output_bytes),
            (outputs, work) => *outputs = outputs.or(work.map(|work| work.output_bytes)),
        }
    }
    let of_steps = Vec::from_iter(flow.steps.iter().map(|step| Arc::as_ptr(&step.site.0.info)));
    let greatest = |family| Some(families.get(family)?.outputs?.greatest());
    let outputs = Vec::from_iter(of_steps.iter().map(|family| greatest(family).unwrap_or_default()));

    let mut is_exact = true;
    for (family, live) in of_steps.iter().zip(flow.live_bytes(&outputs)) {
        let called = families.entry(*family).or_default();
        called.steps += 1;
        called.most_live = called.most_live.max(live.number().unwrap_or(0));
        is_exact &= matches!(live, Amount::Exact(_));
    }
    // The flow is that of one run. Others may have taken another branch, or made calls that it does not have.
    let is_as_in_flow = |called: &Called| match called.steps {
        0 => called.outputs.is_some_and(|outputs| outputs.greatest() == Amount::Exact(0)),
        steps => called.calls == steps.saturating_mul(runs),
    };
    is_exact &= families.values().all(is_as_in_flow);

    let mut live = LiveBytes::new();
    for calls in rows {
        let called = &families[&Arc::as_ptr(&sites[calls.site.0].info)];
        if called.steps > 0 {
            let bytes = if is_exact { Amount::Exact(called.most_live) } else { Amount::Estimated(called.most_live) };
            live.insert(calls.site, AmountSum::of(bytes, calls.counted));
        }
    }
    live
}
