//! The Python package's one way in: a request in JSON, and an answer in JSON. The two ship together,
//! so this is no public interface, and it is not in `opmeter.h`.

use crate::boundary::{owned_text, required};
use facade::{Config, Error, ErrorKind, Format, FunctionOptions, Report, ReportExt, Result, View};
use opmeter_cli::{Invocation, Python};
use opmeter_core::executor::HOST_DEVICE;
use opmeter_core::{ALL_CPUS, Settings, Subject, split_metrics};
use opmeter_job::{Control, Destinations, Job};
use opmeter_ort::{Attached, SessionHandle};
use opmeter_report::tvm::TvmReport;
use opmeter_report::{DiffChoices, RenderedDiff};
use serde::Deserialize;
use serde_json::{Value, json};
use std::ffi::{OsString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Version {},
    Resolve {
        settings: Settings,
        file: Option<PathBuf>,
        outputs: Vec<PathBuf>,
    },
    /// Arguments and paths are bytes, as the system has them.
    Main {
        arguments: Vec<Vec<u8>>,
        /// The interpreter, and then its flags.
        interpreter: Vec<Vec<u8>>,
        package: Vec<u8>,
        takes_scripts: bool,
    },
    /// In a recorded process: gives the settings.
    RecordingSettings {},
    /// Whether it is for `python -m opmeter`, and not for `opmeter record`.
    RecordingIsOfScript {},
    RecordingClaimUnit {
        description: String,
    },
    RecordingProblem {
        text: String,
    },
    RecordingRemoteReport {
        report: String,
        unit: String,
    },
    RecordingSetEnding {
        is_ending: bool,
    },
    RecordingGuardSignals {},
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
    Findings {
        report: String,
    },
    Render {
        report: String,
        format: String,
        view: ViewRequest,
    },
    Deliver {
        report: String,
        outputs: Vec<PathBuf>,
    },
    Diff {
        old: String,
        new: String,
        choices: DiffChoices,
    },
    Compare(crate::python_compare::Request),
    Tvm {
        report: String,
        table: Option<[bool; 3]>,
    },
    TvmLayout {},
    TvmNoCalls {},
    OrtLayout {},
    OrtCalibrationModel {
        nodes: usize,
    },
    OrtOffer {
        settings: Settings,
    },
    OrtOfferRecorded {},
    OrtControl {
        number: u64,
        control: Control,
    },
    /// After a set-up that failed, the session is only forgotten.
    OrtTakeSession {
        is_set_up: bool,
        replaced_model: Option<String>,
        file_name: String,
        unit: Option<String>,
        /// `None` for a pool of the default size.
        threads: Option<u64>,
    },
    OrtWithdraw {
        number: u64,
    },
    Torch(opmeter_torch::Request),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ViewRequest {
    by: Option<String>,
    depth: Option<usize>,
    fold: bool,
    phase: Option<String>,
    filter: Vec<String>,
    exclude: Vec<String>,
    sort: Option<String>,
    subtract_overhead: bool,
    per_token: bool,
    all_rows: bool,
    width: Option<usize>,
}

/// Takes a `Step` and a number of calls, and returns nonzero when Python raised.
type Callback = unsafe extern "C" fn(i32, u64) -> i32;

#[derive(Clone, Copy)]
enum Step {
    Call = 0,
    SetUp = 1,
}

/// A Python function with its set-up.
struct PythonFunction {
    callback: Callback,
    has_raised: bool,
}

impl PythonFunction {
    fn invoke(&mut self, step: Step, number: u64) {
        if !self.has_raised {
            // SAFETY: the package keeps the callback alive for the request.
            self.has_raised = unsafe { (self.callback)(step as i32, number) } != 0;
        }
    }
}

impl Subject for PythonFunction {
    fn set_up(&mut self, number: u64) {
        self.invoke(Step::SetUp, number);
    }

    fn call(&mut self, number: u64) {
        self.invoke(Step::Call, number);
    }

    fn has_failed(&self) -> bool {
        self.has_raised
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

/// For `Py_AtExit`, which takes a C function.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_python_prepare_to_end() {
    opmeter_recording::set_ending(true);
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
        Request::Resolve { settings, file, outputs } => resolve(settings, file, outputs)?,
        Request::Main { arguments, interpreter, package, takes_scripts } => {
            let python = Python { interpreter: words(interpreter), package: OsString::from_vec(package).into() };
            opmeter_cli::main(words(arguments), &Invocation::Package { python, takes_scripts }).into()
        }
        Request::RecordingSettings {} => {
            serde_json::to_value(&opmeter_recording::instructions()?.settings).map_err(|why| bad_argument(&why))?
        }
        Request::RecordingIsOfScript {} => opmeter_recording::instructions()?.parent_of_script.is_some().into(),
        Request::RecordingClaimUnit { description } => opmeter_recording::claim_unit(&description)?.into(),
        Request::RecordingProblem { text } => {
            opmeter_recording::add_problem(&text);
            Value::Null
        }
        Request::RecordingRemoteReport { report, unit } => {
            opmeter_recording::add_remote_report(Report::from_json(&report)?, &unit)?;
            Value::Null
        }
        Request::RecordingSetEnding { is_ending } => {
            opmeter_recording::set_ending(is_ending);
            Value::Null
        }
        Request::RecordingGuardSignals {} => {
            opmeter_recording::guard_fatal_signals();
            Value::Null
        }
        Request::Function { settings, options } => {
            let mut function = PythonFunction { callback: required(callback, "callback")?, has_raised: false };
            let options = FunctionOptions::from_json(options)?;
            stored(&opmeter_core::profile_subject(Config::resolved(settings), &options, HOST_DEVICE, &mut function)?)?
        }
        Request::Load { path } => stored(&Report::load(path)?)?,
        Request::Merge { reports } => {
            stored(&Report::merge(&reports.iter().map(|text| Report::from_json(text)).collect::<Result<Vec<_>>>()?)?)?
        }
        Request::Findings { report } => json!(Report::from_json(&report)?.findings()),
        Request::Render { report, format, view } => {
            Report::from_json(&report)?.render(format.parse()?, &view.build()?)?.into()
        }
        Request::Deliver { report, outputs } => {
            let job = Job::to_deliver(Destinations { files: outputs, format: None })?;
            job.deliver(&Report::from_json(&report)?, &View::new(), 1).into_result()?;
            Value::Null
        }
        Request::Diff { old, new, choices } => {
            json!(RenderedDiff::of(&Report::from_json(&old)?.diff(&Report::from_json(&new)?, &choices.options()?)?))
        }
        Request::Compare(request) => request.answer()?,
        Request::Tvm { report, table } => {
            let report: TvmReport = serde_json::from_str(&report)
                .map_err(|why| Error::new(ErrorKind::Report, format!("cannot read TVM's report: {why}")))?;
            table.map_or_else(|| report.csv(), |[sort, aggregate, sums]| report.table(sort, aggregate, sums)).into()
        }
        Request::TvmLayout {} => json!(opmeter_tvm::LAYOUT),
        Request::TvmNoCalls {} => opmeter_tvm::NO_CALLS.into(),
        Request::OrtLayout {} => json!(opmeter_ort::LAYOUT),
        Request::OrtCalibrationModel { nodes } => opmeter_ort::calibration_model(nodes).into(),
        Request::OrtOffer { settings } => Attached::offer(Config::resolved(settings))?.into(),
        Request::OrtOfferRecorded {} => Attached::offer_recorded()?.into(),
        Request::OrtControl { number, control } => {
            control.apply(&required(Attached::offered(number), "profiler")?.profiler)?
        }
        Request::OrtTakeSession { is_set_up, replaced_model, file_name, unit, threads } => {
            match SessionHandle::take().filter(|_| is_set_up) {
                Some(session) => {
                    let model = session.name(replaced_model, &file_name, unit.as_deref()).to_string();
                    session.describe_threads(threads.unwrap_or(ALL_CPUS));
                    json!({"model": model, "address": Box::into_raw(Box::new(session)).expose_provenance()})
                }
                None => Value::Null,
            }
        }
        Request::OrtWithdraw { number } => {
            Attached::withdraw(number);
            Value::Null
        }
        Request::Torch(request) => request.answer()?,
    })
}

