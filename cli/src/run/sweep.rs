//! The settings of a sweep: every combination of the sizes and the threads that were given.

use super::flags::{Counts, Execution};
use anyhow::{Result, ensure};
use opmeter_onnx::Choices;

/// Each is a phase, and a report has no more of those.
const MOST_SETTINGS: usize = 256;
const THREADS: &str = "threads";

#[derive(Clone)]
pub struct Setting {
    /// Its phase, such as `batch=2 threads=1`. It has only what differs between settings.
    pub name: String,
    pub choices: Choices,
    pub threads: usize,
}

impl Setting {
    fn named_for(&self, swept: &str, counts: &Counts, count: usize) -> Self {
        let mut setting = self.clone();
        if counts.0.len() > 1 {
            setting.name = format!("{} {swept}={count}", self.name).trim_start().into();
        }
        setting
    }
}

/// Where a dimension is given twice, the later flag wins.
fn dimensions(flags: &Execution) -> impl Iterator<Item = &(String, Counts)> {
    let is_last =
        |(place, (name, _)): &(usize, &(String, Counts))| flags.dim[place + 1..].iter().all(|(later, _)| later != name);
    flags.dim.iter().enumerate().filter(is_last).map(|(_, dim)| dim)
}

/// What has several values.
pub fn swept(flags: &Execution) -> Vec<&str> {
    let all = dimensions(flags).map(|(name, counts)| (name.as_str(), counts)).chain([(THREADS, &flags.threads)]);
    all.filter(|(_, counts)| counts.0.len() > 1).map(|(name, _)| name).collect()
}

pub fn settings(flags: &Execution) -> Result<Vec<Setting>> {
    let all = dimensions(flags).fold(flags.threads.0.len(), |all, (_, counts)| all.saturating_mul(counts.0.len()));
    ensure!(all <= MOST_SETTINGS, "the sweep has {all} settings, over the limit of {MOST_SETTINGS}");
    ensure!(
        swept(flags).iter().filter(|&&name| name == THREADS).count() < 2,
        "a dimension called `{THREADS}` cannot be swept beside --threads; name it as INPUT.AXIS"
    );
    let choices = Choices { dims: Vec::new(), files: flags.input.clone() };
    let mut settings = vec![Setting { name: String::new(), choices, threads: 0 }];
    for (name, sizes) in dimensions(flags) {
        for before in std::mem::take(&mut settings) {
            for &size in &sizes.0 {
                let mut setting = before.named_for(name, sizes, size);
                setting.choices.dims.push((name.clone(), size));
                settings.push(setting);
            }
        }
    }
    for before in std::mem::take(&mut settings) {
        for &threads in &flags.threads.0 {
            settings.push(Setting { threads, ..before.named_for(THREADS, &flags.threads, threads) });
        }
    }
    Ok(settings)
}
