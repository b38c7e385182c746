//! The TVM function through which the Python package drives one profiler.

use crate::alone::isolate;
use crate::callees::{Callees, Hook};
use crate::ffi::{self, Any, Owned, Result};
use crate::runs::{Attached, VmFunction};
use opmeter_core::{Isolation, Report, lock};
use opmeter_job::Control;
use opmeter_report::{Format, ReportExt, View};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// The first argument of that function, as JSON.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Command {
    /// Gives the argument with which the global function `opmeter.instrument` makes the VM's hook.
    Instrument,
    /// Wraps a function of the module that follows, given by the name after that, so that each call is one run.
    Wrap {
        result: Returned,
    },
    /// Says that the user is about to put an instrument of their own into the VM's slot.
    GiveUpSlot,
    Control(Control),
}

/// What a wrapped function does with its result.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Returned {
    Keep,
    /// For a loop that opmeter drives. RPC may be unable to send the result.
    Drop,
}

impl Returned {
    fn apply(self, result: Owned) -> Owned {
        match self {
            Self::Keep => result,
            Self::Drop => Owned::default(),
        }
    }
}

pub fn argument(arguments: &[Any], place: usize) -> Result<&Any> {
    arguments.get(place).ok_or_else(|| "an argument is missing".into())
}

pub fn function_in(module: &Any, name: &Any) -> Result<Owned> {
    let search_imports = Any::int(1);
    let found = ffi::global("ffi.ModuleGetFunction")?.call(&[*module, *name, search_imports])?;
    if found.is_function() { Ok(found) } else { Err(format!("the module has no function `{}`", name.text()).into()) }
}

pub fn report_text(report: &Report) -> Result<Owned> {
    ffi::string(&report.render(Format::Json, &View::new())?)
}

fn command_in(arguments: &[Any]) -> Result<Command> {
    Ok(serde_json::from_str(&argument(arguments, 0)?.text())?)
}

/// Returns the function that takes this profiler's commands.
pub fn serve_profiler(attached: Attached) -> Result<Owned> {
    let attached = Arc::new(attached);
    ffi::function(move |arguments| {
        // When an operator throws, its second hook never comes.
        attached.profiler.cancel_calls_outside_run();
        match command_in(arguments)? {
            Command::Instrument => offer(attached.hook()?),
            Command::Wrap { result } => {
                marked(Arc::clone(&attached), argument(arguments, 1)?, argument(arguments, 2)?, result)
            }
            Command::GiveUpSlot => {
                attached.give_up_slot();
                Ok(Owned::default())
            }
            Command::Control(control) => match attached.control(control)? {
                Value::String(text) => ffi::string(&text),
                Value::Number(number) => Ok(Owned::int(number.as_i64().unwrap_or(i64::MAX))),
                _ => Ok(Owned::default()),
            },
        }
    })
}

/// A function whose every call is one run.
fn marked(attached: Arc<Attached>, module: &Any, name: &Any, returned: Returned) -> Result<Owned> {
    let called = VmFunction {
        name: name.text(),
        model: attached.model_of(&name.text()),
        function: function_in(module, name)?,
        set_instrument: function_in(module, &*ffi::string("set_instrument")?)?,
    };
    ffi::function(move |arguments| attached.run(&called, arguments).map(|result| returned.apply(result)))
}

/// Returns the function that takes this isolation's commands. Isolation has no runs to mark, and one control.
pub fn serve_isolation(isolation: Isolation) -> Result<Owned> {
    let isolation = Arc::new(Mutex::new(isolation));
    ffi::function(move |arguments| match command_in(arguments)? {
        Command::Instrument => {
            let (isolation, callees) = (Arc::clone(&isolation), Callees::new());
            let hook =
                move |all: &[Any]| isolate(&mut lock(&isolation), &callees, &Hook::of(all)?).map(|()| Owned::default());
            offer(ffi::function(hook)?)
        }
        Command::Wrap { result: returned } => {
            let function = function_in(argument(arguments, 1)?, argument(arguments, 2)?)?;
            ffi::function(move |arguments| function.call(arguments).map(|result| returned.apply(result)))
        }
        Command::Control(Control::Report) => report_text(&lock(&isolation).report()),
        Command::GiveUpSlot | Command::Control(_) => Err("isolation can only be asked for its report".into()),
    })
}

/// RPC cannot pass a function, but `set_instrument` also takes the name of a global one that makes it. This returns
/// the argument with which `opmeter.instrument` gives this instrument, once.
fn offer(instrument: Owned) -> Result<Owned> {
    static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
    static OFFERED: Mutex<BTreeMap<u64, Owned>> = Mutex::new(BTreeMap::new());
    let take = |arguments: &[Any]| {
        lock(&OFFERED).remove(&argument(arguments, 0)?.bits()).ok_or_else(|| "the instrument was taken already".into())
    };
    ffi::set_global("opmeter.instrument", &ffi::function(take)?)?;
    let number = NEXT_NUMBER.fetch_add(1, Relaxed);
    lock(&OFFERED).insert(number, instrument);
    Ok(Owned::int(number as i64))
}
