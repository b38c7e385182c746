//! `opmeter report`, `opmeter explain` and `opmeter diff`.

use crate::args;
use crate::output::{Stream, deliver, print, tell};
use anyhow::Result;
use opmeter::{Format, Report, ReportExt, View};
use opmeter_job::Job;
use opmeter_report::{DiffChoices, Document, NamedReport, RenderedDiff, findings, merge};

pub fn report(args: args::Report) -> Result<u8> {
    let job = Job::to_deliver(args.output.destinations())?;
    job.check_files()?;
    let documents = args.files.iter().map(|path| Document::load(path)).collect::<Result<Vec<_>, _>>()?;
    // Left in TVM's terms, a report keeps what ours has no place for, such as a total for each device.
    if let [Document::Tvm(tvm)] = &documents[..]
        && args.output.view().is_plain()
    {
        let report = tvm.to_report();
        deliver(&job, &args.output, &report, |format, view| match format {
            Format::TvmJson => Ok(tvm.json().into()),
            Format::TvmCsv => Ok(tvm.csv().into()),
            Format::TvmTable => Ok(tvm.table(true, true, true).into()),
            _ => format.encode(&report, view),
        })?;
        return Ok(0);
    }
    let reports: Vec<_> = documents.into_iter().map(Document::into_report).collect();
    let mut named = Vec::new();
    for (path, report) in args.files.iter().zip(&reports) {
        named.push(NamedReport { name: path.display().to_string(), report });
    }
    let merged = merge(&named)?;
    deliver(&job, &args.output, &merged, |format, view| format.encode(&merged, view))?;
    Ok(0)
}

pub fn explain(args: args::Explain) -> Result<u8> {
    let report = Report::load(&args.report)?;
    let report = args.phase.map_or(View::new(), |phase| View::new().phase(&phase)).apply(&report)?;
    print(&findings::render(&report, &findings::stored_or_computed(&report), args.format, Stream::Stdout.width()))?;
    for note in &report.notes {
        tell("note", note);
    }
    Ok(0)
}

pub fn diff(args: args::Diff) -> Result<u8> {
    if [&args.old, &args.new].iter().any(|path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("onnx"))) {
        anyhow::bail!("`opmeter diff` takes two reports; for two models, use `opmeter compare`");
    }
    args.gate.check_files([&args.old, &args.new])?;
    let options = DiffChoices { metrics: args.metrics, phase: args.phase, ..args.gate.choices() }.options()?;
    let diff = Report::load(&args.old)?.diff(&Report::load(&args.new)?, &options)?;
    args.gate.deliver(&RenderedDiff::of(&diff))
}
