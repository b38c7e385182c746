//! Measuring each operator of one run by itself.

use super::options::{FunctionOptions, Repeats};
use super::summary::{self, MeasuredSite, RunUnit};
use super::windows::{Repeater, Subject};
use crate::config::Config;
use crate::error::Result;
use crate::executor::{Counting, Executor, Tensors};
use crate::fail;
use crate::note::Note;
use crate::profiler::Profiler;
use crate::report::Report;
use crate::site::{Shapes, Site};
use crate::work::Work;
use indexmap::IndexMap;
use opmeter_sdk::Tensor;

/// Measures each operator of one run by itself. An executor calls [`Isolation::measure`] where it would start a call.
pub struct Isolation {
    profiler: Profiler,
    options: Repeats,
    /// By the number of their site, in the order in which they were first called.
    rows: IndexMap<usize, MeasuredSite>,
}

impl Isolation {
    /// Checks the options, and loads the collectors.
    pub fn new(config: Config, executor: Executor, options: &FunctionOptions) -> Result<Self> {
        let options = options.checked()?.clone();
        let why = "operators that are measured alone show no tensors; take it in a run without isolation";
        if options.given_work().is_some() {
            fail!(Config, "`flops` and `bytes` are for one function; the work of each operator is counted by formula");
        }
        let alone = Executor { tensors: Tensors::Hidden { why }, counting: Counting::ByFormulaAlone, ..executor };
        let profiler = Profiler::for_executor(config, alone)?;
        profiler.describe("isolated", true);
        profiler.describe("runs", options.repeat);
        profiler.session.note(Note::Isolated);
        Ok(Self { profiler, options, rows: IndexMap::new() })
    }

    /// For sites, notes and the configuration.
    pub fn profiler(&self) -> &Profiler {
        &self.profiler
    }

    /// Measures one call of the run.
    pub fn measure(&mut self, site: &Site, arguments: &[Tensor<'_>], work: Work, subject: &mut dyn Subject) {
        let site = self.profiler.intern_with_shapes(site.info(), Shapes::of_tensors(arguments)).0;
        let windows = Repeater { profiler: &self.profiler, site: &site, options: &self.options, subject }.measure();
        let work = (!site.is_overflow()).then_some(work);
        self.rows.entry(site.id.0).or_insert(MeasuredSite { site, work, uses: Vec::new() }).uses.push(windows);
    }

    /// The operators measured so far. A repeat counts as one run of the model.
    pub fn report(&self) -> Report {
        summary::report(&self.profiler.session, &self.options, &Vec::from_iter(self.rows.values()), RunUnit::Repeat)
    }
}
