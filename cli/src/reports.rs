//! `opmeter report` and `opmeter diff`.

use crate::args;
use crate::output::{Destinations, print, tell};
use anyhow::Result;
use opmeter::{DiffOptions, Format, Report, ReportExt};
use opmeter_report::Document;

pub fn report(args: args::Report) -> Result<u8> {
    let destinations = Destinations::new(&args.output, None)?;
    let mut documents = args.files.iter().map(|path| Document::load(path)).collect::<Result<Vec<_>, _>>()?;
    match documents.pop() {
        // Left in TVM's terms, it keeps what ours has no place for, such as a total for each device.
        Some(Document::Tvm(tvm)) if documents.is_empty() && destinations.view.is_plain() => {
            destinations.write(&tvm.to_report(), |format| match format {
                Format::TvmJson => Some(tvm.json()),
                Format::TvmCsv => Some(tvm.csv()),
                Format::TvmTable => Some(tvm.table(true, true, true)),
                _ => None,
            })
        }
        last => {
            let reports: Vec<_> = documents.into_iter().chain(last).map(Document::into_report).collect();
            let names = args.files.iter().map(|path| path.display().to_string());
            destinations.write(&opmeter_report::merge(names.zip(&reports).collect())?, |_| None)
        }
    }?;
    Ok(0)
}

pub fn diff(args: args::Diff) -> Result<u8> {
    let options = args.by.into_iter().fold(DiffOptions::new().metrics(&args.metrics), DiffOptions::by);
    let diff = Report::load(&args.old)?
        .diff(&Report::load(&args.new)?, &args.fail_above.into_iter().fold(options, DiffOptions::threshold))?;
    print(&if args.all { format!("{diff:#}") } else { diff.to_string() })?;
    diff.warnings.iter().for_each(|warning| tell("warning", warning));
    Ok(u8::from(args.fail_above.is_some() && diff.regressions().next().is_some()))
}
