//! Times that are not yet rounded to the clock.

use std::ops::{Add, AddAssign, Div, Mul, MulAssign};

use super::{Picos, Rate};

/// A wait, in picoseconds and parts of one.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Delay(pub f64);

/// The picoseconds that each byte takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct ByteCost(pub f64);

macro_rules! arithmetic {
    ($type:ident) => {
        impl $type {
            pub const ZERO: Self = Self(0.0);

            pub fn max(self, other: Self) -> Self {
                Self(self.0.max(other.0))
            }
        }

        impl Add for $type {
            type Output = Self;
            #[inline]
            fn add(self, other: Self) -> Self {
                Self(self.0 + other.0)
            }
        }

        impl AddAssign for $type {
            #[inline]
            fn add_assign(&mut self, other: Self) {
                self.0 += other.0;
            }
        }

        impl Mul<f64> for $type {
            type Output = Self;
            #[inline]
            fn mul(self, factor: f64) -> Self {
                Self(self.0 * factor)
            }
        }

        impl MulAssign<f64> for $type {
            fn mul_assign(&mut self, factor: f64) {
                self.0 *= factor;
            }
        }

        impl Div<f64> for $type {
            type Output = Self;
            fn div(self, divisor: f64) -> Self {
                Self(self.0 / divisor)
            }
        }
    };
}
arithmetic!(Delay);
arithmetic!(ByteCost);

impl Delay {
    pub fn from_micros(microseconds: f64) -> Self {
        Self(microseconds * 1e6)
    }

    pub fn rounded(self) -> Picos {
        Picos::nearest(self.0)
    }

    /// The cost of waiting so long once for every so many bytes.
    pub fn per(self, bytes: f64) -> ByteCost {
        ByteCost(self.0 / bytes)
    }
}

impl From<Picos> for Delay {
    fn from(time: Picos) -> Self {
        Self(time.as_f64())
    }
}

impl ByteCost {
    #[inline]
    pub fn of(self, bytes: f64) -> Delay {
        Delay(self.0 * bytes)
    }
}

impl Rate {
    pub fn byte_cost(self) -> ByteCost {
        ByteCost(self.picos_per_byte())
    }
}
