//! The hooks: taking the GIL, calling Python, and writing what it returns into slots.

use crate::declared::Declared;
use crate::hosting::{Failure, Hosting};
use crate::object::{Gil, Kept, Object, Outcome};
use opmeter_sdk::{Call, Reader, Result, Slot, bail};
use serde_json::json;
use std::collections::HashMap;
use std::sync::Arc;

/// The most `opmeter.Call` objects that a thread keeps.
const MOST_CALLS: usize = 1 << 16;

/// One profiler's collector: a `Hooks` of `_hosting.py`, with its attributes at hand.
pub struct Hooks {
    pub hosting: &'static Hosting,
    pub object: Kept,
    pub start: Kept,
    pub stop: Kept,
    pub metrics: Vec<Declared>,
    /// Whether a hook returns its one reading as it is, and not in a tuple.
    pub is_bare: bool,
    /// Whether a hook takes the call.
    pub wants_call: bool,
}

/// All that an `opmeter.Call` is made from. The addresses of text stand for it, since it lasts as long as the profiler.
#[derive(PartialEq, Eq, Hash)]
struct CallKey {
    site: Option<usize>,
    depth: usize,
    is_measured: bool,
    model_phase_and_node: Option<[usize; 3]>,
}

pub struct PythonReader {
    hooks: Arc<Hooks>,
    calls: HashMap<CallKey, Kept>,
    /// `cancel` cannot fail, so the next hook does in its place.
    fault_in_cancel: Option<String>,
}

impl PythonReader {
    pub fn new(hooks: Arc<Hooks>) -> Self {
        Self { hooks, calls: HashMap::new(), fault_in_cancel: None }
    }

    fn call_object<'gil>(&mut self, gil: &'gil Gil, call: &Call) -> Outcome<'gil> {
        let key = CallKey {
            site: call.site().map(|site| site.id()),
            depth: call.depth(),
            is_measured: call.is_measured(),
            model_phase_and_node: call.raw_1_1().map(|raw| [raw.model.addr(), raw.phase.addr(), raw.node.addr()]),
        };
        if let Some(known) = self.calls.get(&key) {
            return Ok(known.get(gil));
        }
        if self.calls.len() == MOST_CALLS {
            self.calls.clear();
        }
        let made = self.hooks.object.get(gil).ask(c"new_call", describe(call).as_bytes())?;
        Ok(self.calls.entry(key).or_insert(made.keep()).get(gil))
    }

    /// The error is the exception.
    fn read<'gil>(
        &mut self,
        gil: &'gil Gil,
        hook: Object<'gil>,
        call: &Call,
        slots: &mut [Slot],
    ) -> Result<(), Object<'gil>> {
        let readings = if self.hooks.wants_call { hook.call([&self.call_object(gil, call)?]) } else { hook.call([]) }?;
        if self.hooks.is_bare {
            return self.write(gil, 0, &readings, &mut slots[0]);
        }
        for (place, (reading, slot)) in readings.items().zip(slots).enumerate() {
            if !reading.is_none() {
                self.write(gil, place, &reading, slot)?;
            }
        }
        Ok(())
    }

    fn write<'gil>(
        &self,
        gil: &'gil Gil,
        place: usize,
        reading: &Object<'gil>,
        slot: &mut Slot,
    ) -> Result<(), Object<'gil>> {
        let mut set = |number: &Object<'_>| match self.hooks.metrics[place].resolution {
            Some(_) => number.float().map(|number| slot.set_float(number)),
            None => number.integer().map(|number| slot.set_signed(number)),
        };
        if set(reading).is_none() {
            let place = gil.bytes(place.to_string().as_bytes())?;
            set(&self.hooks.object.get(gil).attribute(c"as_number")?.call([&place, reading])?);
        }
        Ok(())
    }

    /// The slots stay missing while Python is ending, or while an interruption is on its way.
    fn hook(&mut self, pick: fn(&Hooks) -> &Kept, call: &Call, slots: &mut [Slot]) -> Result<()> {
        if let Some(why) = self.fault_in_cancel.take() {
            bail!(why);
        }
        let hosting = self.hooks.hosting;
        let Some(gil) = Gil::take(hosting.interpreter) else { return Ok(()) };
        let hook = pick(&self.hooks).get(&gil);
        if let Err(exception) = self.read(&gil, hook, call, slots)
            && let Failure::Fault(why) = hosting.failure(&gil, exception)
        {
            bail!(why);
        }
        Ok(())
    }
}

/// The fields of an `opmeter.Call`, as JSON.
fn describe(call: &Call) -> String {
    let site = call.site().map(|site| [site.name(), site.op(), site.device(), site.shapes()]);
    let [name, op, device, shapes] = site.unwrap_or_default();
    let fields = json!({
        "name": name, "op": op, "device": device, "shapes": shapes,
        "model": call.model().unwrap_or_default(), "phase": call.phase().unwrap_or_default(),
        "layer": Vec::from_iter(call.layer()), "attributes": Vec::from_iter(call.attributes()),
        "depth": call.depth(), "is_measured": call.is_measured(),
    });
    fields.to_string()
}

impl Reader for PythonReader {
    fn start(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        self.hook(|hooks| &hooks.start, call, slots)
    }

    fn stop(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        self.hook(|hooks| &hooks.stop, call, slots)
    }

    fn cancel(&mut self, call: &Call) {
        let hosting = self.hooks.hosting;
        let Some(gil) = self.hooks.wants_call.then(|| Gil::take(hosting.interpreter)).flatten() else { return };
        let cancelled = self
            .call_object(&gil, call)
            .and_then(|call| self.hooks.object.get(&gil).attribute(c"cancel")?.call([&call]));
        if let Err(exception) = cancelled
            && let Failure::Fault(why) = hosting.failure(&gil, exception)
        {
            self.fault_in_cancel = Some(why);
        }
    }
}
