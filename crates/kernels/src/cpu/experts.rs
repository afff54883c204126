//! Routes rows to experts, and combines the experts' outputs.

use super::buffer::Buffer;
use super::isa::Isa;
use super::readout::log_sum_exp;
use super::thread_pool;
use crate::host::{Routes, choose_experts};

pub(super) fn route(isa: Isa, logits: &Buffer, count: usize, renormalise: bool) -> Routes {
    let log_sums = log_sum_exp(isa, logits);
    let choices = thread_pool::map(logits.rows(), |row| {
        choose_experts(row, logits.row(row), log_sums[row], count, renormalise)
    });
    Routes::new(&choices)
}

/// Sums each row's outputs in the order of their experts, which no other row affects.
pub(super) fn combine(routes: &Routes, outputs: &Buffer) -> Buffer {
    let mut terms_by_row = vec![Vec::new(); routes.rows];
    for (index, choice) in routes.choices.iter().enumerate() {
        terms_by_row[choice.row].push((choice.weight, outputs.row(index)));
    }
    Buffer::from_zeros(
        [routes.rows, outputs.width()],
        1,
        &|row, first_column, sums| {
            for &(weight, output) in &terms_by_row[row] {
                for (sum, value) in sums.iter_mut().zip(&output[first_column..]) {
                    *sum += weight * value;
                }
            }
        },
    )
}
