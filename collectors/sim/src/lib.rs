//! Instructions, cache misses and branch misses from Valgrind's callgrind, for machines with no PMU.
//!
//! Each hook makes callgrind dump its counts and leaves a token. The dumps are read later, in a batch.

mod dumps;
mod request;

use dumps::Dumps;
use opmeter_sdk::{Call, Collector, Context, Cost, Metric, Reader, Result, Scope, Setting, Setup, Slot, bail};
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

/// The folder of callgrind's files, which [`valgrind`] passes down.
const FOLDER: &str = "OPMETER_SIM_FOLDER";
const L1: &str = "32768,8,64";
const LL: &str = "8388608,16,64";

const METRICS: [Metric<'static>; 4] = [
    Metric::counter("sim.instructions", "count", "Instructions, simulated"),
    Metric::counter("sim.l1d-misses", "count", "Misses in the first-level data cache, simulated"),
    Metric::counter("sim.ll-misses", "count", "Misses in the last-level cache, simulated"),
    Metric::counter("sim.branch-misses", "count", "Mispredicted branches, simulated"),
];

/// Whether this process was started by [`valgrind`].
pub fn is_simulated() -> bool {
    std::env::var_os(FOLDER).is_some() && request::is_under_valgrind()
}

/// A command that runs its further arguments under callgrind. `option` gives the collector's options that are set.
pub fn valgrind<'a>(folder: &Path, option: impl Fn(&str) -> Option<&'a str>) -> Result<Command> {
    let geometry = |name: &str, default: &'a str| {
        let value = option(name).unwrap_or(default).replace(' ', "");
        match value.split(',').map(str::parse::<u32>).collect::<Vec<_>>()[..] {
            [Ok(size), Ok(ways @ 1..), Ok(line @ 32..)]
                if line.is_power_of_two() && (size / ways / line).is_power_of_two() =>
            {
                Ok(value)
            }
            _ => bail!(
                "option `{name}` of `sim` must be SIZE,WAYS,LINE with a power of two of sets, as in `{default}`, not `{value}`"
            ),
        }
    };
    let (l1, ll) = (geometry("l1", L1)?, geometry("ll", LL)?);
    let mut command = Command::new("valgrind");
    command.args("--tool=callgrind --instr-atstart=no --cache-sim=yes --branch-sim=yes --combine-dumps=yes --dump-line=no --vgdb=no --trace-children=yes -q".split(' '));
    command.args([format!("--I1={l1}"), format!("--D1={l1}"), format!("--LL={ll}")]);
    command
        .arg(format!("--callgrind-out-file={}/%p.out", folder.display()))
        .arg(format!("--log-file={}/log", folder.display()));
    command.env(FOLDER, folder);
    Ok(command)
}

/// The bytes of the first-level and the last-level cache, for options that [`valgrind`] took.
pub fn cache_sizes<'a>(option: impl Fn(&str) -> Option<&'a str>) -> Vec<u64> {
    let geometries = [option("l1").unwrap_or(L1), option("ll").unwrap_or(LL)];
    geometries.iter().filter_map(|geometry| geometry.split(',').next()?.replace(' ', "").parse().ok()).collect()
}

/// The `sim` collector.
pub struct Sim;

impl Collector for Sim {
    const NAME: &str = "sim";
    const DESCRIPTION: &str = "Counts from Valgrind's model of a CPU, under `--simulate`";
    // Dear in time, but a dump adds almost nothing to the counts, so other hooks should stay outside it.
    const COST: Cost = Cost::Clock;
    const OPTIONS: &[Setting] = &[
        Setting::new("l1", L1, "Each first-level cache: bytes, ways, bytes in a line"),
        Setting::new("ll", LL, "The last-level cache: bytes, ways, bytes in a line"),
    ];
    type Reader = Self;

    fn create(setup: &mut Setup) -> Result<Self> {
        let any_is_named = METRICS.iter().any(|metric| setup.is_named(metric.name()));
        for metric in METRICS.map(|metric| metric.simulated().scope(Scope::Threads).on_request()) {
            setup.declare(match (is_simulated(), any_is_named) {
                (false, _) => metric.unavailable("it is counted only under `--simulate`, which needs Valgrind"),
                (true, false) => metric.always(),
                (true, true) => metric,
            });
        }
        let [l1, ll] = [setup.option::<String>("l1")?, setup.option("ll")?];
        setup.notes().add(&format!(
            "simulated by Valgrind, with caches of {l1} (L1) and {ll} (last level) as bytes, ways and line size"
        ));
        Ok(Self)
    }

    fn reader(&self) -> Result<Self> {
        request::start_counting();
        Ok(Self)
    }
}

impl Reader for Sim {
    const DEFERS: bool = true;

    fn start(&mut self, _: &Call, slots: &mut [Slot]) -> Result<()> {
        static LABEL: AtomicU64 = AtomicU64::new(0);
        let label = LABEL.fetch_add(1, Relaxed);
        slots.iter_mut().for_each(|slot| slot.defer(label));
        request::dump(label);
        Ok(())
    }

    fn resolve(&mut self, rows: &mut [&mut [Slot]]) -> Result<()> {
        // The process has one file, whichever profiler or thread asks.
        static FILE: Mutex<Option<(Dumps, BufReader<File>)>> = Mutex::new(None);
        let mut shared = FILE.lock().unwrap_or_else(PoisonError::into_inner);
        let (dumps, file) = match &mut *shared {
            Some(open) => open,
            none => {
                let path = Path::new(&std::env::var_os(FOLDER).unwrap_or_default())
                    .join(format!("{}.out", std::process::id()));
                none.insert((
                    Dumps::default(),
                    BufReader::new(File::open(path).context("cannot open callgrind's file")?),
                ))
            }
        };
        for row in rows {
            let sums = dumps.take(row[0].token().context("a row has no token")?, file)?;
            row.iter_mut().zip(sums).for_each(|(slot, sum)| slot.set_simulated(sum));
        }
        Ok(())
    }
}
