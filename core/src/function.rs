//! Measuring one function: the collectors go around an inner loop, several times over.

use crate::repeats::Samples;
use crate::sites::SiteData;
use crate::{Config, Profiler, Report, Result, fail};
use serde::Deserialize;
use std::hint::black_box;
use std::time::{Duration, Instant};

/// How often `number` may grow to reach `min_repeat_ms`, so that a clock that stands still ends the search.
const MAX_TRIES: usize = 20;
const MAX_NUMBER: u64 = 1 << 30;

/// How [`profile_function`] calls a function.
///
/// It is called `warmup` times, then `number` times in each of `repeat` repeats of each pass. With
/// `min_repeat_ms`, up to 20 trial repeats come after the warm-up, to find `number`.
#[derive(Clone, Debug)]
#[must_use]
pub struct FunctionOptions(Values);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Values {
    pub name: String,
    pub warmup: u64,
    pub number: u64,
    pub repeat: u64,
    pub min_repeat_ms: f64,
    pub cooldown_ms: f64,
    pub repeats_to_cooldown: u64,
    pub flush_cache: bool,
}

impl Default for Values {
    fn default() -> Self {
        let name = "function".into();
        Self {
            name,
            warmup: 10,
            number: 1,
            repeat: 5,
            min_repeat_ms: 0.0,
            cooldown_ms: 0.0,
            repeats_to_cooldown: 1,
            flush_cache: false,
        }
    }
}

impl Default for FunctionOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl FunctionOptions {
    /// 10 calls of warm-up, then 5 repeats of 1 call.
    pub fn new() -> Self {
        Self(Values::default())
    }

    /// The name of the report's row.
    pub fn name(mut self, name: &str) -> Self {
        self.0.name = name.into();
        self
    }

    /// Calls before any is measured.
    pub fn warmup(mut self, calls: u64) -> Self {
        self.0.warmup = calls;
        self
    }

    /// Calls in one repeat. The collectors' cost is spread over them.
    pub fn number(mut self, calls: u64) -> Self {
        self.0.number = calls;
        self
    }

    /// Repeats in each pass. The report keeps each one's value.
    pub fn repeat(mut self, repeats: u64) -> Self {
        self.0.repeat = repeats;
        self
    }

    /// Grows `number` until a repeat takes this long.
    pub fn min_repeat_ms(mut self, milliseconds: f64) -> Self {
        self.0.min_repeat_ms = milliseconds;
        self
    }

    /// Sleeps this long between repeats.
    pub fn cooldown_ms(mut self, milliseconds: f64) -> Self {
        self.0.cooldown_ms = milliseconds;
        self
    }

    /// Sleeps only after this many repeats.
    pub fn repeats_to_cooldown(mut self, repeats: u64) -> Self {
        self.0.repeats_to_cooldown = repeats;
        self
    }

    /// Evicts the CPU's data caches before each repeat. Only a repeat's first call is then cold.
    pub fn flush_cache(mut self, flush: bool) -> Self {
        self.0.flush_cache = flush;
        self
    }

    #[doc(hidden)]
    pub fn from_json(json: serde_json::Value) -> Result<Self> {
        if let Some((key, _)) =
            json.as_object().into_iter().flatten().find(|(_, value)| value.as_f64() < Some(0.0) && value.is_number())
        {
            fail!(Config, "`{key}` cannot be negative");
        }
        serde_json::from_value(json).map(Self).or_else(|why| fail!(Config, "bad options for a function: {why}"))
    }

    pub(crate) fn checked(&self) -> Result<&Values> {
        let it = &self.0;
        for (name, count) in
            [("number", it.number), ("repeat", it.repeat), ("repeats_to_cooldown", it.repeats_to_cooldown)]
        {
            if count == 0 {
                fail!(Config, "`{name}` must be at least 1");
            }
        }
        for (name, time) in [("min_repeat_ms", it.min_repeat_ms), ("cooldown_ms", it.cooldown_ms)] {
            if !(0.0..=86_400_000.0).contains(&time) {
                fail!(Config, "`{name}` must be between 0 and a day, not {time}");
            }
        }
        Ok(it)
    }
}

/// Something to call in a loop, for front ends whose functions can fail or need inputs made.
pub trait Subject {
    /// Gets ready for `number` calls, outside the measured window.
    fn set_up(&mut self, _number: u64) {}
    /// Makes `number` calls.
    fn call(&mut self, number: u64);
    /// Whether a call or a set-up failed. Nothing more is then called.
    fn has_failed(&self) -> bool {
        false
    }
    /// The most calls that one set-up can serve.
    fn most_calls(&self) -> u64 {
        u64::MAX
    }
}

