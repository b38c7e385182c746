//! Whether the times of a phase can be believed: the findings about the machine and about the profiler.

use super::figures::{PhaseFigures, RowFigures};
use super::words::{names, percent, subject};
use crate::text::time;
use opmeter_core::report::{Finding, FindingKind};

/// CPU time over wall time, below which the run was kept from its CPU.
const LEAST_CPU: f64 = 0.75;
/// The share of their time that threads may wait for a CPU on a machine that is not busy.
const MOST_WAIT: f64 = 0.2;
/// Runs that got this share of all the CPU time that they could have were not kept waiting, so the waits were between them.
const FULL_CPU: f64 = 0.9;
/// From this share on, threads that got all the CPU time are still waiting: there are more of them than CPUs.
const CROWDED_WAIT: f64 = 0.3;
/// The share of a run from which the profiler's cost dominates it.
const DOMINATING: f64 = 0.5;
/// Unprofiled runs may be faster by chance, so calibration must account for this share of a run too.
const LEAST_CALIBRATED: f64 = 0.15;

/// When there is one, the phase gets no other finding.
pub fn busy_machine(phase: &PhaseFigures<'_>) -> Option<Finding> {
    // A host that waits for a device is not on its CPU either.
    let on_cpu = phase.threads_used.filter(|&used| used < LEAST_CPU && phase.rows.iter().all(|row| row.is_on_host));
    let could_have = if phase.sees_all_threads { f64::from(phase.threads) } else { 1.0 };
    let had_its_cpus = phase.threads_used.is_some_and(|used| used >= FULL_CPU * could_have);
    let waited = phase.cpu_wait.filter(|&share| share >= if had_its_cpus { CROWDED_WAIT } else { MOST_WAIT });

    let (share, evidence) = match (waited, on_cpu) {
        (Some(waited), _) => {
            let evidence =
                format!("its threads waited for a CPU for {} of the time that they wanted one", percent(waited));
            (waited.max(1.0 - on_cpu.unwrap_or(1.0)), format!("The machine was busy: {evidence}."))
        }
        (None, Some(used)) => {
            let (wall, cpu) = (time(phase.measured_time), time(phase.measured_time * used));
            let causes = "the machine was busy, a CPU quota held it back, or it waited for a lock or a file";
            let subject = if phase.has_runs { "A run" } else { "The work outside runs" };
            (1.0 - used, format!("{subject} takes {wall}, but is on a CPU for only {cpu}: {causes}."))
        }
        (None, None) => return None,
    };
    let text = format!(
        "{evidence} Such times say nothing of the kernels, so they get no verdict. Measure again on a quiet machine, \
         with no more threads in all than it has CPUs."
    );
    Some(Finding::new(FindingKind::Disturbed, names(&Vec::from_iter(&phase.rows)), share, text))
}

/// For the rows that rank high only through a few calls.
pub fn slow_calls(phase: &PhaseFigures<'_>) -> Option<Finding> {
    let mut rows: Vec<&RowFigures<'_>> = phase.rows.iter().filter(|row| row.lost_time > 0.0).collect();
    if rows.is_empty() {
        return None;
    }
    rows.sort_by(|a, b| b.lost_time.total_cmp(&a.lost_time));
    let lost: f64 = rows.iter().map(|row| row.lost_time).sum();
    let text = format!(
        "A few slow calls of {} add {} to the mean run, as a cold start or other work on the machine does. The other \
         findings go by the median call of these rows. Sort by `median`, or raise `warmup` and `runs`.",
        subject(&rows),
        time(lost),
    );
    Some(Finding::new(FindingKind::Disturbed, names(&rows), lost / phase.measured_time, text))
}

/// When there is one, the phase gets no verdict on a kernel.
pub fn profiler_overhead(phase: &PhaseFigures<'_>) -> Option<Finding> {
    let calibrated = (phase.overhead / phase.measured_time).min(1.0);
    let measured = phase.clock.slowdown().map(|slowdown| 1.0 - 1.0 / slowdown);
    let share = measured.unwrap_or(calibrated);
    if share < DOMINATING || calibrated < LEAST_CALIBRATED {
        return None;
    }
    let evidence = match measured {
        Some(share) => {
            format!("a profiled run takes {:.1} times as long as one with the hooks off", 1.0 / (1.0 - share))
        }
        None => format!("by calibration, the hooks take {} of {}", time(phase.overhead), time(phase.measured_time)),
    };
    let remedy = if phase.is_function() {
        "Raise `number`, so that the collectors go around many calls."
    } else {
        "The model itself does not lose this time. Use larger inputs or fewer counters (`-e roof`) for a verdict, and \
         quote the unprofiled latency."
    };
    let text = format!("The profiler's own cost dominates: {evidence}. So the kernels get no verdict. {remedy}");
    let rows = Vec::from_iter(phase.rows.iter().filter(|row| row.is_too_short));
    Some(Finding::new(FindingKind::ProfilerOverhead, names(&rows), share, text))
}
