//! How the Python package gets hold of the session that ONNX Runtime makes a provider for.

use crate::api::Api;
use crate::attached::Attached;
use crate::requests::{self, Profiling, Thread};
use crate::session::{Caller, Session};
use crate::switch::RunOptions;
use opmeter_core::lock;
use opmeter_onnx::Structure;
use std::cell::RefCell;
use std::sync::Arc;

/// What the package is doing on a thread.
enum SetUp {
    /// It is setting up a session for this profiler, and has read the structure of a model that has no file.
    Expected(Arc<Attached>, Option<Structure>),
    Made(Arc<Session>),
}

thread_local!(static SET_UP: RefCell<Option<SetUp>> = const { RefCell::new(None) });

/// Makes the session that the package is setting up on this thread, if it is.
pub(crate) fn make_expected_session(api: &'static Api) -> Option<Arc<Session>> {
    SET_UP.with_borrow_mut(|set_up| {
        let Some(SetUp::Expected(attached, structure)) = set_up else { return None };
        let session = Arc::new(Session::new(api, Arc::clone(attached), Caller::Package));
        lock(&session.sites).origins.of_file = structure.take();
        *set_up = Some(SetUp::Made(Arc::clone(&session)));
        Some(session)
    })
}

/// The package's hold on one session.
pub struct SessionHandle(Arc<Session>);

impl SessionHandle {
    /// Attaches the next session that this thread sets up to a profiler. `model` is empty, or is that session's model
    /// if it was given as bytes.
    pub fn expect(attached: Arc<Attached>, model: &[u8]) {
        SET_UP.set(Some(SetUp::Expected(attached, Structure::of_bytes(model))));
    }

    /// Ends what `expect` began. `None` if ONNX Runtime made no provider of ours.
    pub fn take() -> Option<Self> {
        if let SetUp::Made(session) = SET_UP.take()? { Some(Self(session)) } else { None }
    }

    /// Gives the session its name in the report: that of the session it replaces, or else a new one, after its file
    /// if that is not empty. In a recorded process, `unit` is the suffix from `claim_unit`.
    pub fn name(&self, replaced: Option<String>, file_name: &str, unit: Option<&str>) -> &str {
        self.0.want_name(file_name);
        if let Some(name) = replaced {
            self.0.continue_model(name);
        }
        if let Some(suffix) = unit {
            self.0.name_with_suffix(suffix);
        }
        self.0.model()
    }

    /// Says how many threads the session can use for one call. Call it after `name`.
    pub fn describe_threads(&self, threads: u64) {
        self.0.profiler().describe_threads(self.0.model(), threads);
    }

    /// Plans a run, and says whether it needs profiling turned on. In `options`, if not zero, that is done here.
    ///
    /// # Safety
    /// `options` is zero, or the address of an `OrtRunOptions` that stays live until the run has been finished.
    pub unsafe fn plan(&self, options: usize, default_phase: &str, is_async: bool) -> Profiling {
        // SAFETY: the caller makes the same promise.
        unsafe { requests::plan(&self.0, RunOptions(options), default_phase, thread_of(is_async)) }
    }

    /// Says how a planned run ended. For an asynchronous one, call it from the run's callback.
    pub fn finish(&self, options: usize, is_async: bool, has_failed: bool) {
        requests::finish(&self.0, RunOptions(options), thread_of(is_async), has_failed);
    }

    /// Turns profiling on permanently in the options at an address, if their verbosity shows that they are really there.
    /// It must have succeeded once before `plan` is given any options.
    ///
    /// # Safety
    /// The address can be read for the length of an `OrtRunOptions`, and no run uses them.
    pub unsafe fn turn_profiling_on(&self, options: usize, verbosity: i32) -> bool {
        let (options, api) = (RunOptions(options), self.0.api);
        // SAFETY: the address can be read, and it is written to only once it has shown the expected value.
        unsafe {
            let is_verified = options.verbosity(api) == Some(verbosity) && options.find_flag(api);
            if is_verified {
                options.turn_profiling_on(api);
            }
            is_verified
        }
    }
}

fn thread_of(is_async: bool) -> Thread {
    if is_async { Thread::Pool } else { Thread::Own }
}
