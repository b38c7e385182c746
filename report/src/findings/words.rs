//! The text of a finding: its rows, the evidence, the bound, and what to try.

use super::causes::{Cause, Stake, floor};
use super::figures::{LLAMA, PhaseFigures, RowFigures, Slots};
use crate::text::{count, size, time};
use indexmap::{IndexMap, IndexSet};
use opmeter_core::report::Finding;

/// How many operators a text names.
const MOST_NAMED: usize = 3;
const CACHE_LINE: f64 = 64.0;

type Rows<'a> = [&'a RowFigures<'a>];

pub fn percent(share: f64) -> String {
    if share < 0.095 { format!("{:.1}%", 100.0 * share) } else { format!("{:.0}%", 100.0 * share) }
}

/// Each name once, in the order of the rows.
pub fn names(rows: &Rows<'_>) -> Vec<String> {
    IndexSet::<&str>::from_iter(rows.iter().map(|row| row.name)).into_iter().map(String::from).collect()
}

/// One row by its name, and several by their operators, slowest first.
pub fn subject(rows: &Rows<'_>) -> String {
    let names = names(rows);
    if let [only] = &names[..] {
        return format!("`{only}`");
    }
    let mut by_operator = IndexMap::<&str, f64>::new();
    for row in rows {
        *by_operator.entry(row.op).or_default() += row.time;
    }
    by_operator.sort_by(|_, a, _, b| b.total_cmp(a));
    let mut operators = Vec::from_iter(by_operator.keys().take(MOST_NAMED).map(|operator| format!("`{operator}`")));
    if by_operator.len() > MOST_NAMED {
        operators.push("others".into());
    }
    let last = operators.pop().unwrap_or_default();
    let listed = if operators.is_empty() { last } else { format!("{} and {last}", operators.join(", ")) };
    format!("{} rows of {listed}", count(names.len() as f64))
}

/// The sums of some rows that share a cause.
struct Group<'a> {
    rows: &'a Rows<'a>,
    phase: &'a PhaseFigures<'a>,
    time: f64,
}

pub fn finding(cause: Cause, rows: &Rows<'_>, phase: &PhaseFigures<'_>) -> Finding {
    let Stake { time: at_stake, bound } = Stake::of(cause, rows, phase);
    let group = Group { rows, phase, time: at_stake };
    let verb = if names(rows).len() == 1 { "takes" } else { "take" };
    let whole = if phase.has_runs { "a run" } else { "the calls outside runs" };
    let part =
        if phase.is_function() { String::new() } else { format!(", {} of {whole}", percent(group.time / phase.time)) };
    let text = format!(
        "{} {verb} {}{part}.{}{} {} could win up to {}. {}",
        subject(rows),
        time(group.time),
        group.evidence(cause).map(|sentence| format!(" {sentence}")).unwrap_or_default(),
        group.counters(cause).unwrap_or_default(),
        removal(cause),
        time(bound),
        advice(cause, phase, &group),
    );
    Finding::new(cause.kind(), names(rows), bound / phase.time, text)
}

