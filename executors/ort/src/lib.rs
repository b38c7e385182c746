//! A plugin execution provider for ONNX Runtime that claims no nodes, and so sees the events of all. Not a public interface.

mod api;
mod events;
mod provider;

pub use events::Session;
pub use provider::create_factories;

use opmeter_core::{Config, Profiler, Result, lock};
use opmeter_report::{Format, ReportExt, check_writable, numbered};
use std::io::Write;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

const NO_TENSORS: &str = "ONNX Runtime shows no tensors to its profiler; take it under tract or TVM";

static OFFERED: Mutex<Vec<(u64, Weak<Session>)>> = Mutex::new(Vec::new());

/// Makes a profiler for the ORT sessions whose config entry `opmeter.profiler` holds the returned number.
pub fn offer(mut config: Config) -> Result<(u64, Arc<Session>)> {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    config.settings().no_tensors = Some(NO_TENSORS);
    let (id, session) = (NEXT.fetch_add(1, Relaxed), Arc::new(Session::new(Arc::new(Profiler::new(config)?))));
    let mut offered = lock(&OFFERED);
    offered.retain(|(_, session)| session.strong_count() > 0);
    offered.push((id, Arc::downgrade(&session)));
    Ok((id, session))
}

fn offered(id: u64) -> Option<Arc<Session>> {
    lock(&OFFERED).iter().find(|offer| offer.0 == id)?.1.upgrade()
}

/// A profiler for a program that has only registered the library, and set the environment.
fn from_environment() -> Result<Arc<Session>> {
    let mut config = Config::new().resolve()?;
    if let Some(path) = config.settings().output.clone() {
        config.settings().keep_calls.get_or_insert(Format::of_path(&path)?.calls_to_keep());
        check_writable(&path)?;
    }
    let (_, session) = offer(config)?;
    session.profiler.note(
        "the overhead shown leaves out that of ONNX Runtime's own profiler, which adds microseconds inside each call",
    );
    Ok(session)
}

/// Saves such a profiler's report when its session is released, or prints it when no file was named.
fn deliver(session: &Session) {
    static DELIVERED: AtomicUsize = AtomicUsize::new(0);
    let report = session.profiler.report();
    let message = match &session.profiler.settings().output {
        _ if session.profiler.is_forked() => return,
        _ if !session.has_events() => {
            "opmeter: nothing was measured, because ONNX Runtime's own profiling is off; call EnableProfiling\n".into()
        }
        Some(path) => match report.save(numbered(path, DELIVERED.fetch_add(1, Relaxed) + 1)) {
            Ok(()) => return,
            Err(why) => format!("opmeter: {why}\n{}", report.table()),
        },
        None => report.table(),
    };
    // With stderr gone there is nowhere to report that.
    let _ = std::io::stderr().write_all(message.as_bytes());
}
