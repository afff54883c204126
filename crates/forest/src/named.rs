//! A macro for settings that are chosen by name.

/// Declares an enum whose variants have names for flags and files, with `Display`, `FromStr` and a
/// list of `NAMES`. One variant must be `#[default]`.
#[doc(hidden)]
#[macro_export]
macro_rules! named_enum {
    (
        $(#[$outer:meta])*
        pub enum $name:ident {
            $($(#[$inner:meta])* $variant:ident = $text:literal,)+
        }
    ) => {
        $(#[$outer])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$inner])* $variant,)+
        }

        impl $name {
            /// The name of each variant.
            pub const NAMES: &[&str] = &[$($text),+];
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $text,)+
                })
            }
        }

        impl ::std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(name: &str) -> $crate::Result<Self> {
                match name {
                    $($text => Ok(Self::$variant),)+
                    _ => {
                        let names = Self::NAMES.join(", ");
                        Err($crate::Error::input(format!("{name:?} is not one of {names}")))
                    }
                }
            }
        }
    };
}
