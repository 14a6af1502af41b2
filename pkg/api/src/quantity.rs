//! Amounts of a resource, such as `500m` of CPU or `4Gi` of memory.

use std::{borrow::Cow, collections::BTreeMap, fmt, ops, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

/// Amounts by resource name.
pub type ResourceList = BTreeMap<String, Quantity>;

/// A Kubernetes quantity, rounded up to a thousandth of its unit. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

/// The text is not a Kubernetes quantity.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity")]
pub struct InvalidQuantity(String);

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

impl Quantity {
    /// A whole number of units.
    pub fn units(units: i64) -> Self {
        Self(i128::from(units) * 1000)
    }

    /// So many thousandths of a unit.
    pub fn from_millis(millis: i128) -> Self {
        Self(millis)
    }

    /// The amount in thousandths of a unit.
    pub fn millis(self) -> i128 {
        self.0
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        parse_millis(text).map(Self).ok_or_else(|| InvalidQuantity(text.into()))
    }
}

fn parse_millis(text: &str) -> Option<i128> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let text = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(number_end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let mut exponent = 3 - i32::try_from(fraction.len()).ok()?;
    if let Some((power, _)) = (1..).zip(BINARY).find(|(_, known)| *known == suffix) {
        digits = digits.saturating_mul(1 << (10 * power));
    } else if let Some((power, _)) = (-3..).zip(DECIMAL).find(|(_, known)| *known == suffix) {
        exponent += 3 * power;
    } else {
        exponent = exponent.saturating_add(suffix.strip_prefix(['e', 'E'])?.parse().ok()?);
    }
    let scale = 10u128.saturating_pow(exponent.unsigned_abs());
    let millis = if exponent < 0 { digits.div_ceil(scale) } else { digits.saturating_mul(scale) };
    Some(sign * i128::try_from(millis).unwrap_or(i128::MAX))
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 % 1000 != 0 {
            return write!(f, "{}m", self.0);
        }
        let (mut amount, mut suffix) = (self.0 / 1000, "");
        for next in BINARY {
            if amount == 0 || amount % 1024 != 0 {
                break;
            }
            (amount, suffix) = (amount / 1024, next);
        }
        write!(f, "{amount}{suffix}")
    }
}

impl ops::AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }
}

impl ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[+-]?([0-9]{1,24}(\.[0-9]{0,12})?|\.[0-9]{1,12})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn every_notation_parses() {
        let cases = [
            ("500m", 500),
            ("2", 2000),
            (".5", 500),
            ("1.5Ki", 1_536_000),
            ("1k", 1_000_000),
            ("1e3", 1_000_000),
            ("1E", 10i128.pow(21)),
            ("100u", 1),
            ("-1", -1000),
            ("1e999", i128::MAX),
        ];
        for (text, millis) in cases {
            assert_eq!(text.parse(), Ok(Quantity(millis)), "{text}");
        }
        for text in ["", "m", "1.2.3", "1KB", "--1", "1 Gi"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn whole_amounts_print_in_the_largest_binary_unit() {
        for (text, shown) in [("4096Mi", "4Gi"), ("1500m", "1500m"), ("2000m", "2"), ("0", "0")] {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), shown);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn printing_loses_nothing(amount: i32, shift in 0..60u32) {
            let quantity = Quantity(i128::from(amount) * (125 << shift));
            prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
        }
    }
}
