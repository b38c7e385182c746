//! One thread's hooks: taking the GIL, and calling Python with the call.

use crate::hooks::{Hook, Hooks};
use crate::hosting::Failure;
use crate::object::{Gil, Kept, Object, Outcome};
use hashbrown::HashMap;
use opmeter_sdk::{Call, Reader, Result, Slot, bail};
use serde_json::json;
use std::sync::Arc;

/// The most `opmeter.Call` objects that a thread keeps.
const MOST_CALLS: usize = 1 << 16;

/// All that an `opmeter.Call` is made from. The addresses of text stand for it, since it lasts as long as the profiler.
#[derive(PartialEq, Eq, Hash)]
struct CallKey {
    site: Option<usize>,
    depth: usize,
    is_measured: bool,
    model_phase_and_node: Option<[usize; 3]>,
}

/// The `opmeter.Call` objects that were made so far. Making one costs far more than a hook.
#[derive(Default)]
struct Calls(HashMap<CallKey, Kept>);

impl Calls {
    fn get<'gil>(&mut self, gil: &'gil Gil, hooks: &Hooks, call: &Call) -> Outcome<'gil> {
        let key = CallKey {
            site: call.site().map(|site| site.id()),
            depth: call.depth(),
            is_measured: call.is_measured(),
            model_phase_and_node: call.raw_1_1().map(|raw| [raw.model.addr(), raw.phase.addr(), raw.node.addr()]),
        };
        if let Some(known) = self.0.get(&key) {
            return Ok(known.get(gil));
        }
        if self.0.len() == MOST_CALLS {
            self.0.clear();
        }
        let made = hooks.object.get(gil).ask(c"new_call", describe(call).as_bytes())?;
        Ok(self.0.entry(key).or_insert(made.keep()).get(gil))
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

pub struct PythonReader {
    hooks: Arc<Hooks>,
    calls: Calls,
    /// `cancel` cannot fail, so the next hook does in its place.
    fault_in_cancel: Option<opmeter_sdk::Error>,
}

impl PythonReader {
    pub fn new(hooks: Arc<Hooks>) -> Self {
        Self { hooks, calls: Calls::default(), fault_in_cancel: None }
    }

    /// With no slots, what the hook returns is dropped. They stay missing while Python is ending, or while an
    /// interruption is on its way to the program.
    fn run(&mut self, pick: fn(&Hooks) -> &Option<Hook>, call: &Call, slots: Option<&mut [Slot]>) -> Result<()> {
        if let Some(fault) = self.fault_in_cancel.take() {
            return Err(fault);
        }
        let hooks = &*self.hooks;
        let Some(hook) = pick(hooks) else { return Ok(()) };
        let Some(gil) = Gil::take(hooks.hosting.interpreter) else { return Ok(()) };
        let function = hook.function.get(&gil);
        let readings = if hook.takes_call {
            self.calls.get(&gil, hooks, call).and_then(|call| function.call([&call]))
        } else {
            function.call([])
        };
        if !hook.takes_call && readings.as_ref().is_ok_and(Object::is_none) {
            hooks.note_empty_read();
        }
        let written = readings.and_then(|readings| slots.map_or(Ok(()), |slots| hooks.write(&gil, &readings, slots)));
        if let Err(exception) = written
            && let Failure::Fault(why) = hooks.hosting.failure(&gil, exception)
        {
            bail!(why);
        }
        Ok(())
    }
}

impl Reader for PythonReader {
    fn start(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        self.run(|hooks| &hooks.start, call, Some(slots))
    }

    fn stop(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        self.run(|hooks| &hooks.stop, call, Some(slots))
    }

    fn cancel(&mut self, call: &Call) {
        self.fault_in_cancel = self.run(|hooks| &hooks.cancel, call, None).err();
    }
}