/// Measures `function`, and calls `set_up` before the warm-up and before each repeat, outside the window.
pub fn profile_function<T>(
    config: Config,
    options: &FunctionOptions,
    set_up: impl FnMut(),
    function: impl FnMut() -> T,
) -> Result<Report> {
    struct Closures<S, F>(S, F);
    impl<T, S: FnMut(), F: FnMut() -> T> Subject for Closures<S, F> {
        fn set_up(&mut self, _: u64) {
            self.0();
        }

        fn call(&mut self, number: u64) {
            for _ in 0..number {
                black_box(self.1());
            }
        }
    }
    profile_subject(config, options, "cpu0", &mut Closures(set_up, function))
}

/// Measures a subject that runs on `device`. If it fails, the report is of no use.
pub fn profile_subject(
    mut config: Config,
    options: &FunctionOptions,
    device: &str,
    subject: &mut dyn Subject,
) -> Result<Report> {
    let options = options.checked()?;
    config.0.no_tensors = Some("a function that is measured alone shows no tensors");
    let profiler = Profiler::new(config)?;
    profiler.describe("executor", "function");
    let site = profiler.site(&options.name, &options.name, device);
    let samples = sample(&profiler, &site.0, options, subject);
    Ok(crate::repeats::function_report(&profiler, &site.0, options, &samples))
}

/// Warms up, finds `number`, and takes the repeats of each pass.
pub fn sample(profiler: &Profiler, site: &SiteData, options: &Values, subject: &mut dyn Subject) -> Samples {
    let plan = &profiler.session.plan;
    let most = subject.most_calls().max(1);
    let mut warmups = options.warmup;
    while warmups > 0 && !subject.has_failed() {
        subject.set_up(warmups.min(most));
        subject.call(warmups.min(most));
        warmups -= warmups.min(most);
    }

    let window = |subject: &mut dyn Subject, pass: usize, number: u64, is_measured: bool| {
        subject.set_up(number);
        if options.flush_cache {
            flush_cache();
        }
        profiler
            .with(|recorder| recorder.probe(pass, site, is_measured, &mut || subject.call(number)))
            .unwrap_or_default()
    };
    let clock =
        plan.clock.and_then(|clock| plan.passes[0].columns.iter().position(|column| column.index == clock.index));
    let goal = options.min_repeat_ms * 1e6;
    let mut number = options.number.min(most);
    for _ in 0..MAX_TRIES {
        if goal == 0.0 || number >= most.min(MAX_NUMBER) || subject.has_failed() {
            break;
        }
        let began = Instant::now();
        let readings = window(subject, 0, number, false);
        let took = clock
            .and_then(|at| *readings.get(at)?)
            .map_or(began.elapsed().as_nanos() as f64, |reading| reading.value as f64);
        if took >= goal {
            break;
        }
        let factor = if took > 0.0 { (1.1 * goal / took).min(100.0) } else { 2.0 };
        number = ((number as f64 * factor).ceil() as u64).min(most.min(MAX_NUMBER));
    }

    let mut samples = Samples { number, windows: 0, columns: vec![Vec::new(); plan.columns.len()] };
    for (index, pass) in (0..options.repeat).flat_map(|_| plan.passes.iter().enumerate()) {
        if subject.has_failed() {
            break;
        }
        if options.cooldown_ms > 0.0
            && samples.windows > 0
            && samples.windows.is_multiple_of(options.repeats_to_cooldown)
        {
            std::thread::sleep(Duration::from_secs_f64(options.cooldown_ms / 1e3));
        }
        for (column, reading) in pass.columns.iter().zip(window(subject, index, number, true)) {
            samples.columns[column.index].push(reading);
        }
        samples.windows += 1;
        if pass
            .columns
            .iter()
            .any(|column| column.is_nested && crate::lock(&profiler.session.overhead)[column.index].is_none())
        {
            profiler.with(|recorder| recorder.calibrate(index));
        }
    }
    samples
}

/// Reads through twice as much memory as the largest cache holds.
fn flush_cache() {
    static BALLAST: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        let size =
            |index| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/size")).ok();
        let kib = (0..8).filter_map(|index| size(index)?.trim().strip_suffix('K')?.parse::<usize>().ok()).max();
        vec![1; (2 * 1024 * kib.unwrap_or(0)).clamp(64 << 20, 1 << 30)]
    });
    black_box(black_box(&BALLAST[..]).iter().step_by(64).fold(0u8, |sum, &byte| sum.wrapping_add(byte)));
}
