//! The gated delta rule's two kernels. The first prepares all rows in parallel, and the second
//! takes the states through them in order.
//!
//! A prepared row has the normalised queries, the normalised keys, the values, a decay for each
//! value head, and a write strength for each value head.

use cubecl::prelude::*;

use super::program::{INSTRUCTION_WORDS, LOAD, REPLAY, STEP, STORE};
use crate::cube::math::{ln_1p, read_usize, sigmoid};
use crate::cube::reduce::Reducer;
use crate::cube::workgroup::{LANES, WORKGROUP_SIZE};
use crate::inputs::DELTA_NORM_EPSILON;

/// [`LANES`] threads prepare a run of `key_size` columns, which among the queries and keys is one
/// head. `decay_constants` has each value head's rate, and then each one's bias.
#[cube(launch)]
pub(super) fn prepare_kernel(
    x: &Array<f32>,
    decay_gates: &Array<f32>,
    write_gates: &Array<f32>,
    decay_constants: &Array<f32>,
    output: &mut Array<f32>,
    rows: usize,
    channels: usize,
    key_width: usize,
    key_size: usize,
    value_heads: usize,
    #[comptime] subgroup_size: usize,
) {
    let width = channels + 2 * value_heads;
    let runs_per_row = width.div_ceil(key_size);
    let row = ABSOLUTE_POS / LANES / runs_per_row;
    let run_start = ABSOLUTE_POS / LANES % runs_per_row * key_size;
    let first_column = run_start + ABSOLUTE_POS % LANES;
    let run_end = select(row < rows, usize::min(run_start + key_size, width), 0);

    let mut squares = 0.0f32;
    for column in range_stepped(first_column, usize::min(run_end, 2 * key_width), LANES) {
        let value = x[row * channels + column];
        squares = fma(value, value, squares);
    }
    let mut reducer = Reducer::new(subgroup_size);
    squares = reducer.sum(squares, LANES);
    // Keys get length one. Queries are also divided by the square root of their size.
    let query_factor = select(run_start < key_width, key_size as f32, 1.0);
    let divisor = f32::sqrt((squares + DELTA_NORM_EPSILON) * query_factor);

    for column in range_stepped(first_column, run_end, LANES) {
        output[row * width + column] = if column < channels {
            x[row * channels + column] / select(column < 2 * key_width, divisor, 1.0)
        } else if column < channels + value_heads {
            let head = column - channels;
            let input = decay_gates[row * value_heads + head] + decay_constants[value_heads + head];
            let softplus = f32::max(input, 0.0) + ln_1p(f32::exp(-f32::abs(input)));
            f32::exp(-decay_constants[head] * softplus)
        } else {
            sigmoid(write_gates[row * value_heads + column - channels - value_heads])
        };
    }
}

/// Where a thread finds its inputs in a prepared row.
#[derive(CubeType)]
struct InputColumns {
    query: usize,
    key: usize,
    value: usize,
    decay: usize,
    write_strength: usize,
}

/// A thread's inputs for one step. It has every eighth element of the query and of the key.
#[derive(CubeType)]
struct StepInputs {
    query: Array<f32>,
    key: Array<f32>,
    scalars: Array<f32>,
}

// The elements of `StepInputs::scalars`.
const VALUE: usize = 0;
const DECAY: usize = 1;
const WRITE_STRENGTH: usize = 2;
const SCALAR_COUNT: usize = 3;

#[cube]
impl StepInputs {
    fn load(
        &mut self,
        rows: &Array<f32>,
        row_start: usize,
        columns: &InputColumns,
        #[comptime] key_size: usize,
    ) {
        #[unroll]
        for index in 0..comptime!(key_size.div_ceil(LANES)) {
            let element = index * LANES + UNIT_POS as usize % LANES;
            let exists = element < key_size;
            self.query[index] = select(exists, rows[row_start + columns.query + element], 0.0);
            self.key[index] = select(exists, rows[row_start + columns.key + element], 0.0);
        }
        self.scalars[VALUE] = rows[row_start + columns.value];
        self.scalars[DECAY] = rows[row_start + columns.decay];
        self.scalars[WRITE_STRENGTH] = rows[row_start + columns.write_strength];
    }
}

