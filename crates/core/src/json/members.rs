//! Reads an object's members as a list, so that a repeated key can be noticed.

use std::collections::HashSet;
use std::fmt;

use furcate_forest::{Error, Result};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

/// An object's members in their written order, repeated keys included.
pub(super) struct Members<T>(pub Vec<(String, T)>);

impl<T> Members<T> {
    pub fn refuse_repeated_keys(&self) -> Result<()> {
        let mut seen = HashSet::new();
        for (key, _) in &self.0 {
            if !seen.insert(key) {
                let message = format!("{key:?} appears twice; rename or remove one");
                return Err(Error::input(message));
            }
        }
        Ok(())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Members<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Members<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
