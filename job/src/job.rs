//! The first and the last stage of a job.

use opmeter_core::{Config, Error, Report, Result, Settings, fail};
use opmeter_report::{Format, NOT_TEXT, View, check_writable, numbered, write_whole};
use std::path::PathBuf;

/// Where a front end was told to put the report, beside what the config says.
#[derive(Default)]
pub struct Destinations {
    /// Files to save. Naming any replaces the config's `output`.
    pub files: Vec<PathBuf>,
    /// A format that was asked for by name: for printing, and for a file whose extension names none.
    pub format: Option<Format>,
}

struct OutputFile {
    path: PathBuf,
    format: Format,
}

/// What to measure and where to put it, with nothing left to read from the environment or a file.
pub struct Job {
    settings: Settings,
    files: Vec<OutputFile>,
}

/// What became of each file of a job.
#[must_use]
pub struct Delivery {
    /// The files that were written.
    pub saved: Vec<PathBuf>,
    /// Why each of the others was not.
    pub errors: Vec<Error>,
}

impl Delivery {
    /// The first error, for a caller that can report only one.
    pub fn into_result(self) -> Result<()> {
        self.errors.into_iter().next().map_or(Ok(()), Err)
    }
}

impl Job {
    /// Reads the environment and the config file, and keeps single calls if a destination needs them.
    pub fn resolve(config: Config, destinations: Destinations) -> Result<Self> {
        let mut settings = config.resolve()?.settings().clone();
        let mut paths = destinations.files;
        if paths.is_empty() {
            paths.extend(settings.output.clone());
        }
        let mut files = Vec::new();
        for path in paths {
            let format = Format::of_path(&path).or_else(|why| destinations.format.ok_or(why))?;
            files.push(OutputFile { path, format });
        }
        if destinations.format == Some(Format::Pprof) && files.iter().all(|file| file.format != Format::Pprof) {
            fail!(Config, "{NOT_TEXT}");
        }
        let formats = files.iter().map(|file| file.format).chain(destinations.format);
        settings.keep_calls.get_or_insert(formats.map(Format::calls_to_keep).max().unwrap_or(0));
        Ok(Self { settings, files })
    }

    /// A job that only delivers a report that exists already, and so reads no config.
    pub fn to_deliver(destinations: Destinations) -> Result<Self> {
        Self::resolve(Config::resolved(Settings::default()), destinations)
    }

    /// Finds out, before any work, whether each file can be written.
    pub fn check_files(&self) -> Result<()> {
        self.files.iter().try_for_each(|file| check_writable(&file.path))
    }

    /// What to measure, in the form that can travel to another process.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What to make the profiler from.
    pub fn config(&self) -> Config {
        Config::resolved(self.settings.clone())
    }

    /// The files that it saves.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.files.iter().map(|file| file.path.clone()).collect()
    }

    /// Whether one of its files has this format.
    pub fn saves(&self, format: Format) -> bool {
        self.files.iter().any(|file| file.format == format)
    }

    /// Saves a report, with every row, to each file that can be written. `number` counts the job's reports from 1,
    /// and the files of later ones have it in their names.
    pub fn deliver(&self, report: &Report, view: &View, number: usize) -> Delivery {
        let view = view.clone().all_rows(true);
        self.deliver_with(|format| format.encode(report, &view), number)
    }

    /// As [`Job::deliver`], for a caller that renders each format itself.
    pub fn deliver_with(&self, render: impl Fn(Format) -> Result<Vec<u8>>, number: usize) -> Delivery {
        let mut delivery = Delivery { saved: Vec::new(), errors: Vec::new() };
        for file in &self.files {
            let path = numbered(&file.path, number);
            match render(file.format).and_then(|content| write_whole(&path, &content)) {
                Ok(()) => delivery.saved.push(path),
                Err(why) => delivery.errors.push(why),
            }
        }
        delivery
    }
}
