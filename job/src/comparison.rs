//! The job of comparing two models in turns.

use opmeter_core::{Result, Settings};
use opmeter_report::{DiffChoices, RUNS_IN_A_TURN, Turns};
use serde::{Deserialize, Serialize};

/// What to measure and how to judge it, in the form that can travel to another process.
#[derive(Serialize, Deserialize)]
pub struct Comparison {
    /// For each model's profiler. Driving it makes one turn.
    pub settings: Settings,
    /// Why the models may not be comparable, as far as the front end knows.
    pub warnings: Vec<String>,
    choices: DiffChoices,
    most_runs: Option<u64>,
}

impl Comparison {
    /// `settings` are the user's, resolved.
    pub fn new(mut settings: Settings, mut choices: DiffChoices, most_runs: Option<u64>) -> Result<Self> {
        let has_own_metrics = settings.plugins.iter().flatten().next().is_some()
            || !settings.objects.is_empty()
            || !settings.derived.is_empty();
        if let Some(named) = &settings.metrics {
            // A gate on a metric that cannot be counted could never fail.
            settings.strict = Some(true);
            choices.metrics.clone_from(named);
        } else if !has_own_metrics {
            settings.metrics = Some(vec![opmeter_core::report::WALL_CLOCK.into()]);
        }
        (settings.runs, settings.sample, settings.keep_calls) = (Some(RUNS_IN_A_TURN), None, Some(0));
        let comparison = Self { settings, warnings: Vec::new(), choices, most_runs };
        comparison.turns()?;
        Ok(comparison)
    }

    /// What takes the reports of its turns.
    pub fn turns(&self) -> Result<Turns> {
        let mut turns = Turns::new(self.choices.options()?, self.most_runs)?;
        for warning in &self.warnings {
            turns.warn(warning.clone());
        }
        Ok(turns)
    }
}
