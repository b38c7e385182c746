//! `opmeter record`, and `python -m opmeter` for a script: running an unchanged program, and reporting on it.
//!
//! The program's processes save their own profiles, as `opmeter_recording` describes. This one only waits for them.

mod deliver;
mod environment;
mod flags;
mod hidden_ggml;
mod listen;
mod preload;
mod relay;
mod strays;

pub use flags::{Record, Script, with_separator};

use crate::invocation::{Invocation, Python};
use crate::output::{can_try_collectors, empty_report, tell};
use crate::signals::{end_like, tie_to_this_process};
use crate::simulate::Launch;
use anyhow::{Result, ensure};
use deliver::{Delivery, Moment, Reports, Success};
use environment::Environment;
use flags::Recording;
use opmeter_core::Settings;
use opmeter_job::Job;
use opmeter_recording::{Gathered, Instructions, SAVE_PERIOD};
use opmeter_work::Measuring;
use relay::{Asked, Relay};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};
use strays::Strays;

/// After this long, a running process has saved the runs that it had finished at the start.
const UNTIL_SAVED: Duration = SAVE_PERIOD.saturating_add(Duration::from_millis(500));
const LOOK_PERIOD: Duration = Duration::from_millis(500);

pub fn record(record: Record, invocation: &Invocation) -> Result<u8> {
    ensure!(
        record.listen.is_none() || !record.recording.measure.simulate,
        "--listen cannot be used with --simulate, under which a process saves its profile only when it ends"
    );
    let listener = record.listen.as_deref().map(listen::bind).transpose()?;
    profile(&record.recording, &record.command, invocation, Reports::OneForAll, listener)
}

pub fn script(script: Script, python: &Python, invocation: &Invocation) -> Result<u8> {
    let first = Path::new(&script.words[0]);
    let is_flag = script.words[0].as_encoded_bytes().starts_with(b"-");
    ensure!(is_flag || first.exists(), "cannot open the script {}: there is no such file", first.display());
    profile(
        &script.recording,
        &[&python.interpreter[..], &script.words].concat(),
        invocation,
        Reports::OneForEach,
        None,
    )
}

fn profile(
    flags: &Recording,
    command: &[OsString],
    invocation: &Invocation,
    reports: Reports,
    listener: Option<TcpListener>,
) -> Result<u8> {
    let job = Job::resolve(flags.config(), flags.output.destinations())?;
    job.check_files()?;
    let is_simulated = flags.measure.simulate;
    flags.output.view().check()?;
    if !is_simulated && can_try_collectors(&job) {
        // A mistake in the metrics shows now, and not after the program has run.
        let mut output = flags.output.clone();
        output.phase = None;
        output.view().apply(&empty_report(&job)?)?;
    }
    let instructions = Instructions {
        version: env!("CARGO_PKG_VERSION").into(),
        settings: with_absolute_plugins(job.settings())?,
        parent_of_script: (reports == Reports::OneForEach).then(std::process::id),
        saves_periodically: !is_simulated,
    };
    let environment = Environment::new(&instructions, invocation)?;
    let mut launch = Launch::new(command, is_simulated.then(|| job.settings()))?;
    environment.apply_to(&mut launch.command)?;
    tie_to_this_process(&mut launch.command);
    let relay = Relay::new(&mut launch.command);
    if let Some(listener) = listener {
        // Only now, so that its thread leaves every signal to the relay.
        listen::serve(listener, environment.folder.clone())?;
    }
    let child = match launch.spawn() {
        Ok(child) => child,
        Err(why) if is_simulated => return Err(why),
        Err(why) => return Ok(refuse_as_a_shell_does(&why, command)),
    };

    let delivery = Delivery { job: &job, output: &flags.output, reports };
    let mut watch = Watch { environment: &environment, delivery, strays: Strays::default() };
    watch.strays.hidden_ggml.add_command(child.id(), &command[0]);
    let status = watch.wait(child, relay)?;
    let success = watch.report_at_end();
    if let Err(why) = launch.check(status) {
        tell("error", &why.to_string());
    }
    // Their folders must go before this process does.
    drop(launch);
    if watch.strays.has_leftovers() {
        environment.leave_preloaded_library()
    } else {
        drop(environment)
    }
    Ok(if status.success() { success.exit_status(reports) } else { end_like(status) })
}

