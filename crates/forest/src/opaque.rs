//! A value that this crate carries from one of its users to another, without knowing its type.

use std::any::Any;
use std::fmt::Debug;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

/// A shared value of any type. Two are equal if they hold equal values of the same type.
#[derive(Clone, Debug)]
pub struct Opaque(Arc<dyn Contents>);

trait Contents: Any + Debug + Send + Sync + RefUnwindSafe {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + Debug + Eq + Send + Sync + RefUnwindSafe> Contents for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl Opaque {
    /// Hides the type of `value`.
    pub fn new<T: Any + Debug + Eq + Send + Sync + RefUnwindSafe>(value: Arc<T>) -> Self {
        Self(value)
    }

    /// The value, if it is a `T`.
    pub fn downcast<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let value: Arc<dyn Any + Send + Sync> = self.0.clone();
        value.downcast().ok()
    }
}

impl PartialEq for Opaque {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || Contents::equals(&*self.0, &*other.0)
    }
}

impl Eq for Opaque {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_compares_and_gives_back_by_type_and_value() {
        let one = Opaque::new(Arc::new(1u8));
        assert_eq!(one, Opaque::new(Arc::new(1u8)));
        assert_ne!(one, Opaque::new(Arc::new(2u8)));
        assert_ne!(one, Opaque::new(Arc::new(1u16)));
        assert_eq!(one.downcast(), Some(Arc::new(1u8)));
        assert_eq!(one.downcast::<u16>(), None);
    }
}
