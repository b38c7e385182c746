//! From two rows of raw slots to one call's value.

use crate::abi::*;

/// The value is approximate.
pub const ESTIMATED: u8 = 1;
/// The value came from a simulator.
pub const SIMULATED: u8 = 2;
/// The calls of this run missed some work.
pub const INCOMPLETE: u8 = 4;

/// One call's value of one metric.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    /// In steps of the metric's scale.
    pub value: i64,
    /// [`ESTIMATED`], [`SIMULATED`] and [`INCOMPLETE`].
    pub marks: u8,
    /// The part of the call for which the counter did not run, from 0 to 1.
    pub uncovered: f32,
}

/// Why a call has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Gap {
    /// A slot was not written.
    Unwritten,
    /// A slot still holds a token.
    Pending,
    /// A counter fell.
    Backwards,
    /// The counter was never scheduled.
    NotRunning,
    /// The value is not finite, or is beyond 2^62.
    OutOfRange,
}

/// How to read one metric out of a row of slots.
#[derive(Clone, Copy, Debug)]
pub struct Decoder {
    /// The metric's slot.
    pub slot: usize,
    /// How many units one step is.
    pub scale: f64,
    /// Whether a call's value is a difference, and so includes its nested calls.
    pub is_difference: bool,
    /// A difference of unsigned integers, so that one subtraction will usually do.
    is_plain: bool,
    /// Whether it only grows.
    pub is_counter: bool,
    numeric_type: u32,
    modulus: u64,
    coverage: Option<(usize, usize)>,
}

/// Reads what [`Decoder::read`] does in the usual case, with its slots checked against the rows' width beforehand.
#[derive(Clone, Copy)]
pub struct PlainDecoder {
    width: usize,
    slot: usize,
    coverage: Option<(usize, usize)>,
}

impl PlainDecoder {
    /// The slots of one row.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width
    }

    /// `rows` are a call's start and then its stop. `None` unless the value is exact and was counted all the time. One
    /// that has fallen wraps around, so the caller must check its range.
    #[inline(always)]
    pub fn read(&self, rows: &[OpmeterSlot]) -> Option<u64> {
        assert!(rows.len() == 2 * self.width);
        // SAFETY: `Decoder::plain` checked that each of the slots is below the width.
        let pair = |slot: usize| unsafe { (rows.get_unchecked(slot), rows.get_unchecked(self.width + slot)) };
        let growth = |slot: usize| pair(slot).1.value.wrapping_sub(pair(slot).0.value);
        let (start, stop) = pair(self.slot);
        let is_exact = start.state == OPMETER_SLOT_EXACT && stop.state == OPMETER_SLOT_EXACT;
        let is_covered = self.coverage.is_none_or(|(enabled, running)| growth(enabled) == growth(running));
        (is_exact && is_covered).then(|| growth(self.slot))
    }
}

impl Decoder {
    pub(crate) fn new(metric: &OpmeterMetric, slot: usize) -> Self {
        let is_counter = metric.kind == OPMETER_KIND_COUNTER;
        let summed_gauge = metric.kind == OPMETER_KIND_GAUGE && metric.aggregation == OPMETER_AGGREGATE_SUM;
        let helper = |slot: u32| (slot as usize).checked_sub(1);
        let coverage = helper(metric.enabled_slot).zip(helper(metric.running_slot));
        let default_scale = if metric.numeric_type == OPMETER_TYPE_F64 { 1e-6 } else { 1.0 };
        Self {
            slot,
            scale: if metric.scale == 0.0 { default_scale } else { metric.scale },
            is_difference: is_counter || summed_gauge,
            is_plain: (is_counter || summed_gauge) && metric.numeric_type == OPMETER_TYPE_U64,
            is_counter,
            numeric_type: metric.numeric_type,
            modulus: metric.modulus,
            coverage,
        }
    }

