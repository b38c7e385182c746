//! What the Python package asks while it runs two models in turns.

use crate::boundary::required;
use facade::{Report, ReportExt, Result};
use opmeter_core::{Settings, lock};
use opmeter_job::Comparison;
use opmeter_report::{DiffChoices, RenderedDiff, Turns};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Mutex;

/// The comparisons that are under way, by the number that Python has given each.
static UNDER_WAY: Mutex<BTreeMap<u64, Turns>> = Mutex::new(BTreeMap::new());

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Gives the `Comparison`.
    Plan {
        settings: Settings,
        choices: DiffChoices,
        most_runs: Option<u64>,
    },
    Begin {
        number: u64,
        comparison: Comparison,
    },
    /// Gives whether another round is needed.
    Add {
        number: u64,
        reports: [String; 2],
    },
    /// Gives the `RenderedDiff`.
    Result {
        number: u64,
        warnings: Vec<String>,
    },
    End {
        number: u64,
    },
}

impl Request {
    pub fn answer(self) -> Result<Value> {
        let mut under_way = lock(&UNDER_WAY);
        match self {
            Self::Plan { settings, choices, most_runs } => {
                return Ok(json!(Comparison::new(settings, choices, most_runs)?));
            }
            Self::Begin { number, comparison } => _ = under_way.insert(number, comparison.turns()?),
            Self::Add { number, reports: [old, new] } => {
                let reports = [Report::from_json(&old)?, Report::from_json(&new)?];
                return Ok(required(under_way.get_mut(&number), "comparison")?.add(reports)?.into());
            }
            Self::Result { number, warnings } => {
                let turns = required(under_way.get_mut(&number), "comparison")?;
                for warning in warnings {
                    turns.warn(warning);
                }
                return Ok(json!(RenderedDiff::of(&turns.diff()?)));
            }
            Self::End { number } => _ = under_way.remove(&number),
        }
        Ok(Value::Null)
    }
}
