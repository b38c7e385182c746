//! A plugin that uses a thread-local with a destructor, and panics when it is told to.

use opmeter_sdk::{Call, Collector, Metric, Reader, Result, Setting, Setup, Slot};
use std::cell::RefCell;

thread_local!(static READS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

#[derive(Clone, Copy)]
struct Faulty {
    calls_left: u64,
}

impl Collector for Faulty {
    const NAME: &str = "faulty";
    const OPTIONS: &[Setting] = &[Setting::new("panic_at", "0", "The call in which to panic; 0 for none")];
    type Reader = Self;

    fn create(setup: &mut Setup) -> Result<Self> {
        setup.declare(Metric::counter("reads", "count", "Reads on this thread"));
        Ok(Self { calls_left: setup.option("panic_at")? })
    }

    fn reader(&self) -> Result<Self> {
        Ok(*self)
    }
}

impl Reader for Faulty {
    fn start(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        self.stop(call, slots)?;
        if call.is_measured() && !call.is_run() {
            self.calls_left = self.calls_left.wrapping_sub(1);
            assert!(self.calls_left != 0, "told to");
        }
        Ok(())
    }

    fn stop(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        // Under a host of ABI 1.0, none of this is in the call's record.
        std::hint::black_box((call.model(), call.phase(), call.layer().count(), call.attributes().count()));
        READS.with_borrow_mut(|reads| {
            reads.push(0);
            slots[0].set(reads.len() as u64);
        });
        Ok(())
    }
}

opmeter_sdk::export!(Faulty);
