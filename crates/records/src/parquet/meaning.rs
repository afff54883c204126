//! What a Parquet column's raw values stand for, where the library's `Field` does not say.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::schema::types::Type;
use polars_arrow_format::ipc;

/// It mirrors a value's structure. A list has the meaning of its items.
pub(super) enum Meaning {
    Plain,
    /// A count of ticks, of which a second has this many.
    Timestamp(i64),
    TimeOfDay(i64),
    Duration(i64),
    /// Months, days and milliseconds, as DuckDB stores a duration.
    Interval,
    Uuid,
    /// Bytes that are no text, even if they could be read as one.
    Binary,
    /// The fields of a struct, or a map's key and value.
    Parts(Vec<Meaning>),
}

pub(super) const MILLISECONDS: i64 = 1_000;
pub(super) const MICROSECONDS: i64 = 1_000_000;
pub(super) const NANOSECONDS: i64 = 1_000_000_000;

impl Meaning {
    /// `arrow_types` gives Arrow's type for each column under `node`, where that is known.
    pub fn of(node: &Type, arrow_types: &mut dyn Iterator<Item = Option<&ipc::Type>>) -> Self {
        if node.is_primitive() {
            return Self::of_column(node, arrow_types.next().flatten());
        }
        let wrapper = node.get_basic_info().converted_type();
        match (wrapper, node.get_fields()) {
            (ConvertedType::LIST, [repeated]) => Self::of(list_item(repeated), arrow_types),
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [entry]) if entry.is_group() => {
                Self::of_fields(entry, arrow_types)
            }
            _ => Self::of_fields(node, arrow_types),
        }
    }

    /// The meaning of the field with this index, in a struct or a map's entry.
    pub fn part(&self, index: usize) -> &Self {
        match self {
            Self::Parts(parts) => parts.get(index).unwrap_or(&Self::Plain),
            _ => &Self::Plain,
        }
    }

    fn of_fields(group: &Type, arrow_types: &mut dyn Iterator<Item = Option<&ipc::Type>>) -> Self {
        Self::Parts(
            group
                .get_fields()
                .iter()
                .map(|field| Self::of(field, arrow_types))
                .collect(),
        )
    }

    fn of_column(column: &Type, arrow_type: Option<&ipc::Type>) -> Self {
        let info = column.get_basic_info();
        match (info.logical_type_ref(), arrow_type) {
            (Some(LogicalType::Timestamp(time)), _) => Self::Timestamp(ticks(&time.unit)),
            (Some(LogicalType::Time(time)), _) => Self::TimeOfDay(ticks(&time.unit)),
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (_, Some(ipc::Type::Duration(duration))) => Self::Duration(match duration.unit {
                ipc::TimeUnit::Second => 1,
                ipc::TimeUnit::Millisecond => MILLISECONDS,
                ipc::TimeUnit::Microsecond => MICROSECONDS,
                ipc::TimeUnit::Nanosecond => NANOSECONDS,
            }),
            _ if info.converted_type() == ConvertedType::INTERVAL => Self::Interval,
            _ if column.get_physical_type() == Physical::FIXED_LEN_BYTE_ARRAY => Self::Binary,
            _ => Self::Plain,
        }
    }
}

/// Old writers leave out the group around a list's item.
fn list_item(repeated: &Type) -> &Type {
    let is_old_name = repeated.name() == "array" || repeated.name().ends_with("_tuple");
    if repeated.is_group()
        && !is_old_name
        && let [item] = repeated.get_fields()
    {
        return item;
    }
    repeated
}

fn ticks(unit: &TimeUnit) -> i64 {
    match unit {
        TimeUnit::MILLIS => MILLISECONDS,
        TimeUnit::MICROS => MICROSECONDS,
        TimeUnit::NANOS => NANOSECONDS,
    }
}