/// The dot product of two vectors, of which each of [`LANES`] threads has `per_lane` elements.
#[cube]
fn lanes_dot(
    a: &Array<f32>,
    b: &Array<f32>,
    reducer: &mut Reducer,
    #[comptime] per_lane: usize,
) -> f32 {
    let mut lane_sum = 0.0f32;
    #[unroll]
    for index in 0..per_lane {
        lane_sum = fma(a[index], b[index], lane_sum);
    }
    reducer.sum(lane_sum, LANES)
}

/// [`LANES`] threads hold one column of one head's state in registers, and run one tree's program
/// on it. Value head `h` uses key head `h / heads_per_key % key_heads`.
#[cube(launch)]
pub(super) fn delta_rule_kernel(
    prepared: &Array<f32>,
    log: &Array<f32>,
    states: &mut Array<f32>,
    program: &Array<u32>,
    output: &mut Array<f32>,
    tree_count: usize,
    key_heads: usize,
    value_heads: usize,
    value_size: usize,
    heads_per_key: usize,
    #[comptime] key_size: usize,
    #[comptime] subgroup_size: usize,
) {
    let width = value_heads * value_size;
    let workgroups_per_tree = (width * LANES).div_ceil(WORKGROUP_SIZE);
    let tree = CUBE_POS / workgroups_per_tree;
    if tree >= tree_count {
        terminate!();
    }
    let lane = UNIT_POS as usize % LANES;
    let column = (CUBE_POS % workgroups_per_tree * WORKGROUP_SIZE + UNIT_POS as usize) / LANES;
    let head = column / value_size;
    let query_column = head / heads_per_key % key_heads * key_size;
    let first_decay = 2 * key_heads * key_size + width;
    let prepared_width = first_decay + 2 * value_heads;
    let columns = InputColumns {
        query: query_column,
        key: key_heads * key_size + query_column,
        value: 2 * key_heads * key_size + column,
        decay: first_decay + head,
        write_strength: first_decay + value_heads + head,
    };
    let per_lane = comptime!(key_size.div_ceil(LANES));
    let mut reducer = Reducer::new(subgroup_size);
    let mut state = Array::<f32>::new(per_lane);
    let mut inputs = StepInputs {
        query: Array::<f32>::new(per_lane),
        key: Array::<f32>::new(per_lane),
        scalars: Array::<f32>::new(SCALAR_COUNT),
    };

    let program_start = read_usize(program, tree);
    let program_end = read_usize(program, tree + 1);
    for instruction in range_stepped(program_start, program_end, INSTRUCTION_WORDS) {
        let opcode = read_usize(program, instruction);
        let operand = read_usize(program, instruction + 1);
        if opcode <= REPLAY {
            if opcode == STEP {
                inputs.load(prepared, operand * prepared_width, &columns, key_size);
            } else {
                inputs.load(log, operand * prepared_width, &columns, key_size);
            }
            // The state decays, and what it recalls for the key moves towards the value.
            let decay = inputs.scalars[DECAY];
            let recalled = lanes_dot(&state, &inputs.key, &mut reducer, per_lane);
            let error = fma(-recalled, decay, inputs.scalars[VALUE]);
            let delta = error * inputs.scalars[WRITE_STRENGTH];
            #[unroll]
            for index in 0..per_lane {
                state[index] = fma(delta, inputs.key[index], state[index] * decay);
            }
            let result = lanes_dot(&state, &inputs.query, &mut reducer, per_lane);
            if opcode == STEP && lane == 0 && column < width {
                output[operand * width + column] = result;
            }
        } else {
            // The opcode is LOAD, STORE or CLEAR.
            #[unroll]
            for index in 0..per_lane {
                let element = index * LANES + lane;
                let address = (operand * width + column) * key_size + element;
                let exists = element < key_size && column < width;
                if opcode != STORE {
                    state[index] = select(opcode == LOAD && exists, states[address], 0.0);
                } else if exists {
                    states[address] = state[index];
                }
            }
        }
    }
}
