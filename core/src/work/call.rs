//! The work of one call, and of all the calls of a row.

use crate::report::{Number, RowWork, Status, Value, WorkKind};

/// A number of operations or bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Amount {
    /// By a formula that fits the call.
    Exact(u64),
    /// By a formula that had to assume something.
    Estimated(u64),
    /// There is no formula. It is not zero.
    #[default]
    Unknown,
}

impl Amount {
    /// The same number, as an estimate.
    #[must_use]
    pub fn estimated(self) -> Self {
        self.number().map_or(Self::Unknown, Self::Estimated)
    }

    /// `None` if it is unknown.
    pub fn number(self) -> Option<u64> {
        match self {
            Self::Exact(number) | Self::Estimated(number) => Some(number),
            Self::Unknown => None,
        }
    }
}

impl From<Option<u64>> for Amount {
    fn from(number: Option<u64>) -> Self {
        number.map_or(Self::Unknown, Self::Exact)
    }
}

/// What one call must do. By default, nothing is known of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// Its sort.
    pub kind: WorkKind,
    /// Operations, where a multiply-add is two.
    pub flops: Amount,
    /// The least that it must read and write.
    pub bytes: Amount,
    /// The part of `bytes` that is the model's constants.
    pub weight_bytes: u64,
    /// The memory that its outputs take. A view takes none.
    pub output_bytes: Amount,
}

impl Work {
    /// That of a view, or of the executor's bookkeeping.
    pub const NONE: Self = Self {
        kind: WorkKind::View,
        flops: Amount::Exact(0),
        bytes: Amount::Exact(0),
        weight_bytes: 0,
        output_bytes: Amount::Exact(0),
    };

    /// That of a call which leaves all work to the calls inside it. Whatever it spends its own time on, it is no copy.
    pub const HANDED_ON: Self = Self { kind: WorkKind::Unknown, ..Self::NONE };

    /// The same, for a call that leaves so many bytes of its inputs unread.
    #[must_use]
    pub fn less(mut self, unread: u64) -> Self {
        if let Amount::Exact(bytes) | Amount::Estimated(bytes) = &mut self.bytes {
            *bytes = bytes.saturating_sub(unread);
        }
        self
    }

    /// The same, with its operations and bytes as estimates.
    #[must_use]
    pub fn estimated(self) -> Self {
        Self { flops: self.flops.estimated(), bytes: self.bytes.estimated(), ..self }
    }
}

/// One amount over some calls.
#[derive(Clone, Copy)]
pub struct AmountSum {
    /// Those for which it is known.
    calls: u64,
    sum: u128,
    least: u64,
    most: u64,
    /// Whether it is an estimate for any call, or unknown for any.
    is_in_doubt: bool,
}

impl AmountSum {
    pub fn of(amount: Amount, calls: u64) -> Self {
        let is_in_doubt = !matches!(amount, Amount::Exact(_));
        match amount.number() {
            Some(number) => {
                Self { calls, sum: u128::from(number) * u128::from(calls), least: number, most: number, is_in_doubt }
            }
            None => Self { calls: 0, sum: 0, least: u64::MAX, most: 0, is_in_doubt },
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.sum = self.sum.saturating_add(other.sum);
        self.least = self.least.min(other.least);
        self.most = self.most.max(other.most);
        self.is_in_doubt |= other.is_in_doubt;
    }

    /// That of the greatest call. It is exact only if all calls had the same.
    pub fn greatest(&self) -> Amount {
        match self.calls {
            0 => Amount::Unknown,
            _ if self.is_in_doubt || self.least != self.most => Amount::Estimated(self.most),
            _ => Amount::Exact(self.most),
        }
    }

    /// As a row's value. It is missing if the sum does not fit into 64 bits.
    pub fn value(&self, runs: u64, is_additive: bool) -> Value {
        let Some(sum) = i64::try_from(self.sum).ok().filter(|_| self.calls > 0) else { return Value::missing() };
        let of_every_call = (self.least == self.most).then_some(Number::Int(self.most as i64));
        Value {
            status: if self.is_in_doubt { Status::Estimated } else { Status::Exact },
            runs: runs.max(1),
            calls: self.calls,
            sum: Some(sum),
            self_sum: is_additive.then_some(sum),
            min: Some(Number::Int(self.least as i64)),
            max: Some(Number::Int(self.most as i64)),
            mean: self.mean(),
            median: of_every_call,
            p99: of_every_call,
            ..Value::default()
        }
    }

    fn mean(&self) -> Option<f64> {
        (self.calls > 0).then(|| self.sum as f64 / self.calls as f64)
    }
}

/// The work of some calls of one row.
#[derive(Clone, Copy)]
pub struct WorkSums {
    pub kind: WorkKind,
    pub flops: AmountSum,
    pub bytes: AmountSum,
    weight_bytes: AmountSum,
    pub output_bytes: AmountSum,
}

impl WorkSums {
    /// Of so many calls that each do this work.
    pub fn of(work: &Work, calls: u64) -> Self {
        Self {
            kind: work.kind,
            flops: AmountSum::of(work.flops, calls),
            bytes: AmountSum::of(work.bytes, calls),
            weight_bytes: AmountSum::of(Amount::Exact(work.weight_bytes), calls),
            output_bytes: AmountSum::of(work.output_bytes, calls),
        }
    }

    pub fn add(&mut self, other: &Self) {
        if self.kind != other.kind {
            self.kind = WorkKind::Unknown;
        }
        self.flops.add(&other.flops);
        self.bytes.add(&other.bytes);
        self.weight_bytes.add(&other.weight_bytes);
        self.output_bytes.add(&other.output_bytes);
    }

    /// `None` where there is no formula.
    pub fn of_mean_call(&self) -> Option<RowWork> {
        (self.kind != WorkKind::Unknown).then(|| RowWork {
            kind: self.kind,
            weight_bytes: self.weight_bytes.mean().unwrap_or(0.0),
            written_bytes: self.output_bytes.mean().zip(self.bytes.mean()).map(|(output, all)| output.min(all)),
            floor: None,
        })
    }
}