impl Group<'_> {
    /// `None` unless every row has the figure.
    fn sum(&self, of: impl Fn(&RowFigures<'_>) -> Option<f64>) -> Option<f64> {
        self.rows.iter().map(|row| of(row)).sum()
    }

    fn calls(&self) -> f64 {
        self.rows.iter().map(|row| row.calls).sum()
    }

    fn gflops(&self) -> Option<f64> {
        Some(self.sum(|row| row.flops)? / self.time)
    }

    fn bandwidth(&self) -> Option<f64> {
        Some(self.sum(|row| row.bytes)? / self.time)
    }

    fn threads(&self) -> String {
        match self.phase.threads {
            _ if self.phase.has_several_peaks => "average over the merged reports".into(),
            1 => "1 thread".into(),
            threads => format!("{threads} threads"),
        }
    }

    /// As in "62 GFLOP/s, 63% of the 98 GFLOP/s that ...".
    fn against_float_peak(&self) -> Option<String> {
        let (rate, share) = (self.gflops()?, self.sum(|row| row.compute_floor)? / self.time);
        let (peak, threads) = (count(rate / share), self.threads());
        Some(format!("{} GFLOP/s, {} of the float32 peak of {peak} on {threads}", count(rate), percent(share)))
    }

    fn against_bandwidth(&self) -> Option<String> {
        let (rate, share) = (self.bandwidth()?, self.sum(|row| row.memory_floor)? / self.time);
        let (limit, level) = (count(rate / share), self.rows.first()?.level);
        // The line on tokens gives the limit of memory alone, and the two must not seem to disagree.
        let is_mixed = self.phase.executor == LLAMA && self.phase.is_far(level);
        let allows = if is_mixed { "memory and the caches allow".into() } else { format!("{level} allows") };
        Some(format!(
            "{} GB/s, {} of the {limit} GB/s that {allows} on {}",
            count(rate),
            percent(share),
            self.threads()
        ))
    }

    /// `None` if a figure for it is missing.
    fn evidence(&self, cause: Cause) -> Option<String> {
        Some(match cause {
            Cause::SmallCalls => {
                let (calls, each) = (count(self.calls()), time(self.time / self.calls()));
                let of_calls =
                    if self.calls() > 1.0 { format!("{calls} calls of {each} each, ") } else { String::new() };
                format!("That is {of_calls}too short to do more than get started.")
            }
            Cause::Allocation => {
                let faults = self.sum(|row| Some(row.page_faults))?;
                let (faults, cost) =
                    (count(faults.round()), time((faults * self.phase.page_fault_time).min(self.time)));
                let subject = if self.phase.has_runs { "Every run has" } else { "They have" };
                format!(
                    "{subject} {faults} page faults there, which take at least {cost}: the memory is fresh each time."
                )
            }
            Cause::DataMovement => {
                let bytes = self.sum(|row| row.bytes).filter(|&bytes| bytes > 0.0)?;
                format!(
                    "All of it goes into copying or converting {}, at {} GB/s.",
                    size(bytes),
                    count(self.bandwidth()?)
                )
            }
            Cause::IdleThreads => {
                let used = self.sum(|row| Some(row.threads_used? * row.time))? / self.time;
                format!("CPU time is {used:.1} times wall time there, with {} threads to use.", self.phase.threads)
            }
            Cause::Arithmetic => format!("That is {}{}.", self.against_float_peak()?, self.at_best()?),
            Cause::OtherArithmetic => format!(
                "That is {} billion operations a second, and only {} GB/s. It is not float32, so no peak was measured for it.",
                count(self.gflops()?),
                count(self.bandwidth()?),
            ),
            Cause::Bandwidth => format!(
                "That is {}{}.{}",
                self.against_bandwidth()?,
                self.against_memory().unwrap_or_default(),
                self.slowest_stream().unwrap_or_default()
            ),
            Cause::PoorOtherProduct => format!(
                "That is only {} billion operations a second, where float32 could reach {} on {}.",
                count(self.gflops()?),
                count(self.phase.peaks?.gflops),
                self.threads()
            ),
            Cause::SlowUnpacking => {
                format!("That is only {}{}.", self.against_bandwidth()?, self.against_memory().unwrap_or_default())
            }
            Cause::PoorProduct | Cause::DearFunction | Cause::PoorLoop | Cause::Mispredictions | Cause::FrontEnd => {
                self.sum(floor).filter(|&floor| floor > 0.0)?;
                let is_by_bytes = self.sum(floor) > self.sum(|row| row.compute_floor.map(|time| 1.5 * time));
                format!(
                    "That is only {}.",
                    if is_by_bytes { self.against_bandwidth() } else { self.against_float_peak() }?
                )
            }
        })
    }

    /// For rows whose mean call is well behind their fastest.
    fn at_best(&self) -> Option<String> {
        let best_time = self.sum(|row| Some(row.best_time))?;
        let share = percent(self.sum(floor)? / best_time);
        Some(if best_time < 0.85 * self.time { format!(", and {share} in the fastest calls") } else { String::new() })
    }

    /// For rows that are far from the limit of the cache in which their data could be.
    fn against_memory(&self) -> Option<String> {
        let memory = self.phase.peaks?.levels.last()?;
        let is_nearer = self.rows.first()?.level != memory.name && self.bandwidth()? < 1.5 * memory.read;
        is_nearer.then(|| format!("; from memory, where the data may well be, {} GB/s can be read", count(memory.read)))
    }

    /// Under llama.cpp, where most of a run is one such finding: the row that is well behind the rest, after a space.
    fn slowest_stream(&self) -> Option<String> {
        let rate = |row: &RowFigures<'_>| row.bytes.unwrap_or(0.0) / row.time;
        let usual_time = self.time / self.rows.len() as f64;
        let slowest =
            self.rows.iter().filter(|row| 4.0 * row.time >= usual_time).min_by(|a, b| rate(a).total_cmp(&rate(b)))?;
        let is_behind = self.phase.executor == LLAMA && rate(slowest) < 0.8 * self.bandwidth()?;
        is_behind.then(|| format!(" The slowest is `{}`, at {} GB/s.", slowest.name, count(rate(slowest))))
    }

    /// What the PMU adds to a verdict, after a space.
    fn counters(&self, cause: Cause) -> Option<String> {
        let mut parts = Vec::new();
        if let Some(instructions) = self.sum(|row| row.instructions) {
            let ipc = self.sum(|row| row.cycles).filter(|&cycles| cycles > 0.0).map(|cycles| instructions / cycles);
            parts.extend(ipc.map(|ipc| format!("{ipc:.2} instructions a cycle")));
            let flops = self.sum(|row| row.flops).filter(|&flops| flops > 0.0 && instructions >= flops / 2.0);
            if let Some(flops) = flops.filter(|_| cause == Cause::PoorProduct) {
                parts.push(format!(
                    "{} instructions for each operation, so the code is scalar",
                    count(instructions / flops)
                ));
            }
        }
        parts.extend(self.cache_misses());
        parts.extend(self.slots());
        (cause.is_verdict_on_kernel() && !parts.is_empty()).then(|| format!(" Counters show {}.", parts.join("; ")))
    }

    fn cache_misses(&self) -> Option<String> {
        let misses = self.sum(|row| row.cache_misses)?;
        let times = self.sum(|row| row.bytes).filter(|&bytes| bytes > 0.0).map(|bytes| CACHE_LINE * misses / bytes);
        let meaning = match (self.phase.other_cache_misses, times) {
            (Some(description), _) => format!(" ({description})"),
            (None, Some(times)) if times >= 2.0 => format!(", which fetch the data {times:.0} times over"),
            (None, _) => String::new(),
        };
        Some(format!("{} cache misses{meaning}", count(misses.round())))
    }

    fn slots(&self) -> Option<String> {
        let all = self.sum(|row| Some(row.slots?.all()))?;
        let share = |of: fn(Slots) -> f64| Some(percent(self.sum(|row| row.slots.map(of))? / all));
        Some(format!(
            "{} of issue slots retiring, {} lost to bad speculation, {} front-end bound and {} back-end bound",
            share(|slots| slots.retiring)?,
            share(|slots| slots.bad_speculation)?,
            share(|slots| slots.front_end)?,
            share(|slots| slots.back_end)?,
        ))
    }
}

