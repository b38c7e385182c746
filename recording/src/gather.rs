//! From the files of a program's processes to reports.

use crate::folder::{Folder, Part};
use crate::unit::{Labelled, Unit, numbered};
use indexmap::{IndexMap, IndexSet};
use opmeter_core::report::ALTERNATIVES;
use opmeter_core::{Report, Result, derive, mark_estimates};
use opmeter_report::{findings, keep_phases, merge_parts};
use opmeter_work::{Measuring, add_roofs};
use std::collections::BTreeSet;

/// The most process ids or models that a note lists.
const MOST_LISTED: usize = 8;

/// What a program's processes have saved so far.
pub struct Gathered {
    parts: Vec<Part>,
    /// The processes whose last save failed.
    unsaved: BTreeSet<u32>,
    /// What could not be profiled, and why.
    pub problems: IndexSet<String>,
}

fn is_running(process: u32) -> bool {
    // A process that has ended has no program, even while its parent has yet to wait for it.
    std::fs::read(format!("/proc/{process}/cmdline")).is_ok_and(|command| !command.is_empty())
}

fn listed(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    let mut texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if texts.len() > MOST_LISTED {
        texts.splice(MOST_LISTED.., [format!("and {} more", texts.len() - MOST_LISTED)]);
    }
    texts.join(separator)
}

impl Gathered {
    /// Reads the folder. A file that cannot be read becomes a problem.
    pub fn read(folder: &Folder) -> Result<Self> {
        let problems = folder.problems()?.into_iter().collect();
        let mut gathered = Self { parts: Vec::new(), unsaved: BTreeSet::new(), problems };
        for (process, why) in folder.unsaved()? {
            gathered.unsaved.insert(process);
            gathered.problems.insert(format!(
                "runs are missing, because a process could not save its profile under {}: {why}",
                std::env::temp_dir().display()
            ));
        }
        for part in folder.parts()? {
            match part {
                Ok(part) => gathered.parts.push(part),
                Err(why) => _ = gathered.problems.insert(why.to_string()),
            }
        }
        Ok(gathered)
    }

    /// Whether a process that has a profiler is still running, and so may have runs that it has not saved yet.
    pub fn has_running_process(&self) -> bool {
        self.parts.iter().any(|part| !part.is_final && is_running(part.process))
    }

    /// Whether any process made a session or a VM.
    pub fn has_profiler(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Whether the process with this id has saved a profile.
    pub fn has_process(&self, process: u32) -> bool {
        self.parts.iter().any(|part| part.process == process)
    }

    /// Holds each process's work against this machine's peaks, which the processes themselves never measure.
    pub fn add_roofs(&mut self, measuring: Measuring) {
        // The report of a remote VM has the peaks of its own machine, and findings with them.
        for part in self.parts.iter_mut().filter(|part| part.report.findings.is_none()) {
            add_roofs(&mut part.report, measuring);
        }
    }

    /// What is known about runs that no file has.
    pub fn notes(&self) -> Vec<String> {
        let unfinished = self.parts.iter().filter(|part| !part.is_final).map(|part| part.process);
        let unfinished: BTreeSet<_> = unfinished.filter(|process| !self.unsaved.contains(process)).collect();
        let (running, lost): (Vec<_>, Vec<_>) = unfinished.into_iter().partition(|&process| is_running(process));
        let mut notes = Vec::new();
        if !running.is_empty() {
            notes.push(format!(
                "this report lacks the later runs of what was still running: process {}",
                listed(running, ", ")
            ));
        }
        if !lost.is_empty() {
            notes.push(format!(
                "process {} ended without warning, as after SIGKILL or a crash: the runs of its last two seconds may be missing, and so are any single calls that it kept",
                listed(lost, ", ")
            ));
        }
        notes
    }

    /// Why runs went unseen, where an executor knows.
    pub fn causes_of_unseen(&self) -> IndexSet<String> {
        let with_unseen = self.parts.iter().filter(|part| part.report.runs.is_some_and(|runs| runs.unseen > 0));
        with_unseen.filter_map(|part| part.cause_of_unseen.clone()).collect()
    }

    /// Each unit that has had a run, with the names of its models, in the order in which they were made.
    fn units(&self) -> IndexMap<Unit, IndexSet<&str>> {
        let phases = self.parts.iter().flat_map(|part| &part.report.phases);
        let mut models: Vec<_> = phases.map(|phase| Labelled::of(&phase.model)).collect();
        models.sort_by_key(|model| model.made_at);
        let mut units = IndexMap::<Unit, IndexSet<&str>>::new();
        for model in models {
            units.entry(model.unit).or_default().insert(model.name);
        }
        units
    }

    /// One report of everything, or `None` if there was no run. Models of different units that have the same name
    /// become `NAME`, `NAME #2` and so on.
    pub fn whole(&self) -> Result<Option<Report>> {
        let mut units_by_name = IndexMap::<&str, IndexSet<Unit>>::new();
        for (unit, names) in self.units() {
            for name in names {
                units_by_name.entry(name).or_default().insert(unit.clone());
            }
        }
        let name_of =
            |model: Labelled<'_>| Some(numbered(model.name, units_by_name[model.name].get_index_of(&model.unit)?));
        let Some(mut report) = self.merged(name_of)? else { return Ok(None) };
        for (name, units) in units_by_name.iter().filter(|(_, units)| units.len() > 1) {
            let meanings = units
                .iter()
                .enumerate()
                .map(|(place, unit)| format!("`{}` is {}", numbered(name, place), unit.description));
            report.notes.push(format!("several models have one name: {}", listed(meanings, "; ")));
        }
        Ok(Some(report))
    }

    /// One report for each unit.
    pub fn each_unit(&self) -> Result<Vec<Report>> {
        let mut reports = Vec::new();
        for unit in self.units().keys() {
            reports.extend(self.merged(|model| (model.unit == *unit).then(|| model.name.into()))?);
        }
        Ok(reports)
    }

    /// The runs of the models to which `name_of` gives a name, in all processes together.
    fn merged(&self, name_of: impl Fn(Labelled<'_>) -> Option<String>) -> Result<Option<Report>> {
        let (mut reports, mut processes) = (Vec::new(), BTreeSet::new());
        for part in &self.parts {
            let names: Vec<_> = part.report.phases.iter().map(|phase| name_of(Labelled::of(&phase.model))).collect();
            if names.iter().all(Option::is_none) {
                continue;
            }
            let mut report = part.report.clone();
            keep_phases(&mut report, &Vec::from_iter(names.iter().map(Option::is_some)))?;
            for (phase, name) in report.phases.iter_mut().zip(names.into_iter().flatten()) {
                phase.model = name;
            }
            let models: BTreeSet<_> =
                report.phases.iter().map(|phase| &*phase.model).filter(|name| !name.is_empty()).collect();
            report.configuration.insert_sorted("model".into(), Vec::from_iter(models).join(ALTERNATIVES).into());
            mark_estimates(&mut report);
            derive(&mut report);
            reports.push(report);
            processes.insert(part.process);
        }
        if reports.is_empty() {
            return Ok(None);
        }
        let mut report = merge_parts(&reports)?;
        if processes.len() > 1 {
            report.configuration.insert_sorted("processes".into(), processes.len().into());
        }
        report.notes.extend(self.notes());
        report.findings = Some(findings::compute(&report));
        Ok(Some(report))
    }
}