/// The first stage of a job. Its files are checked now, before any work.
fn resolve(mut settings: Settings, file: Option<PathBuf>, outputs: Vec<PathBuf>) -> Result<Value> {
    if let Some(lists) = &mut settings.metrics {
        *lists = lists.iter().flat_map(|list| split_metrics(list)).collect();
    }
    let mut config = Config::unresolved(settings);
    if let Some(file) = file {
        config = config.file(file);
    }
    let job = Job::resolve(config, Destinations { files: outputs, format: None })?;
    job.check_files()?;
    let [settings, outputs] = [serde_json::to_value(job.settings()), serde_json::to_value(job.paths())]
        .map(|value| value.map_err(|why| bad_argument(&why)));
    Ok(json!({"settings": settings?, "outputs": outputs?}))
}

impl ViewRequest {
    fn build(self) -> Result<View> {
        let mut view = View::new().subtract_overhead(self.subtract_overhead).all_rows(self.all_rows);
        if let Some(by) = self.by {
            view = view.by(by.parse()?);
        }
        if let Some(depth) = self.depth {
            view = view.depth(depth);
        }
        view = view.fold(self.fold).per_token(self.per_token);
        if let Some(phase) = self.phase {
            view = view.phase(&phase);
        }
        if let Some(metric) = self.sort {
            view = view.sort(&metric);
        }
        if let Some(columns) = self.width {
            view = view.width(columns);
        }
        for text in self.filter {
            view = view.filter(&text);
        }
        for text in self.exclude {
            view = view.exclude(&text);
        }
        Ok(view)
    }
}
