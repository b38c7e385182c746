//! Measuring a function by itself: one that the user names, or each kernel of a run.

use crate::callees::{Callee, Callees, Hook, Kind};
use crate::ffi::{Any, Device, Failure, Result, fence};
use opmeter_core::{Isolation, Subject};

/// A TVM function with its arguments.
pub struct Native<'a> {
    function: &'a Any,
    arguments: &'a [Any],
    device: Device,
    set_up: &'a dyn Fn() -> Result<()>,
    most_calls: u64,
    failure: Option<Failure>,
}

impl<'a> Native<'a> {
    pub fn new(function: &'a Any, arguments: &'a [Any], device: Device, set_up: &'a dyn Fn() -> Result<()>) -> Self {
        Self { function, arguments, device, set_up, most_calls: u64::MAX, failure: None }
    }

    pub fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }
}

impl Subject for Native<'_> {
    fn set_up(&mut self, _: u64) {
        self.failure = (self.set_up)().and_then(|()| fence(self.device)).err();
    }

    fn call(&mut self, number: u64) {
        if self.failure.is_none() {
            self.failure = (0..number)
                .try_for_each(|_| self.function.call(self.arguments).map(drop))
                .and_then(|()| fence(self.device))
                .err();
        }
    }

    fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    fn most_calls(&self) -> u64 {
        self.most_calls
    }
}

/// Before a kernel's real call: measures it, and puts its tensors back as they were.
pub fn isolate(isolation: &mut Isolation, callees: &Callees, hook: &Hook<'_>) -> Result<()> {
    let callee = callees.find(isolation.profiler(), hook, hook.device(), Callee::clone);
    if !hook.is_before || callee.kind != Kind::Kernel {
        return Ok(());
    }
    let buffers: Option<Vec<_>> = hook.tensors().map(|tensor| tensor.bytes()).collect();
    let buffers = buffers
        .ok_or("isolation must restore each kernel's tensors, which it can do only for dense ones on the CPU")?;
    // SAFETY: the buffers are the call's own, and no kernel runs meanwhile.
    let copy = || buffers.iter().map(|&buffer| unsafe { &*buffer }.to_vec()).collect::<Vec<_>>();
    let before = copy();
    hook.function.call(hook.arguments)?;
    let once = copy();
    hook.function.call(hook.arguments)?;
    // A kernel that works in place would see its own output in a second call, so it gets one call in each repeat.
    let most_calls = if once == copy() { u64::MAX } else { 1 };

    // Only what changed is written: weights may be mapped read-only.
    let changed: Vec<_> = buffers
        .iter()
        .zip(&before)
        .zip(&once)
        .filter(|((_, before), once)| before != once)
        .map(|pair| pair.0)
        .collect();
    let restore = || {
        for &(&buffer, before) in &changed {
            // SAFETY: the buffer is the call's own, no kernel runs meanwhile, and this one has just written to it.
            unsafe { &mut *buffer }.copy_from_slice(before);
        }
        Ok(())
    };
    let mut native = Native { most_calls, ..Native::new(hook.function, hook.arguments, Device::CPU, &restore) };
    hook.with_views(false, |views| isolation.measure(&callee.site, views, callee.work(views), &mut native));
    restore().and(native.finish())
}
