//! The hooks for C and C++ executors.

use crate::boundary::{boxed, free, guard, job, owned_text, required, status};
use facade::{Profiler, Report, ReportExt, Site, View};
use opmeter_core::Outcome;
use opmeter_job::Job;
use opmeter_sdk::abi::OpmeterTensor;
use opmeter_sdk::host::{array, text};
use opmeter_sdk::{Need, Tensor};
use smallvec::SmallVec;
use std::ffi::{CString, c_char};
use std::sync::Arc;

/// A profiler. Any thread may use it.
pub struct OpmeterProfiler {
    profiler: Profiler,
    job: Arc<Job>,
}

/// A place that calls are made from. It lasts as long as its profiler.
pub struct OpmeterSiteHandle;

/// A report.
pub struct OpmeterReport {
    pub(crate) report: Report,
    /// Where the config says to save it.
    pub(crate) job: Arc<Job>,
}

#[inline(always)]
fn profiler_in(handle: Option<&OpmeterProfiler>) -> facade::Result<&Profiler> {
    Ok(&required(handle, "profiler")?.profiler)
}

#[inline(always)]
fn hook(handle: Option<&OpmeterProfiler>, work: impl FnOnce(&Profiler) -> facade::Result<()>) -> i32 {
    status(|| work(profiler_in(handle)?))
}

/// Reads `count` tensor records of any version. Up to eight need no allocation.
#[inline(always)]
unsafe fn read_tensors<'a>(list: *const *const OpmeterTensor, count: u32) -> facade::Result<SmallVec<[Tensor<'a>; 8]>> {
    let mut tensors = SmallVec::new();
    // SAFETY: the caller passes `count` pointers, each null or to a true record that lasts for the hook.
    unsafe {
        for &raw in array(list, count as usize) {
            tensors.push(required(Tensor::from_raw(raw), "a tensor, or its size,")?);
        }
    }
    Ok(tensors)
}

/// Why this thread's last failure happened. The text lasts until its next one.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_last_error() -> *const c_char {
    crate::boundary::last_error()
}

/// Makes a profiler from the text of a TOML config, or null. The environment fills in what that does not set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_profiler_new(toml: *const c_char) -> *mut OpmeterProfiler {
    boxed(|| {
        // SAFETY: `toml` is null or C text.
        let job = unsafe { job(toml) }?;
        Ok(OpmeterProfiler { profiler: Profiler::new(job.config())?, job: Arc::new(job) })
    })
}

/// Frees a profiler that no thread is using.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_profiler_free(profiler: *mut OpmeterProfiler) {
    // SAFETY: it is null or came from `opmeter_profiler_new`, and the caller does not use it again.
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
    // SAFETY: each is null or C text.
    let [name, op, device] = [name, op, device].map(|field| unsafe { text(field) });
    guard(|| Ok(profiler_in(profiler)?.site(&name, &op, &device).as_raw().cast())).unwrap_or_default()
}

/// Adds an entry to the report's configuration, such as `executor`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_describe(
    profiler: Option<&OpmeterProfiler>,
    key: *const c_char,
    value: *const c_char,
) -> i32 {
    hook(profiler, |profiler| {
        // SAFETY: each is null or C text.
        unsafe { profiler.describe(&text(key), text(value)) };
        Ok(())
    })
}

/// Puts the runs that this thread begins from now on, under any profiler, into the phase with this name, such as
/// `decode`. Null ends the phase. Each model's phases get their own warm-up, passes, rows and totals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_set_phase(name: *const c_char) -> i32 {
    status(|| {
        // SAFETY: `name` is null or C text.
        opmeter_core::set_phase(&unsafe { text(name) });
        Ok(())
    })
}

/// Begins a run on this thread: one execution of the model. Inside another run, it is part of that one.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_begin_run(profiler: Option<&OpmeterProfiler>) -> i32 {
    // SAFETY: a null name is allowed.
    unsafe { opmeter_begin_run_of(profiler, std::ptr::null()) }
}

/// Begins a run of the model with this name, for a program that has several. Each gets its own rows and totals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_begin_run_of(profiler: Option<&OpmeterProfiler>, model: *const c_char) -> i32 {
    hook(profiler, |profiler| {
        // SAFETY: `model` is null or C text.
        let model = unsafe { text(model) };
        // The token is not needed: C ends its runs innermost first.
        let _ = profiler.open_run(&model);
        Ok(())
    })
}