/// What the bound assumes, as the subject of "could win".
fn removal(cause: Cause) -> &'static str {
    match cause {
        Cause::SmallCalls => "Fewer calls",
        Cause::Allocation => "Reusing the memory",
        Cause::DataMovement => "Not moving the data",
        Cause::IdleThreads => "Using every thread",
        Cause::Arithmetic | Cause::OtherArithmetic => "Less arithmetic",
        Cause::Bandwidth => "Fewer bytes",
        Cause::PoorProduct | Cause::SlowUnpacking | Cause::DearFunction | Cause::PoorLoop => "A kernel at the roof",
        Cause::PoorOtherProduct => "A kernel at that rate",
        Cause::Mispredictions => "Branches that can be predicted",
        Cause::FrontEnd => "Code that the CPU can fetch in time",
    }
}

fn advice(cause: Cause, phase: &PhaseFigures<'_>, group: &Group<'_>) -> &'static str {
    let is_mostly_weights = group.sum(|row| Some(2.0 * row.weight_bytes)) > group.sum(|row| row.bytes);
    match (cause, phase.executor) {
        (Cause::SlowUnpacking, _) => {
            "Unpacking the weights takes longer than reading them, so more threads should help. That is quickest for Q8_0 and Q4_0, in a build with this CPU's vector instructions."
        }
        (Cause::PoorOtherProduct, _) => {
            "Check that the build has this CPU's vector instructions. For attention, try with flash attention and without."
        }
        (Cause::SmallCalls, LLAMA) => "Try several sequences at once, or speculative decoding.",
        (Cause::DataMovement, LLAMA) => "Try flash attention, which needs fewer copies.",
        (Cause::Arithmetic | Cause::OtherArithmetic, LLAMA) => {
            "Try more threads, a smaller model, or reusing the prompt's cache."
        }
        (Cause::Bandwidth, LLAMA) if is_mostly_weights => {
            "Try a tighter quantisation; or several sequences at once or speculative decoding, which read each weight once for several tokens."
        }
        (Cause::Bandwidth, LLAMA) => "Try flash attention, a quantised KV cache, or a shorter context.",
        (Cause::PoorProduct, LLAMA) => "Try quantised weights, or a larger batch.",
        (Cause::DearFunction | Cause::PoorLoop, LLAMA) => {
            "Small and elementwise operators seldom come near the roof, even in a build with this CPU's vector instructions."
        }
        (Cause::SmallCalls, "function") => "Give each call more to do.",
        (Cause::SmallCalls, "tvm") => {
            "Try a pipeline that fuses operators, such as \"zero\", fixed shapes, or a larger batch."
        }
        (Cause::SmallCalls, "pytorch") => "Try torch.compile, which fuses operators, or a larger batch.",
        (Cause::SmallCalls, _) => {
            "Try fixed shapes, so that shape arithmetic folds away; fusing operators; or a larger batch."
        }
        (Cause::Allocation, "onnxruntime") => {
            "Try `enable_cpu_mem_arena`, shapes that stay the same, and IO binding for outputs."
        }
        (Cause::Allocation, _) => {
            "Keep buffers between runs, or have malloc keep them: set MALLOC_MMAP_MAX_=0 and a high MALLOC_TRIM_THRESHOLD_."
        }
        (Cause::DataMovement, _) => {
            "Try keeping one layout and one type throughout, or folding these into their neighbours."
        }
        (Cause::IdleThreads, "tvm") => "Try a schedule with a parallel loop, or else fewer threads.",
        (Cause::IdleThreads, _) => "Try larger inputs, or else fewer threads and several runs at once.",
        (Cause::Arithmetic, "pytorch") => "Try bfloat16 if this CPU has it, smaller inputs, or more threads.",
        (Cause::Arithmetic, _) => "Try int8 quantisation, smaller inputs, or more threads.",
        (Cause::OtherArithmetic, _) => "Try smaller inputs, a smaller model, or more threads.",
        (Cause::Bandwidth, _) if is_mostly_weights => {
            "Try quantised weights, or a larger batch, which reads them once for all."
        }
        (Cause::Bandwidth, _) => "Try a narrower type, or fusing with a neighbour so that the data is read once.",
        (Cause::PoorProduct | Cause::DearFunction | Cause::PoorLoop, "tvm") => {
            "Try a schedule that tiles, vectorises and runs in parallel, as MetaSchedule finds, and a target with your `mcpu`."
        }
        (Cause::Mispredictions, _) => {
            "Try a form with no branches, such as a mask or a select, or data that is in order."
        }
        (Cause::FrontEnd, _) => {
            "Try less code for the same work: less unrolling, fewer different kernels, or a larger batch."
        }
        (Cause::PoorProduct, "pytorch") => {
            "Try a larger batch, sizes that are multiples of 16, or torch.channels_last for convolutions."
        }
        (Cause::PoorLoop, "pytorch") => "Try torch.compile, contiguous tensors, or torch.channels_last for images.",
        (Cause::PoorProduct, _) => {
            "Try a larger batch, sizes that are multiples of 16, or another executor or provider."
        }
        (Cause::DearFunction, _) => {
            "A function such as exp counts as one operation, so the roof is out of reach; try a fused or approximate form."
        }
        (Cause::PoorLoop, "function") if group.gflops().is_none() || group.bandwidth().is_none() => {
            "Give both `flops` and `bytes`, since the other limit may be the one that applies."
        }
        (Cause::PoorLoop, "function") => {
            "Try vector code that goes through memory in order. Arithmetic in float64 reaches half of this peak at most."
        }
        (Cause::PoorLoop, _) => "Try fusing with a neighbour, or a layout in which the work runs along the last axis.",
    }
}
