//! What `opmeter diff` and `opmeter compare` share: their flags for the result, its delivery, and the exit status.

use crate::flags::Grouping;
use crate::output::{print, tell};
use anyhow::Result;
use clap::Args;
use opmeter::GroupBy;
use opmeter_report::{DiffChoices, RenderedDiff, TextFormat, check_writable, write_whole};
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Gate {
    /// Exit with 1 when a row or the total really grew by more than this [default threshold: 5]
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    fail_above: Option<f64>,
    /// Exit with 1 on a regression, and also when the runs cannot settle a change
    #[arg(long)]
    strict: bool,
    /// What to print [default: table]
    #[arg(long, value_name = "table|json|markdown")]
    format: Option<TextFormat>,
    /// Also save to this file, in the format of its extension: .txt .json .md
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    #[command(flatten)]
    grouping: Grouping,
    /// Keep only the rows whose name or operator holds this text; the total stays that of all
    #[arg(long, value_name = "PATTERN")]
    filter: Vec<String>,
    /// Leave out the rows that --filter would keep
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Show every row
    #[arg(long)]
    all: bool,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|percent| (0.0..f64::INFINITY).contains(percent))
        .ok_or("it must be a percentage from 0 up")
}

impl Gate {
    pub fn choices(&self) -> DiffChoices {
        DiffChoices {
            by: self.grouping.by.map(GroupBy::name),
            depth: self.grouping.depth,
            fold: self.grouping.fold,
            filter: self.filter.clone(),
            exclude: self.exclude.clone(),
            threshold: self.fail_above,
            ..DiffChoices::default()
        }
    }

    fn format_of(&self, path: &Path) -> opmeter::Result<TextFormat> {
        TextFormat::of_path(path).or_else(|why| self.format.filter(|_| path.extension().is_none()).ok_or(why))
    }

    /// Finds out, before any work, whether each file can be written, and is none of the inputs.
    pub fn check_files(&self, inputs: [&Path; 2]) -> Result<()> {
        for path in &self.output {
            self.format_of(path)?;
            check_writable(path)?;
            let is_input = path
                .canonicalize()
                .is_ok_and(|path| inputs.iter().any(|input| input.canonicalize().is_ok_and(|it| it == path)));
            anyhow::ensure!(!is_input, "{} is one of the two to compare, and would be overwritten", path.display());
        }
        Ok(())
    }

    /// Saves and prints the result, and returns the exit status.
    pub fn deliver(&self, diff: &RenderedDiff) -> Result<u8> {
        let mut saved = Ok(());
        for path in &self.output {
            saved = saved.and(write_whole(path, diff.text(self.format_of(path)?, self.all).as_bytes()));
        }
        print(diff.text(self.format.unwrap_or(TextFormat::Table), self.all))?;
        for warning in &diff.warnings {
            tell("warning", warning);
        }
        saved?;
        if let (Some(runs), Some(_)) = (diff.runs_needed, self.fail_above) {
            anyhow::bail!(
                "with so few runs the gate could not fail: a verdict on each row of these models needs at least {runs}"
            );
        }
        Ok(u8::from((self.fail_above.is_some() || self.strict) && diff.fails(self.strict)))
    }
}
