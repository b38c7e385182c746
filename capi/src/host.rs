//! The hooks for C and C++ executors.

use crate::boundary::{boxed, config, free, guard, owned_text, required, status};
use facade::{Profiler, Report, ReportExt, Site, View};
use opmeter_sdk::abi::OpmeterTensor;
use opmeter_sdk::host::{array, text};
use opmeter_sdk::{DType, Need, Role, Tensor};
use std::ffi::{CString, c_char};
use std::path::PathBuf;

/// A profiler. Any thread may use it.
pub struct OpmeterProfiler(Profiler);

/// A place that calls are made from. It lasts as long as its profiler.
pub struct OpmeterSiteHandle;

/// A report.
pub struct OpmeterReport {
    pub(crate) report: Report,
    /// Where the config says to save it.
    pub(crate) output: Option<PathBuf>,
}

#[inline(always)]
fn hook(profiler: Option<&OpmeterProfiler>, work: impl FnOnce(&Profiler) -> facade::Result<()>) -> i32 {
    status(|| work(&required(profiler, "profiler")?.0))
}

/// Shows `count` tensor records of any version to `show`.
unsafe fn with_tensors<T>(
    list: *const *const OpmeterTensor,
    count: u32,
    show: impl FnOnce(&[Tensor<'_>]) -> T,
) -> facade::Result<T> {
    // SAFETY: the caller passes `count` true records.
    let mut all = unsafe {
        array(list, count as usize).iter().map(|&raw| required(Tensor::from_raw(raw), "a tensor, or its size,"))
    };
    let mut few = [Tensor::new(Role::Unknown, DType::F32, &[]); 8];
    let Some(few) = few.get_mut(..all.len()) else { return Ok(show(&all.collect::<facade::Result<Vec<_>>>()?)) };
    few.iter_mut().zip(&mut all).try_for_each(|(slot, tensor)| tensor.map(|tensor| *slot = tensor))?;
    Ok(show(few))
}

/// Why this thread's last failure happened. The text lasts until its next one.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_last_error() -> *const c_char {
    crate::boundary::last_error()
}

/// Makes a profiler from the text of a TOML config, or null. The environment fills in what that does not set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_profiler_new(toml: *const c_char) -> *mut OpmeterProfiler {
    // SAFETY: the header's rules.
    boxed(|| Profiler::new(unsafe { config(toml) }?).map(OpmeterProfiler))
}

/// Frees a profiler that no thread is using.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_profiler_free(profiler: *mut OpmeterProfiler) {
    // SAFETY: the header's rules.
    unsafe { free(profiler) }
}

/// Interns a site. It takes a lock, so do it once, outside any call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_site(
    profiler: Option<&OpmeterProfiler>,
    name: *const c_char,
    op: *const c_char,
    device: *const c_char,
) -> *const OpmeterSiteHandle {
    // SAFETY: the header's rules.
    let [name, op, device] = [name, op, device].map(|field| unsafe { text(field) });
    guard(|| Ok(required(profiler, "profiler")?.0.site(&name, &op, &device).as_raw().cast())).unwrap_or_default()
}

/// Adds an entry to the report's configuration, such as `executor`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_describe(
    profiler: Option<&OpmeterProfiler>,
    key: *const c_char,
    value: *const c_char,
) -> i32 {
    hook(profiler, |profiler| {
        // SAFETY: the header's rules.
        unsafe { profiler.describe(&text(key), text(value)) };
        Ok(())
    })
}

/// Begins a run on this thread: one execution of the model. Inside another run, it is part of that one.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_begin_run(profiler: Option<&OpmeterProfiler>) -> i32 {
    hook(profiler, |profiler| {
        std::mem::forget(profiler.begin_run());
        Ok(())
    })
}

/// Ends this thread's run, and makes its calls count. Calls that are still open are cancelled.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_end_run(profiler: Option<&OpmeterProfiler>) -> i32 {
    hook(profiler, |profiler| profiler.end_run(true))
}

/// Ends a run that failed. None of it counts.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_cancel_run(profiler: Option<&OpmeterProfiler>) -> i32 {
    hook(profiler, |profiler| profiler.end_run(false))
}

