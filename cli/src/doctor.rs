//! `opmeter doctor`. It tries each thing for real.

use crate::args::Doctor;
use crate::output::print;
use crate::simulate::INSTALL_VALGRIND;
use anyhow::Result;
use opmeter::{Config, Profiler};
use opmeter_core::Settings;
use procfs::process::{LimitValue, Process};

/// What works, or what blocks it and the remedy.
type Finding = Result<String, String>;

/// Whether a metric can be counted, whatever the environment asks for.
fn try_metric(name: &str, collectors: &Settings) -> Finding {
    let config = Config::resolved(collectors.clone()).metrics([name]);
    let report = Profiler::new(config).map_err(|why| why.to_string())?.report();
    let name = name.split('@').next().unwrap_or(name);
    report.metric(name).and_then(|metric| metric.reason.clone()).map_or(Ok(format!("`{name}` counts")), Err)
}

fn descriptors() -> Finding {
    match Process::myself().and_then(|process| process.limits()).map(|limits| limits.max_open_files.soft_limit) {
        Ok(LimitValue::Value(limit @ ..1024)) => {
            Err(format!("the limit is {limit}, and each event takes one for each thread; run `ulimit -n 4096`"))
        }
        Ok(LimitValue::Value(limit)) => Ok(format!("the limit is {limit}")),
        Ok(LimitValue::Unlimited) | Err(_) => Ok("the limit is not set".into()),
    }
}

fn valgrind() -> Finding {
    let output =
        std::process::Command::new("valgrind").arg("--version").output().ok().filter(|output| output.status.success());
    let version = output.ok_or(format!("`valgrind` does not run; {INSTALL_VALGRIND}"))?.stdout;
    Ok(format!("{} is there for --simulate", String::from_utf8_lossy(&version).trim()))
}

/// The plugins and options that the flags give, such as the path of libpapi. With no flags, the environment is not read.
fn collectors_of(flags: &Doctor) -> Result<Settings> {
    let mut config = flags.collectors.config();
    if flags.collectors.names_config() {
        config = config.resolve()?;
    }
    let Settings { plugins, builtin, collectors, .. } = config.settings().clone();
    Ok(Settings { plugins, builtin, collectors, ..Settings::default() })
}

pub fn doctor(flags: &Doctor) -> Result<u8> {
    let collectors = collectors_of(flags)?;
    let try_metric = |name: &str| try_metric(name, &collectors);
    let paranoid = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or("unknown".into());
    let status = Process::myself().and_then(|process| process.status());
    let seccomp = if status.is_ok_and(|status| status.seccomp > Some(0)) {
        "a seccomp filter is on"
    } else {
        "there is no seccomp filter"
    };
    let gates = |finding: Finding| {
        finding.map(|works| format!("{works}; perf_event_paranoid is {}, and {seccomp}", paranoid.trim()))
    };
    let findings = [
        ("Kernel counters", gates(try_metric("page-faults@perf"))),
        ("Kernel side", try_metric("context-switches@perf")),
        ("Hardware counters", try_metric("instructions@perf")),
        ("Cache counters", try_metric("cache-misses@perf")),
        ("Descriptors", descriptors()),
        ("libpapi", try_metric("perf::TASK-CLOCK@papi")),
        ("Valgrind", valgrind()),
    ];
    let line = |(subject, finding): (&str, Finding)| match finding {
        Ok(works) => format!("yes  {subject:17}  {works}\n"),
        Err(blocked) => format!("NO   {subject:17}  {blocked}\n"),
    };
    print(&findings.map(line).concat()).map(|()| 0)
}
