//! The Python package's one way in: a request in JSON, and an answer in JSON. The two ship together,
//! so this is no public interface, and it is not in `opmeter.h`.

use crate::boundary::owned_text;
use facade::{Config, DiffOptions, Error, ErrorKind, Format, FunctionOptions, Report, ReportExt, Result, View};
use opmeter_core::{Settings, Subject, lock};
use opmeter_report::{check_writable, numbered, tvm::TvmReport, write_whole};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ffi::{OsString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Version {},
    Resolve {
        settings: Settings,
        outputs: Vec<PathBuf>,
    },
    /// Arguments are bytes, as the system has them.
    Main {
        arguments: Vec<Vec<u8>>,
        itself: Vec<Vec<u8>>,
    },
    Simulate {
        settings: Settings,
        command: Vec<Vec<u8>>,
    },
    IsSimulated {},
    Check {
        settings: Settings,
    },
    Function {
        settings: Settings,
        options: Value,
    },
    Load {
        path: PathBuf,
    },
    Merge {
        reports: Vec<String>,
    },
    Render {
        report: String,
        format: String,
        view: ViewRequest,
    },
    Save {
        report: String,
        path: PathBuf,
        number: usize,
    },
    Diff {
        old: String,
        new: String,
        metrics: Vec<String>,
        by: Option<String>,
        threshold: f64,
    },
    Tvm {
        report: String,
        table: Option<[bool; 3]>,
    },
    TvmLayout {},
    OrtOpen {
        settings: Settings,
    },
    Ort {
        id: u64,
        command: OrtCommand,
    },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ViewRequest {
    by: Option<String>,
    filter: Vec<String>,
    exclude: Vec<String>,
    sort: Option<String>,
    subtract_overhead: bool,
    all_rows: bool,
    width: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OrtCommand {
    Report,
    Reset,
    Drive,
    RunsLeft,
    BeginRun,
    EndRun,
    CancelRun,
    HasEvents,
    Close,
    Describe(String, Value),
    Overhead(String, f64, f64),
}

/// Sets up or calls a Python function, and returns nonzero when that raised.
type Callback = unsafe extern "C" fn(i32, u64) -> i32;

struct Python(Callback, bool);

impl Subject for Python {
    fn set_up(&mut self, number: u64) {
        // SAFETY: the package keeps the callback alive for the request.
        self.1 |= unsafe { self.0(1, number) } != 0;
    }

    fn call(&mut self, number: u64) {
        // SAFETY: as above.
        self.1 = self.1 || unsafe { self.0(0, number) } != 0;
    }

    fn has_failed(&self) -> bool {
        self.1
    }
}

/// For the Python package alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_python(
    request: *const c_char,
    callback: Option<unsafe extern "C" fn(i32, u64) -> i32>,
) -> *mut c_char {
    opmeter_sdk::export::silence_panics();
    owned_text(|| {
        // SAFETY: the package passes C text.
        let request =
            serde_json::from_str(&unsafe { opmeter_sdk::host::text(request) }).map_err(|why| bad_argument(&why))?;
        answer(request, callback).map(|answer| answer.to_string())
    })
}

fn bad_argument(why: &serde_json::Error) -> Error {
    let why = why.to_string();
    Error::new(
        ErrorKind::Config,
        format!("bad argument: {}", why.rsplit_once(" at line ").map_or(&*why, |(why, _)| why)),
    )
}

fn stored(report: &Report) -> Result<Value> {
    report.render(Format::Json, &View::new()).map(Value::from)
}

fn words(bytes: Vec<Vec<u8>>) -> Vec<OsString> {
    bytes.into_iter().map(OsString::from_vec).collect()
}

fn answer(request: Request, callback: Option<Callback>) -> Result<Value> {
    Ok(match request {
        Request::Version {} => env!("CARGO_PKG_VERSION").into(),
        Request::Resolve { settings, outputs } => resolve(settings, outputs)?,
        Request::Main { arguments, itself } => opmeter_cli::main(words(arguments), &words(itself)).into(),
        Request::Simulate { settings, command } => opmeter_cli::simulate(&settings, &words(command))
            .map_err(|why| Error::new(ErrorKind::Config, format!("{why:#}")))?
            .into(),
        Request::IsSimulated {} => opmeter_cli::is_simulated().into(),
        Request::Check { settings } => facade::Profiler::new(Config::of(settings)).map(|_| Value::Null)?,
        Request::Function { settings, options } => {
            let mut function = Python(crate::boundary::required(callback, "callback")?, false);
            stored(&opmeter_core::profile_subject(
                Config::of(settings),
                &FunctionOptions::from_json(options)?,
                "cpu0",
                &mut function,
            )?)?
        }
        Request::Load { path } => stored(&Report::load(path)?)?,
        Request::Merge { reports } => {
            stored(&Report::merge(&reports.iter().map(|text| Report::from_json(text)).collect::<Result<Vec<_>>>()?)?)?
        }
        Request::Render { report, format, view } => {
            Report::from_json(&report)?.render(format.parse()?, &view.build()?)?.into()
        }
        Request::Save { report, path, number } => {
            let path = numbered(&path, number);
            write_whole(
                &path,
                &Report::from_json(&report)?.render(Format::of_path(&path)?, &View::new().all_rows(true))?,
            )?;
            path.to_string_lossy().into()
        }
        Request::Diff { old, new, metrics, by, threshold } => {
            let options = DiffOptions::new().metrics(metrics).threshold(threshold);
            let options = by.map(|by| by.parse()).transpose()?.into_iter().fold(options, DiffOptions::by);
            let diff = Report::from_json(&old)?.diff(&Report::from_json(&new)?, &options)?;
            json!({"text": diff.to_string(), "changes": diff.changes, "warnings": diff.warnings})
        }
        Request::Tvm { report, table } => {
            let report: TvmReport = serde_json::from_str(&report)
                .map_err(|why| Error::new(ErrorKind::Report, format!("cannot read TVM's report: {why}")))?;
            table.map_or_else(|| report.csv(), |[sort, aggregate, sums]| report.table(sort, aggregate, sums)).into()
        }
        Request::TvmLayout {} => json!(opmeter_tvm::LAYOUT),
        Request::OrtOpen { settings } => {
            let (id, session) = opmeter_ort::offer(Config::of(settings))?;
            lock(&ORT_SESSIONS).insert(id, session);
            id.into()
        }
        Request::Ort { id, command } => ort(id, command)?,
    })
}

/// Reads the environment and the file, and checks the outputs before any work.
fn resolve(settings: Settings, mut outputs: Vec<PathBuf>) -> Result<Value> {
    let lists = settings.metrics.clone();
    let mut config =
        lists.into_iter().fold(Config::of(Settings { metrics: None, ..settings }), Config::metrics).resolve()?;
    let settings = config.settings();
    outputs.extend(settings.output.clone().filter(|_| outputs.is_empty()));
    let mut keep = 0;
    for path in &outputs {
        keep = keep.max(Format::of_path(path)?.calls_to_keep());
        check_writable(path)?;
    }
    settings.keep_calls.get_or_insert(keep);
    serde_json::to_value(settings).map_err(|why| bad_argument(&why))
}

impl ViewRequest {
    fn build(self) -> Result<View> {
        let mut view = View::new().subtract_overhead(self.subtract_overhead).all_rows(self.all_rows);
        view = self.by.map(|by| by.parse()).transpose()?.into_iter().fold(view, View::by);
        view = self.sort.iter().fold(view, |view, metric| view.sort(metric));
        view = self.filter.iter().fold(view, |view, text| view.filter(text));
        view = self.exclude.iter().fold(view, |view, text| view.exclude(text));
        Ok(self.width.into_iter().fold(view, View::width))
    }
}

static ORT_SESSIONS: Mutex<BTreeMap<u64, Arc<opmeter_ort::Session>>> = Mutex::new(BTreeMap::new());

fn ort(id: u64, command: OrtCommand) -> Result<Value> {
    let session = crate::boundary::required(lock(&ORT_SESSIONS).get(&id).cloned(), "profiler")?;
    let profiler = &session.profiler;
    match command {
        OrtCommand::Report => return stored(&profiler.report()),
        OrtCommand::RunsLeft => return Ok(profiler.runs_left().into()),
        OrtCommand::HasEvents => return Ok(session.has_events().into()),
        OrtCommand::Reset => profiler.reset(),
        OrtCommand::Drive => profiler.drive(),
        OrtCommand::BeginRun => std::mem::forget(profiler.begin_run()),
        OrtCommand::EndRun => profiler.end_run(true)?,
        OrtCommand::CancelRun => profiler.end_run(false)?,
        OrtCommand::Describe(key, value) => profiler.describe(&key, value),
        OrtCommand::Overhead(metric, inside, outside) => profiler.set_executor_overhead(&metric, inside, outside),
        OrtCommand::Close => drop(lock(&ORT_SESSIONS).remove(&id)),
    }
    Ok(Value::Null)
}
