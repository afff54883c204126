//! The gated delta rule, over a forest.

mod kernel;
mod program;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use self::kernel::{delta_rule_kernel, prepare_kernel};
use self::program::Program;
pub(super) use self::program::RecurrentState;
use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::pool::LayerPools;
use super::workgroup::{LANES, workgroups_for};
use crate::checkpointed::Checkpointed;
use crate::{DeltaGates, DeltaRule, List, RowLayout};

impl<R: CubeRuntime> Context<R> {
    pub fn delta_rule(
        &self,
        pools: &LayerPools,
        x: &GpuTensor<R>,
        gates: DeltaGates<GpuTensor<R>>,
        rule: &DeltaRule<GpuTensor<R>>,
        layout: &RowLayout,
        past: &[RecurrentState],
    ) -> (GpuTensor<R>, List<RecurrentState>) {
        let prepared = self.prepare_delta_inputs(x, gates, rule);
        let [rows, prepared_width] = prepared.dims();
        let width = rule.value_heads * rule.value_size;
        let log_pool = pools.of_width(prepared_width);
        let state_pool = pools.of_width(rule.key_size * width);
        let program = Program::new(layout, past, &state_pool);

        let log = log_pool.buffer(self);
        let states = state_pool.buffer(self);
        let output = self.empty_tensor([rows, width]);
        let instructions = self.table(program.words);
        let tree_count = layout.trees().len();
        let heads_per_key = if rule.tiled {
            1
        } else {
            rule.value_heads / rule.key_heads
        };
        launch!(
            self,
            tree_count * workgroups_for(width * LANES),
            delta_rule_kernel(
                prepared.arg(),
                log.arg(),
                states.arg(),
                instructions.arg(),
                output.arg(),
                tree_count,
                rule.key_heads,
                rule.value_heads,
                rule.value_size,
                heads_per_key,
                rule.key_size,
                self.capabilities.subgroup_size
            )
        );
        // Launches run in order, so whatever takes these slots next writes them after this one.
        drop(program.fork_slots);

        let mut logged_rows = Vec::new();
        let kept = Checkpointed::kept_states(layout, past, program.checkpoints, |row| {
            let slot = log_pool.take_slot();
            logged_rows.push((row, slot.clone()));
            slot
        });
        self.store_rows(&prepared, &logged_rows);
        (output, kept)
    }

    fn prepare_delta_inputs(
        &self,
        x: &GpuTensor<R>,
        gates: DeltaGates<GpuTensor<R>>,
        rule: &DeltaRule<GpuTensor<R>>,
    ) -> GpuTensor<R> {
        let [rows, channels] = x.dims();
        let prepared_width = channels + 2 * rule.value_heads;
        let prepared = self.empty_tensor([rows, prepared_width]);
        launch!(
            self,
            workgroups_for(rows * prepared_width.div_ceil(rule.key_size) * LANES),
            prepare_kernel(
                x.arg(),
                gates.decay.arg(),
                gates.write.arg(),
                rule.decay.arg(),
                prepared.arg(),
                rows,
                channels,
                rule.key_heads * rule.key_size,
                rule.key_size,
                rule.value_heads,
                self.capabilities.subgroup_size
            )
        );
        prepared
    }
}
