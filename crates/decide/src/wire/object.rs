//! A JSON object whose keys are data, such as the ids of questions.

use serde::{Serialize, Serializer};

/// Its members are written in this order.
pub(super) struct Object<K, V>(Vec<(K, V)>);

impl<K, V> FromIterator<(K, V)> for Object<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(members: I) -> Self {
        Self(members.into_iter().collect())
    }
}

impl<K: Serialize, V: Serialize> Serialize for Object<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<K, V> Object<K, V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
