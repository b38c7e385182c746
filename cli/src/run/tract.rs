//! Running models under tract.

use super::flags::{Isolation, Run};
use super::subject::{Measured, Subject, model_name};
use super::sweep::Setting;
use crate::signals::{defer_interruptions, interruption};
use anyhow::{Context, Result, anyhow};
use indicatif::{ProgressBar, ProgressStyle};
use opmeter::{Config, FunctionOptions, Report};
use opmeter_core::Detail;
use opmeter_job::{Comparison, Job, check_files_were_written};
use opmeter_report::RenderedDiff;
use opmeter_sdk::host::catch_panic;
use opmeter_tract::{Profiled, onnx};
use std::time::{Duration, Instant};

fn load(subject: &Subject<'_>) -> Result<onnx::Model> {
    let loaded = catch_panic(|| onnx::load(subject.path, subject.inputs)).unwrap_or_else(|panic| Err(anyhow!(panic)));
    loaded.with_context(|| format!("tract cannot load {}; try `--executor ort`", subject.path.display()))
}

fn remedy(subject: &Subject<'_>) -> String {
    format!("{}, or try `--executor ort`", subject.remedy(""))
}

pub fn measure(run: &Run, job: &Job, setting: &Setting, subject: &Subject<'_>) -> Result<Measured> {
    onnx::set_threads(setting.threads);
    let model = load(subject)?;
    if run.isolation.isolate {
        return Ok(Measured { report: isolate(&model, job.config(), &run.isolation)?, failure: None });
    }
    let profiled = Profiled::named(&model.plan, job.config(), &model_name(subject.path), &model.structure)?;
    let _phase = opmeter::phase(&setting.name);
    defer_interruptions();
    drive(&model, &profiled).with_context(|| remedy(subject))?;
    let report = profiled.profiler().report_in(Detail { has_kept_calls: true, is_mergeable: true });
    Ok(Measured { report, failure: check_files_were_written(profiled.profiler()).err().map(Into::into) })
}

pub fn compare(comparison: &Comparison, setting: &Setting, subjects: &[Subject<'_>; 2]) -> Result<RenderedDiff> {
    onnx::set_threads(setting.threads);
    let turn = |subject: &Subject<'_>| {
        let (model, config) = (load(subject)?, Config::resolved(comparison.settings.clone()));
        let profiled = Profiled::named(&model.plan, config, &model_name(subject.path), &model.structure)?;
        let (profiler, mut state) = (profiled.profiler(), model.plan.spawn()?);
        profiler.drive();
        while profiler.runs_left() > 0 {
            let failure = || format!("for {}: {}", subject.path.display(), remedy(subject));
            profiled.run_state(&mut state, model.inputs.clone()).with_context(failure)?;
        }
        anyhow::Ok(profiler.report_in(Detail { has_kept_calls: false, is_mergeable: false }))
    };
    let mut turns = comparison.turns()?;
    defer_interruptions();
    for first in [0, 1].into_iter().cycle() {
        let mut reports = [turn(&subjects[first])?, turn(&subjects[1 - first])?];
        reports.rotate_left(first);
        if !turns.add(reports)? || interruption().is_some() {
            break;
        }
    }
    Ok(RenderedDiff::of(&turns.diff()?))
}

/// Makes the warm-up, the runs of each pass, and those with the hooks off.
fn drive(model: &onnx::Model, profiled: &Profiled) -> Result<()> {
    let (profiler, mut state) = (profiled.profiler(), model.plan.spawn()?);
    profiler.drive();
    // The bar is drawn between runs, by this thread, so that it is in no figure.
    let (began, all, mut bar) = (Instant::now(), profiler.runs_left(), None);
    let style = ProgressStyle::with_template("run {pos}/{len} {wide_bar} {eta} left")?;
    while profiler.runs_left() > 0 && interruption().is_none() {
        profiled.run_state(&mut state, model.inputs.clone())?;
        if began.elapsed() > Duration::from_millis(500) {
            let bar = bar.get_or_insert_with(|| ProgressBar::new(all).with_style(style.clone()));
            bar.set_position(all.saturating_sub(profiler.runs_left()));
        }
    }
    if let Some(bar) = bar {
        bar.finish_and_clear();
    }
    Ok(())
}

fn isolate(model: &onnx::Model, mut config: Config, flags: &Isolation) -> Result<Report> {
    let settings = config.settings();
    let (warmup, repeat) = if opmeter_sim::is_simulated() { (1, 1) } else { (10, 5) };
    let options = FunctionOptions::new()
        .warmup(settings.warmup.unwrap_or(warmup))
        .repeat(flags.repeat.or(settings.runs).unwrap_or(repeat))
        .number(flags.number)
        .min_repeat_ms(flags.min_repeat_ms)
        .cooldown_ms(flags.cooldown_ms)
        .repeats_to_cooldown(flags.repeats_to_cooldown)
        .flush_cache(flags.flush_cache);
    Ok(opmeter_tract::isolate_in(&model.structure, &model.plan, &model.inputs, config, &options)?.1)
}
