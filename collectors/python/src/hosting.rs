//! The module `_hosting.py`, which is the Python half of this crate.

use crate::gate;
use crate::interpreter::Interpreter;
use crate::object::{Gil, Kept, Object, Outcome};
use once_cell::sync::OnceCell;
use opmeter_sdk::host::c_text;
use serde::de::DeserializeOwned;

const HOSTING: &str = include_str!("../../../python/opmeter/_hosting.py");
const COLLECTOR_API: &str = include_str!("../../../python/opmeter/_collector.py");
pub const IS_ENDING: &str = "Python is ending";

pub struct Hosting {
    pub interpreter: &'static Interpreter,
    module: Kept,
}

/// What an exception comes to.
pub enum Failure {
    /// The collector's own fault, in one line.
    Fault(String),
    /// A signal's handler happened to run inside the collector. The exception is on its way to the program.
    Interrupted,
}

impl Hosting {
    pub fn get() -> Result<&'static Self, String> {
        static ONLY: OnceCell<Hosting> = OnceCell::new();
        if let Some(hosting) = ONLY.get() {
            return Ok(hosting);
        }
        // No lock is held meanwhile, since a thread that waits for it may hold the GIL. Two threads may both get here.
        let interpreter = Interpreter::get()?;
        let gil = Gil::take(interpreter).ok_or(IS_ENDING)?;
        let module =
            set_up(&gil, interpreter).map_err(|_| "opmeter's own Python code failed; it needs Python 3.11")?.keep();
        Ok(ONLY.get_or_init(|| Self { interpreter, module }))
    }

    pub fn module<'gil>(&self, gil: &'gil Gil) -> Object<'gil> {
        self.module.get(gil)
    }

    #[cold]
    pub fn failure(&self, gil: &Gil, exception: Object<'_>) -> Failure {
        match self.module(gil).attribute(c"explain").and_then(|explain| explain.call([&exception])) {
            Ok(text) if text.is_none() => {
                exception.raise_later();
                Failure::Interrupted
            }
            Ok(text) => Failure::Fault(String::from_utf8_lossy(text.as_bytes()).into()),
            Err(_) => Failure::Fault("it raised an exception that cannot be shown".into()),
        }
    }

    /// For work that an interruption ends too.
    pub fn cause(&self, gil: &Gil, exception: Object<'_>) -> String {
        match self.failure(gil, exception) {
            Failure::Fault(why) => why,
            Failure::Interrupted => "it was interrupted".into(),
        }
    }

    /// Reads the JSON in an object's attribute `description`.
    pub fn description<T: DeserializeOwned>(&self, gil: &Gil, object: &Object<'_>) -> Result<T, String> {
        let description = object.attribute(c"description").map_err(|exception| self.cause(gil, exception))?;
        serde_json::from_slice(description.as_bytes()).map_err(|why| why.to_string())
    }
}

fn set_up<'gil>(gil: &'gil Gil, interpreter: &Interpreter) -> Outcome<'gil> {
    // A process can have several copies of this library, as a server of TVM's RPC does. Each needs its own module.
    let name = c_text(&format!("_opmeter_hosting_{interpreter:p}"));
    let module = gil.run_as_module(&name, &c_text(HOSTING))?;
    let close_gate = if interpreter.is_embedded { gil.none() } else { gil.function(c"close_gate", gate::close)? };
    module.attribute(c"set_up")?.call([&gil.bytes(COLLECTOR_API.as_bytes())?, &close_gate])?;
    Ok(module)
}
