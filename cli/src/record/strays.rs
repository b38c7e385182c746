//! Finding processes of the program that the report lacks, so that they are not missed in silence: those that have
//! loaded an executor without opmeter, and those that outlive the command and may yet load one.

use super::hidden_ggml::HiddenGgml;
use opmeter_recording::{Folder, Gathered, VARIABLE};
use procfs::process::{MMapPath, Process};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::time::{Duration, Instant};

const EXECUTOR_LIBRARIES: [&str; 4] = ["/onnxruntime_pybind11", "/libonnxruntime.so", "/libtvm", "/libtorch_cpu.so"];
const OWN_LIBRARIES: [&str; 2] = ["/opmeter/_native/", "/libopmeter"];
/// How long a helper, such as that of `multiprocessing`, may take to notice that the program has ended.
const TIME_TO_FOLLOW: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Strays {
    /// Those that have opmeter are not looked at again, since reading a process's maps can hold up its page faults.
    with_opmeter: HashSet<i32>,
    /// opmeter is loaded just after an executor, so a process must be seen without it twice.
    suspects: HashSet<i32>,
    /// By process id.
    commands: BTreeMap<u32, String>,
    /// The commands of those that outlive the program, by process id.
    leftovers: BTreeMap<u32, String>,
    pub hidden_ggml: HiddenGgml,
}

fn command_of(process: &Process) -> String {
    process.cmdline().unwrap_or_default().join(" ").chars().take(80).collect()
}

/// They are no longer descendants of this process, so they are known by their environment.
fn leftovers_of(folder: &Folder) -> BTreeMap<u32, String> {
    let is_recorded = |process: &Process| {
        process.environ().is_ok_and(|variables| variables.get(OsStr::new(VARIABLE)).is_some_and(|it| *it == folder.0))
    };
    let all = procfs::process::all_processes().into_iter().flatten().flatten();
    all.filter(is_recorded).map(|process| (process.pid as u32, command_of(&process))).collect()
}

fn children_of(process: &Process) -> Vec<u32> {
    process.tasks().into_iter().flatten().flatten().flat_map(|task| task.children().unwrap_or_default()).collect()
}

impl Strays {
    /// Looks at the program and all that descend from it.
    pub fn look(&mut self, program: u32) {
        let mut open = vec![program];
        while let Some(id) = open.pop() {
            let Ok(process) = Process::new(id as i32) else { continue };
            open.extend(children_of(&process));
            if !self.with_opmeter.contains(&process.pid) {
                self.look_at(&process);
            }
        }
    }

    fn look_at(&mut self, process: &Process) {
        let Ok(maps) = process.maps() else { return };
        let mut mapped = Vec::new();
        for map in &maps {
            if let MMapPath::Path(path) = &map.pathname {
                mapped.push(path.as_path());
            }
        }
        if let Ok(program) = process.exe() {
            self.hidden_ggml.add_process(process.pid as u32, &program, &mapped);
        }
        let has = |library: &str| mapped.iter().any(|path| path.to_string_lossy().contains(library));
        if OWN_LIBRARIES.into_iter().any(has) {
            self.with_opmeter.insert(process.pid);
            self.commands.remove(&(process.pid as u32));
        } else if EXECUTOR_LIBRARIES.into_iter().any(has) && !self.suspects.insert(process.pid) {
            self.commands.entry(process.pid as u32).or_insert_with(|| command_of(process));
        }
    }

    /// Call it when the program has ended.
    pub fn look_for_leftovers(&mut self, folder: &Folder) {
        let began = Instant::now();
        self.leftovers = leftovers_of(folder);
        while !self.leftovers.is_empty() && began.elapsed() < TIME_TO_FOLLOW {
            std::thread::sleep(TIME_TO_FOLLOW / 25);
            self.leftovers = leftovers_of(folder);
        }
    }

    pub fn has_leftovers(&self) -> bool {
        !self.leftovers.is_empty()
    }

    /// A process may have loaded opmeter after it was last looked at, and then `gathered` has it.
    pub fn notes(&self, gathered: &Gathered) -> Vec<String> {
        let missed = |commands: &BTreeMap<u32, String>| -> BTreeSet<String> {
            let without_profile = commands.iter().filter(|&(&process, _)| !gathered.has_process(process));
            without_profile.map(|(_, command)| command.clone()).collect()
        };
        let mut notes = Vec::new();
        for command in missed(&self.commands) {
            notes.push(format!(
                "`{command}` loaded an executor but was not profiled: it is no Python, or it was started without the PYTHONPATH and {VARIABLE} that opmeter had set"
            ));
        }
        for command in missed(&self.leftovers) {
            notes.push(format!(
                "`{command}` was still running when the command ended, so any runs that it makes are missing"
            ));
        }
        notes
    }
}
