//! opmeter inside TVM's Relax VM. The Python package drives it through TVM's own functions, and
//! only text, integers and modules go in, so the same calls work over RPC. Not a public interface.

mod alone;
mod ffi;
mod instrument;

pub use ffi::{Any, LAYOUT};

use ffi::{Device, Owned, Result};
use instrument::{Callees, Hook, Instrument};
use opmeter_core::{Config, FunctionOptions, Isolation, Profiler, Report, Settings, lock};
use serde::Deserialize;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Writes a report as JSON. It is passed in, so that this crate need not know the formats.
pub type ToJson = fn(&Report) -> opmeter_core::Result<String>;

#[derive(Deserialize)]
struct Request {
    /// The Python package's version, since the library on a device may have been built apart.
    version: String,
    settings: Settings,
    tvm_version: String,
    #[serde(default)]
    skip_builtins: bool,
    /// The options of a function, or of isolation.
    alone: Option<serde_json::Value>,
    /// For a function: its device's type and id.
    device: Option<(i32, i32)>,
}

fn argument(arguments: &[Any], at: usize) -> Result<&Any> {
    arguments.get(at).ok_or("an argument is missing".into())
}

fn function_in(module: &Any, name: &Any) -> Result<Owned> {
    let found = ffi::global("ffi.ModuleGetFunction")?.call(&[*module, *name, Any::int(1)])?;
    if found.is_function() { Ok(found) } else { Err(format!("the module has no function `{}`", name.text()).into()) }
}

fn facts(version: &str) -> Result<[(&'static str, serde_json::Value); 2]> {
    let threads = ffi::global("runtime.NumThreads")?.call(&[])?.bits();
    Ok([("tvm_version", version.into()), ("threads", threads.into())])
}

/// The library's one TVM function. With a request alone, it returns a function that takes commands.
/// With a module, a name, a set-up function and arguments after it, it measures that function.
///
/// # Safety
/// The arguments are those of a call in TVM's convention.
pub unsafe fn entry(arguments: *const Any, count: i32, result: *mut Any, to_json: ToJson) -> i32 {
    let answer = |arguments: &[Any]| {
        let mut request: Request = serde_json::from_str(&argument(arguments, 0)?.text())?;
        if request.version != env!("CARGO_PKG_VERSION") {
            return Err(format!(
                "the library is version {}, and the package {}; build them from one source",
                env!("CARGO_PKG_VERSION"),
                request.version
            )
            .into());
        }
        let options = request.alone.take().map(FunctionOptions::from_json).transpose()?;
        match (arguments, options) {
            ([_, module, name, set_up, arguments @ ..], Some(options)) => {
                let mut report = measure(&request, &options, module, name, set_up, arguments)?;
                report.configuration.extend(facts(&request.tvm_version)?.map(|(key, value)| (key.into(), value)));
                ffi::string(&to_json(&report)?)
            }
            (_, options) => open(request, options, to_json),
        }
    };
    // SAFETY: the caller's promise.
    unsafe { ffi::serve(arguments, count, result, answer) }
}

/// `set_up` is a function, the name of one in the module, or nothing.
fn measure(
    request: &Request,
    options: &FunctionOptions,
    module: &Any,
    name: &Any,
    set_up: &Any,
    arguments: &[Any],
) -> Result<Report> {
    let function = function_in(module, name)?;
    let named = (!set_up.text().is_empty()).then(|| function_in(module, set_up)).transpose()?;
    let set_up = named.as_deref().unwrap_or(set_up);
    let set_up = || if set_up.is_function() { set_up.call(arguments).map(drop) } else { Ok(()) };
    let device = request.device.map_or(Device::CPU, |(kind, id)| Device { kind, id });
    let mut native = alone::Native::new(&function, arguments, device, &set_up);
    let report =
        opmeter_core::profile_subject(Config::of(request.settings.clone()), options, &device.to_string(), &mut native)?;
    native.finish().map(|()| report)
}

fn describe(profiler: &Profiler, version: &str) -> Result<()> {
    profiler.describe("executor", "tvm");
    facts(version).map(|facts| facts.into_iter().for_each(|(key, value)| profiler.describe(key, value)))
}

/// RPC cannot pass a function, but `set_instrument` also takes the name of a global one that makes it. This returns
/// the argument with which `opmeter.instrument` gives this instrument, once.
fn offer(instrument: Owned) -> Result<Owned> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    static OFFERED: Mutex<Vec<(u64, Owned)>> = Mutex::new(Vec::new());
    let take = |arguments: &[Any]| {
        let id = argument(arguments, 0)?.bits();
        lock(&OFFERED)
            .extract_if(.., |offer| offer.0 == id)
            .next()
            .map(|offer| offer.1)
            .ok_or("the instrument was taken already".into())
    };
    ffi::set_global("opmeter.instrument", &ffi::function(take)?)?;
    let id = NEXT.fetch_add(1, Relaxed);
    lock(&OFFERED).push((id, instrument));
    Ok(Owned::int(id as i64))
}