/// Starts a call. With tensors, which are its inputs, their shapes choose the row. `tensors` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_start(
    profiler: Option<&OpmeterProfiler>,
    site: *const OpmeterSiteHandle,
    tensors: *const *const OpmeterTensor,
    count: u32,
) -> i32 {
    // SAFETY: the header's rules.
    hook(profiler, |profiler| unsafe {
        let site = Site::borrow_raw(required(Some(site).filter(|site| !site.is_null()), "site")?.cast());
        if tensors.is_null() {
            profiler.start(&site);
            return Ok(());
        }
        with_tensors(tensors, count, |tensors| profiler.start_with(&site, tensors))
    })
}

/// Stops this thread's innermost open call. `tensors` are its outputs, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_stop(
    profiler: Option<&OpmeterProfiler>,
    tensors: *const *const OpmeterTensor,
    count: u32,
) -> i32 {
    hook(profiler, |profiler| {
        if tensors.is_null() {
            return profiler.stop();
        }
        // SAFETY: the header's rules.
        unsafe { with_tensors(tensors, count, |tensors| profiler.stop_with(tensors)) }?
    })
}

/// Gives up this thread's innermost open call. What it cost stays part of its parent.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_cancel(profiler: Option<&OpmeterProfiler>) -> i32 {
    hook(profiler, Profiler::cancel)
}

/// What this thread's open run needs of the executor: `OPMETER_NEEDS_SHAPES`, `_VALUES` and `_FENCE`.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_needs(profiler: Option<&OpmeterProfiler>) -> u32 {
    let needs = |it: &OpmeterProfiler| {
        [Need::Shapes, Need::Values, Need::Fence].map(|need| u32::from(it.0.needs(need)) * need as u32)
    };
    guard(|| Ok(needs(required(profiler, "profiler")?).iter().sum())).unwrap_or(0)
}

/// Switches the hooks on or off, for all threads. Do it between runs.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_set_enabled(profiler: Option<&OpmeterProfiler>, enabled: i32) -> i32 {
    status(|| required(profiler, "profiler").map(|profiler| profiler.0.set_enabled(enabled != 0)))
}

/// Forgets the runs that have ended.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_reset(profiler: Option<&OpmeterProfiler>) -> i32 {
    status(|| required(profiler, "profiler").map(|profiler| profiler.0.reset()))
}

/// The runs that have ended so far. It fails in a forked child, so that the parent's file is left alone.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_report(profiler: Option<&OpmeterProfiler>) -> *mut OpmeterReport {
    boxed(|| {
        let profiler = &required(profiler, "profiler")?.0;
        if profiler.is_forked() {
            opmeter_core::fail!(Hook, "this process is a fork: only its parent was profiled");
        }
        Ok(OpmeterReport { report: profiler.report(), output: profiler.settings().output.clone() })
    })
}

/// The report as `table`, `json`, `csv`, `html`, `trace`, `tvm-json`, `tvm-csv` or `tvm-table`. Free it with `opmeter_text_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_report_text(report: Option<&OpmeterReport>, format: *const c_char) -> *mut c_char {
    // SAFETY: the header's rules.
    owned_text(|| required(report, "report")?.report.render(unsafe { text(format) }.parse()?, &View::new()))
}

/// Saves the report whole or not at all, in the format of the extension. A null path means `OPMETER_OUTPUT`, if that is set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_report_save(report: Option<&OpmeterReport>, path: *const c_char) -> i32 {
    status(|| {
        let report = required(report, "report")?;
        // SAFETY: the header's rules.
        let named = (!path.is_null()).then(|| PathBuf::from(&*unsafe { text(path) }));
        named.or(report.output.clone()).map_or(Ok(()), |path| report.report.save(path))
    })
}

/// Frees a report.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_report_free(report: *mut OpmeterReport) {
    // SAFETY: the header's rules.
    unsafe { free(report) }
}

/// Frees text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_text_free(text: *mut c_char) {
    // SAFETY: the header's rules.
    drop((!text.is_null()).then(|| unsafe { CString::from_raw(text) }));
}
