//! How often a function is called.

use crate::error::Result;
use crate::fail;
use crate::report::WorkKind;
use crate::work::Work;
use serde::Deserialize;

/// The most operations or bytes that one call can be said to have, so that the sum over many still fits into 64 bits.
const MOST_WORK: f64 = 1e16;

/// How [`profile_function`](crate::profile_function) calls a function.
///
/// It is called `warmup` times, then `number` times in each of `repeat` repeats of each pass. With
/// `min_repeat_ms`, up to 20 trial repeats come after the warm-up, to find `number`.
#[derive(Clone, Debug)]
#[must_use]
pub struct FunctionOptions(Repeats);

/// The values of [`FunctionOptions`], which front ends pass as JSON.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Repeats {
    pub name: String,
    pub warmup: u64,
    pub number: u64,
    pub repeat: u64,
    pub min_repeat_ms: f64,
    pub cooldown_ms: f64,
    pub repeats_to_cooldown: u64,
    pub flush_cache: bool,
    pub flops: Option<f64>,
    pub bytes: Option<f64>,
}

impl Default for Repeats {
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
            flops: None,
            bytes: None,
        }
    }
}

impl Repeats {
    /// `None` if the user has given neither the operations nor the bytes.
    pub fn given_work(&self) -> Option<Work> {
        let [flops, bytes] = [self.flops, self.bytes].map(|amount| amount.map(|amount| amount.round() as u64).into());
        self.flops.or(self.bytes).map(|_| Work { kind: WorkKind::Given, flops, bytes, ..Work::default() })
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
        Self(Repeats::default())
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

    /// The operations of one call, where a multiply-add is two. The report then has `gflops`, `roof` and a verdict.
    pub fn flops(mut self, operations: u64) -> Self {
        self.0.flops = Some(operations as f64);
        self
    }

    /// The least that one call must read and write. The report then has `bandwidth`, `roof` and a verdict.
    pub fn bytes(mut self, bytes: u64) -> Self {
        self.0.bytes = Some(bytes as f64);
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

    pub(crate) fn checked(&self) -> Result<&Repeats> {
        let repeats = &self.0;
        for (name, count) in [
            ("number", repeats.number),
            ("repeat", repeats.repeat),
            ("repeats_to_cooldown", repeats.repeats_to_cooldown),
        ] {
            if count == 0 {
                fail!(Config, "`{name}` must be at least 1");
            }
        }
        for (name, time) in [("min_repeat_ms", repeats.min_repeat_ms), ("cooldown_ms", repeats.cooldown_ms)] {
            if !(0.0..=86_400_000.0).contains(&time) {
                fail!(Config, "`{name}` must be between 0 and a day, not {time}");
            }
        }
        for (name, amount) in [("flops", repeats.flops), ("bytes", repeats.bytes)] {
            if amount.is_some_and(|amount| amount > MOST_WORK) {
                fail!(Config, "`{name}` is for one call, and must be at most {MOST_WORK:e}");
            }
        }
        Ok(repeats)
    }
}