fn open(request: Request, isolate: Option<FunctionOptions>, to_json: ToJson) -> Result<Owned> {
    let config = Config::of(request.settings);
    if let Some(options) = isolate {
        let isolation = Arc::new(Mutex::new(Isolation::new(config, &options)?));
        describe(lock(&isolation).profiler(), &request.tvm_version)?;
        return ffi::function(move |arguments| match argument(arguments, 0)?.text().as_str() {
            "instrument" => {
                let (isolation, callees) = (Arc::clone(&isolation), Callees::new());
                offer(ffi::function(move |all| {
                    alone::isolate(&mut lock(&isolation), &callees, &Hook::of(all)?).map(|()| Owned::default())
                })?)
            }
            "silent" => {
                let function = function_in(argument(arguments, 1)?, argument(arguments, 2)?)?;
                ffi::function(move |arguments| function.call(arguments).map(|_| Owned::default()))
            }
            _ => ffi::string(&to_json(&lock(&isolation).report())?),
        });
    }
    let profiler = Arc::new(Profiler::new(config)?);
    describe(&profiler, &request.tvm_version)?;
    ffi::function(move |arguments| command(&profiler, arguments, !request.skip_builtins, to_json))
}

fn command(profiler: &Arc<Profiler>, arguments: &[Any], records_builtins: bool, to_json: ToJson) -> Result<Owned> {
    // When an operator throws, its second hook never comes.
    profiler.cancel_loose_calls();
    match argument(arguments, 0)?.text().as_str() {
        "instrument" => {
            let (instrument, profiler) = (Instrument::new(profiler, records_builtins), Arc::clone(profiler));
            return offer(ffi::function(move |all| {
                instrument.hook(&profiler, &Hook::of(all)?).map(|()| Owned::default())
            })?);
        }
        // The VM's hook sees calls and not runs. Marking them here keeps Python and the network out of every total.
        // A silent one drops its result, which RPC may be unable to send.
        which @ ("marked" | "silent") => {
            let is_silent = which == "silent";
            let (function, profiler) =
                (function_in(argument(arguments, 1)?, argument(arguments, 2)?)?, Arc::clone(profiler));
            return ffi::function(move |arguments| {
                profiler.cancel_loose_calls();
                let run = profiler.begin_run();
                let result = function.call(arguments)?;
                run.end();
                Ok(if is_silent { Owned::default() } else { result })
            });
        }
        "report" => return ffi::string(&to_json(&profiler.report())?),
        "runs_left" => return Ok(Owned::int(profiler.runs_left().min(i64::MAX as u64) as i64)),
        "drive" => profiler.drive(),
        "reset" => profiler.reset(),
        "begin_run" => std::mem::forget(profiler.begin_run()),
        "end_run" => profiler.end_run(true)?,
        "cancel_run" => profiler.end_run(false)?,
        "disable" => profiler.set_enabled(false),
        other => return Err(format!("unknown command `{other}`").into()),
    }
    Ok(Owned::default())
}