/// The program may change its working directory.
fn with_absolute_plugins(settings: &Settings) -> Result<Settings> {
    let mut settings = settings.clone();
    for plugin in settings.plugins.iter_mut().flatten() {
        *plugin = std::path::absolute(&plugin)?;
    }
    Ok(settings)
}

fn refuse_as_a_shell_does(why: &anyhow::Error, command: &[OsString]) -> u8 {
    let is_missing = why.downcast_ref::<std::io::Error>().is_some_and(|why| why.kind() == ErrorKind::NotFound);
    let is_script = command[0].as_encoded_bytes().ends_with(b".py");
    let remedy = if is_script { "; for a Python script, write `opmeter record -- python SCRIPT`" } else { "" };
    tell("error", &format!("{why:#}{remedy}"));
    if is_missing { 127 } else { 126 }
}

/// A program that is being recorded.
struct Watch<'a> {
    environment: &'a Environment,
    delivery: Delivery<'a>,
    strays: Strays,
}

impl Watch<'_> {
    /// Until the program ends, passes its signals on, and reports whenever SIGUSR1 asks.
    fn wait(&mut self, mut program: Child, mut relay: Relay) -> Result<ExitStatus> {
        let (mut next_look, mut report_due) = (Instant::now() + LOOK_PERIOD, None);
        loop {
            let next = report_due.map_or(next_look, |due| next_look.min(due));
            if relay.wait(&program, next.saturating_duration_since(Instant::now())) == Asked::ForReport {
                report_due.get_or_insert(Instant::now() + UNTIL_SAVED);
            }
            if let Some(status) = program.try_wait()? {
                return Ok(status);
            }
            if report_due.take_if(|due| *due <= Instant::now()).is_some() {
                self.report(Gathered::read(&self.environment.folder), Moment::Meanwhile);
            }
            if next_look <= Instant::now() {
                self.strays.look(program.id());
                next_look = Instant::now() + LOOK_PERIOD;
            }
        }
    }

    /// A process that outlives the program, such as a worker that is still shutting down, gets time for one more save.
    fn report_at_end(&mut self) -> Success {
        self.strays.look_for_leftovers(&self.environment.folder);
        let (began, mut gathered) = (Instant::now(), Gathered::read(&self.environment.folder));
        while gathered.as_ref().is_ok_and(Gathered::has_running_process) && began.elapsed() < UNTIL_SAVED {
            std::thread::sleep(UNTIL_SAVED / 5);
            gathered = Gathered::read(&self.environment.folder);
        }
        self.report(gathered, Moment::AtEnd)
    }

    fn report(&self, gathered: opmeter::Result<Gathered>, moment: Moment) -> Success {
        match gathered {
            Ok(mut gathered) => {
                if self.delivery.reports == Reports::OneForAll {
                    let was_profiled = |process: u32| gathered.has_process(process);
                    let of_ggml = self.strays.hidden_ggml.problems(self.environment.is_preloading(), was_profiled);
                    gathered.problems.extend(of_ggml);
                }
                let mut notes = self.strays.notes(&gathered);
                let could_preload = self.environment.is_preloading() || self.delivery.reports == Reports::OneForEach;
                if !could_preload && !gathered.has_profiler() && gathered.problems.is_empty() {
                    notes.push(format!("llama.cpp cannot be profiled: {}", preload::UNUSABLE_FOLDER));
                }
                let may_disturb = moment == Moment::Meanwhile || gathered.has_running_process();
                gathered.add_roofs(if may_disturb { Measuring::Never } else { Measuring::IfUnknown });
                self.delivery.deliver(&gathered, &notes, moment)
            }
            Err(why) => {
                tell("error", &why.to_string());
                Success::No
            }
        }
    }
}
