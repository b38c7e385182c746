//! The library's one TVM function, which makes a profiler or measures a function.

use crate::alone::Native;
use crate::commands::{argument, function_in, report_text, serve_isolation, serve_profiler};
use crate::ffi::{self, Any, Device, Owned, Result};
use crate::runs::Attached;
use once_cell::sync::OnceCell;
use opmeter_core::executor::{Counting, Devices, EmptyRun, Executor};
use opmeter_core::{Config, FunctionOptions, Isolation, Profiler, Report, Settings, profile_subject};
use opmeter_recording::{Held, Recorded};
use serde::Deserialize;
use std::sync::Arc;

const TVM: Executor = Executor {
    name: Some("tvm"),
    devices: Devices::Fenced { with: "TVM's stream sync" },
    empty_run: EmptyRun::HookWasOff,
    counting: Counting::ByFormula,
    ..Executor::PLAIN
};

/// Why a VM's runs go unseen.
pub const NO_CALLS: &str = "the VM never called its instrument: an executable built with exec_mode=\"compiled\" has no hook, so build it with exec_mode=\"bytecode\"; or another instrument has taken the VM's one slot";

#[derive(Deserialize)]
struct Request {
    tvm_version: String,
    settings: Settings,
    task: Task,
}

/// What is read of a request first, since the rest may differ between versions.
#[derive(Deserialize)]
struct Version {
    /// The Python package's. The library on a device may have been built apart.
    version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Task {
    /// Make a profiler for a VM, and return the function that takes its commands.
    Profile { records_builtins: bool },
    /// The same, with the profiler that all VMs of a recorded process share. `unit` is the suffix from `claim_unit`.
    Record { unit: String },
    /// The same, for measuring each kernel alone with these options.
    Isolate { options: serde_json::Value },
    /// Measure a function, and return the report. Its module, name, set-up and arguments follow the request.
    Function { options: serde_json::Value, device: Option<Device> },
}

/// The library's one TVM function. Its first argument is a request in JSON.
///
/// # Safety
/// The arguments are those of a call in TVM's convention.
pub unsafe fn entry(arguments: *const Any, count: i32, result: *mut Any) -> i32 {
    // SAFETY: the caller passes on a call in TVM's convention.
    unsafe { ffi::serve(arguments, count, result, answer) }
}

fn answer(arguments: &[Any]) -> Result<Owned> {
    let text = argument(arguments, 0)?.text();
    let (ours, Version { version: theirs }) = (env!("CARGO_PKG_VERSION"), serde_json::from_str(&text)?);
    if ours != theirs {
        return Err(
            format!("the library is version {ours}, and the package {theirs}; build them from one source").into()
        );
    }
    let request: Request = serde_json::from_str(&text)?;
    let config = Config::resolved(request.settings);
    let threads = default_pool_size();
    let facts = [("tvm_version", serde_json::Value::from(request.tvm_version)), ("threads", threads.into())];
    let describe = |profiler: &Profiler| {
        for (key, value) in &facts {
            profiler.describe(key, value.clone());
        }
    };
    match request.task {
        Task::Profile { records_builtins } => {
            // A function that only calls builtins makes no call that is recorded, although the hook is on.
            let empty_run = if records_builtins { TVM.empty_run } else { EmptyRun::Counts };
            let profiler = Profiler::for_executor(config, Executor { empty_run, ..TVM })?;
            describe(&profiler);
            serve_profiler(Attached::new(Held::Own(profiler), String::new(), records_builtins)?)
        }
        Task::Record { unit } => {
            static SHARED: OnceCell<Arc<Recorded>> = OnceCell::new();
            let shared = SHARED.get_or_try_init(|| Recorded::new(TVM, Some(NO_CALLS)).map(Arc::new))?;
            let profiler = Held::Recorded(Arc::clone(shared));
            describe(&profiler);
            serve_profiler(Attached::new(profiler, unit, true)?)
        }
        Task::Isolate { options } => {
            let isolation = Isolation::new(config, TVM, &FunctionOptions::from_json(options)?)?;
            describe(isolation.profiler());
            serve_isolation(isolation)
        }
        Task::Function { options, device } => {
            let options = FunctionOptions::from_json(options)?;
            let mut report = measure(config, &options, device.unwrap_or(Device::CPU), &arguments[1..])?;
            report.configuration.extend(facts.map(|(key, value)| (key.into(), value)));
            report_text(&report)
        }
    }
}

/// Asking TVM starts the asking thread's pool and pins that thread to some CPUs, so a thread of our own asks.
fn default_pool_size() -> Option<u64> {
    let ask = || Some(ffi::global("runtime.NumThreads").ok()?.call(&[]).ok()?.bits());
    std::thread::Builder::new().spawn(ask).ok()?.join().ok()?
}

/// `arguments` are a module, the name of a function in it, a set-up, and then the function's own. The set-up is
/// a function, the name of one in the module, or nothing.
fn measure(config: Config, options: &FunctionOptions, device: Device, arguments: &[Any]) -> Result<Report> {
    let [module, name, set_up, arguments @ ..] = arguments else { return Err("an argument is missing".into()) };
    let function = function_in(module, name)?;
    let named_set_up = if set_up.text().is_empty() { None } else { Some(function_in(module, set_up)?) };
    let set_up = named_set_up.as_deref().unwrap_or(set_up);
    let call_set_up = || if set_up.is_function() { set_up.call(arguments).map(drop) } else { Ok(()) };
    let mut native = Native::new(&function, arguments, device, &call_set_up);
    let report = profile_subject(config, options, &device.to_string(), &mut native)?;
    native.finish()?;
    Ok(report)
}