    /// The same, for a row in which the collector's slots start at `offset`.
    #[must_use]
    pub fn shifted(self, offset: usize) -> Self {
        let coverage = self.coverage.map(|(enabled, running)| (enabled + offset, running + offset));
        Self { slot: self.slot + offset, coverage, ..self }
    }

    /// The decoder of the usual case, for rows of so many slots. `None` for a metric that is no plain difference.
    pub fn plain(&self, width: usize) -> Option<PlainDecoder> {
        let (enabled, running) = self.coverage.unwrap_or((0, 0));
        let fits = self.slot.max(enabled).max(running) < width && width < isize::MAX as usize;
        (self.is_plain && fits).then_some(PlainDecoder { width, slot: self.slot, coverage: self.coverage })
    }

    /// The call's value in the usual case: exact, not negative, and counted all the time.
    #[inline(always)]
    fn read_plain(&self, start: &[OpmeterSlot], stop: &[OpmeterSlot]) -> Option<i64> {
        let growth = |slot: usize| stop[slot].value.wrapping_sub(start[slot].value);
        if !self.is_plain || start[self.slot].state != OPMETER_SLOT_EXACT || stop[self.slot].state != OPMETER_SLOT_EXACT
        {
            return None;
        }
        if let Some((enabled, running)) = self.coverage
            && growth(enabled) != growth(running)
        {
            return None;
        }
        (growth(self.slot) < 1 << 62).then(|| growth(self.slot) as i64)
    }

    /// The call's value.
    pub fn read(&self, start: &[OpmeterSlot], stop: &[OpmeterSlot]) -> Result<Reading, Gap> {
        if let Some(value) = self.read_plain(start, stop) {
            return Ok(Reading { value, marks: 0, uncovered: 0.0 });
        }
        let (mut value, mut marks) = self.number(stop[self.slot])?;
        if self.is_difference {
            let (first, first_marks) = self.number(start[self.slot])?;
            value -= first;
            marks |= first_marks;
        }
        if self.is_counter && value < 0 {
            value += i128::from(self.modulus);
            if value < 0 {
                return Err(Gap::Backwards);
            }
        }
        let mut uncovered = 0.0;
        if let Some((enabled, running)) = self.coverage {
            let [enabled, running] = [enabled, running].map(|slot| stop[slot].value.saturating_sub(start[slot].value));
            if running < enabled {
                value = value.saturating_mul(enabled.into()).checked_div(running.into()).ok_or(Gap::NotRunning)?;
                uncovered = 1.0 - running as f32 / enabled as f32;
                marks |= ESTIMATED;
            }
        }
        if value.abs() >= 1 << 62 {
            return Err(Gap::OutOfRange);
        }
        Ok(Reading { value: value as i64, marks, uncovered })
    }

    fn number(&self, slot: OpmeterSlot) -> Result<(i128, u8), Gap> {
        let marks = match slot.state {
            OPMETER_SLOT_EXACT => 0,
            OPMETER_SLOT_ESTIMATED => ESTIMATED,
            OPMETER_SLOT_SIMULATED => SIMULATED,
            OPMETER_SLOT_INCOMPLETE => INCOMPLETE,
            OPMETER_SLOT_PENDING => return Err(Gap::Pending),
            _ => return Err(Gap::Unwritten),
        };
        let number = match self.numeric_type {
            OPMETER_TYPE_I64 => i128::from(slot.value as i64),
            OPMETER_TYPE_F64 => match f64::from_bits(slot.value) / self.scale {
                steps if steps.abs() < 1e15 => steps.round() as i128,
                // The quotient has lost its last digits, which the remainder of the division still has.
                steps if steps.abs() < 1e30 => {
                    let remainder = steps.round().mul_add(-self.scale, f64::from_bits(slot.value));
                    steps.round() as i128 + (remainder / self.scale).round() as i128
                }
                _ => return Err(Gap::OutOfRange),
            },
            _ => i128::from(slot.value),
        };
        Ok((number, marks))
    }
}