/// Ends this thread's run, and makes its calls count. Calls that are still open are cancelled.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_end_run(profiler: Option<&OpmeterProfiler>) -> i32 {
    hook(profiler, |profiler| profiler.end_run(Outcome::Completed))
}

/// Ends a run that failed. None of its calls count, and the report has it among the failed runs.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_cancel_run(profiler: Option<&OpmeterProfiler>) -> i32 {
    hook(profiler, |profiler| profiler.end_run(Outcome::Failed))
}

/// Starts a call. With tensors, which are its inputs, their shapes choose the row. `tensors` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_start(
    profiler: Option<&OpmeterProfiler>,
    site: *const OpmeterSiteHandle,
    tensors: *const *const OpmeterTensor,
    count: u32,
) -> i32 {
    hook(profiler, |profiler| {
        let site = required((!site.is_null()).then_some(site), "site")?;
        // SAFETY: the site came from `opmeter_site`, and its profiler is alive.
        let site = unsafe { Site::borrow_raw(site.cast()) };
        if tensors.is_null() {
            profiler.start(&site);
        } else {
            // SAFETY: `tensors` has `count` records, which last for this call.
            profiler.start_with(&site, &unsafe { read_tensors(tensors, count) }?);
        }
        Ok(())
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
        // SAFETY: `tensors` has `count` records, which last for this call.
        profiler.stop_with(&unsafe { read_tensors(tensors, count) }?)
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
    let needs = guard(|| {
        let profiler = profiler_in(profiler)?;
        let needed = [Need::Shapes, Need::Values, Need::Fence].into_iter().filter(|&need| profiler.needs(need));
        Ok(needed.map(|need| need as u32).sum())
    });
    needs.unwrap_or(0)
}

/// Switches the hooks on or off, for all threads. Do it between runs.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_set_enabled(profiler: Option<&OpmeterProfiler>, enabled: i32) -> i32 {
    status(|| profiler_in(profiler).map(|profiler| profiler.set_enabled(enabled != 0)))
}

/// Forgets the runs that have ended.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_reset(profiler: Option<&OpmeterProfiler>) -> i32 {
    status(|| profiler_in(profiler).map(|profiler| profiler.reset()))
}

/// The runs that have ended so far. It fails in a forked child, so that the parent's file is left alone.
#[unsafe(no_mangle)]
pub extern "C" fn opmeter_report(profiler: Option<&OpmeterProfiler>) -> *mut OpmeterReport {
    boxed(|| {
        let OpmeterProfiler { profiler, job } = required(profiler, "profiler")?;
        if profiler.is_forked() {
            opmeter_core::fail!(Hook, "this process is a fork: only its parent was profiled");
        }
        Ok(OpmeterReport { report: profiler.report(), job: Arc::clone(job) })
    })
}

/// The report as `table`, `json`, `csv`, `html`, `trace`, `tvm-json`, `tvm-csv` or `tvm-table`. Free it with `opmeter_text_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_report_text(report: Option<&OpmeterReport>, format: *const c_char) -> *mut c_char {
    // SAFETY: `format` is null or C text.
    owned_text(|| required(report, "report")?.report.render(unsafe { text(format) }.parse()?, &View::new()))
}

/// Saves the report whole or not at all, in the format of the extension. A null path means `OPMETER_OUTPUT`, if that is set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_report_save(report: Option<&OpmeterReport>, path: *const c_char) -> i32 {
    status(|| {
        let OpmeterReport { report, job } = required(report, "report")?;
        if path.is_null() {
            return job.deliver(report, &View::new(), 1).into_result();
        }
        // SAFETY: `path` is C text.
        report.save(&*unsafe { text(path) })
    })
}

/// Frees a report.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_report_free(report: *mut OpmeterReport) {
    // SAFETY: it is null or came from this library, and the caller does not use it again.
    unsafe { free(report) }
}

/// Frees text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn opmeter_text_free(text: *mut c_char) {
    if !text.is_null() {
        // SAFETY: it came from this library, and the caller does not use it again.
        drop(unsafe { CString::from_raw(text) });
    }
}
