//! Attention over a forest, in the manner of flash decoding.
//!
//! Each chunk of positions has its own softmax, and the chunks are merged in order. So it changes
//! no bit which workgroup computes which chunk. There are usually two launches. The first stores
//! the pass's keys and values, and computes whole chunks that lie before their queries. The second
//! computes the other chunks, and merges.

mod heads;
mod kv_storage;
mod mma;
mod plan;
mod rows;
mod scalar;
mod tasks;
mod tile;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use half::f16;

use self::heads::{HeadsLaunch, NO_NORM, RopeLaunch};
use self::kv_storage::HEADS_PER_WORKGROUP;
use self::mma::mma_attention_kernel;
use self::plan::{Planner, TaskList};
use self::scalar::attention_kernel;
use self::tasks::{TASK_FIELDS, WorkLaunch};
pub(super) use self::tile::AttentionTile;
use super::buffer::{Buffer, GpuTensor};
use super::context::{Context, launch};
use super::kv_cache::{KvCache, KvWrites};
use super::pool::LayerPools;
use crate::kv_blocks::KV_BLOCK;
use crate::{AttentionInput, HeadShape, KvFormat, List, RowLayout};

/// Attention splits its work until it has this many times the workgroups that just fill a device.
const OVERSUBSCRIPTION: usize = 4;

/// The tasks of one launch, once they are in the table.
#[derive(Default)]
struct Launch {
    first_task: usize,
    task_count: usize,
    /// The most query heads that one task has.
    max_height: usize,
}

impl Launch {
    fn append_to(table: &mut Vec<usize>, tasks: &TaskList) -> Self {
        let first_task = table.len();
        table.extend(&tasks.words);
        Self {
            first_task,
            task_count: tasks.words.len() / TASK_FIELDS,
            max_height: tasks.max_height,
        }
    }
}

/// The words of one block of the KV cache. Each head is padded to whole vectors of four values.
fn block_words(heads: HeadShape) -> usize {
    // Four values of `n` bytes take `n` words.
    let vector_words = heads.kv_format.element_bytes();
    2 * heads.kv_heads * heads.head_size.div_ceil(4) * KV_BLOCK * vector_words
}

impl<R: CubeRuntime> Context<R> {
    pub fn attention(
        &self,
        pools: &LayerPools,
        input: &AttentionInput<GpuTensor<R>>,
        layout: &RowLayout,
        past: List<KvCache>,
    ) -> (Option<GpuTensor<R>>, List<KvCache>) {
        let heads = input.heads;
        let group_size = heads.query_heads / heads.kv_heads;
        let block_words = block_words(heads);
        let pool = pools.of_width(block_words);
        let block_table = |cache: &KvCache| cache.iter().map(|block| block.index).collect();
        let block_tables: Vec<Vec<usize>> = past.iter().map(block_table).collect();
        let writes = KvWrites::plan(&pool, layout, past);

        let tall_tile = AttentionTile::tallest(&self.capabilities, self.arithmetic, heads);
        let short_tile = tall_tile.shortened_to(group_size);
        // Until the indexer has chosen groups, a sparse layer attends to everything.
        let chosen_groups = input.sparse.as_ref().and_then(|sparse| sparse.chosen);
        let sparsity = chosen_groups
            .and(input.sparse.as_ref())
            .map(|sparse| sparse.sparsity);
        let planner = Planner {
            layout,
            heads,
            sparsity,
            query_rows: input.query_rows,
            block_tables: &block_tables,
            row_locations: &writes.row_locations,
            tile_height: tall_tile.height(),
            workgroups_to_fill: OVERSUBSCRIPTION * self.capabilities.workgroups_to_fill,
        };
        let plan = planner.plan();

        let mut table = plan.table;
        let first_write = table.len();
        table.extend(
            writes
                .sources
                .iter()
                .flat_map(|(&target, &source)| [source, target]),
        );
        let partial_launch = Launch::append_to(&mut table, &plan.partial_tasks);
        let final_launch = Launch::append_to(&mut table, &plan.final_tasks);
        let launches = [
            // The first launch does the writes, so it has no tasks if those would read them.
            plan.partials_read_new_rows.then(Launch::default),
            Some(partial_launch),
            (!input.query_rows.is_empty()).then_some(final_launch),
        ];

        let pool_buffer = pool.buffer(self);
        let table = self.table(table);
        let transient = self.scratch(writes.transient_rows.div_ceil(KV_BLOCK) * block_words);
        let partials = self.scratch(plan.partial_words);
        let no_output = self.scratch(0);
        let output = input
            .queries
            .as_ref()
            .map(|queries| self.empty_tensor(queries.dims()));

        // The keys stand in for every input that this layer lacks, and are then not read.
        let keys = &input.keys;
        let queries = input.queries.as_ref().unwrap_or(keys);
        let query_norm = input.norms.map_or(keys, |norms| norms.query);
        let key_norm = input.norms.map_or(keys, |norms| norms.key);
        let epsilon = input.norms.map_or(NO_NORM, |norms| norms.epsilon);
        let cos = input.angles.map_or(keys, |angles| &angles.cos);
        let sin = input.angles.map_or(keys, |angles| &angles.sin);
        let rope_pairs = input.angles.map_or(0, |angles| angles.cos.dims()[1]);

        let write_count = writes.sources.len();
        let mut write_workgroups = (write_count * heads.kv_heads).div_ceil(HEADS_PER_WORKGROUP);
        for tasks in launches.into_iter().flatten() {
            let work = WorkLaunch::new(
                table.arg(),
                first_write,
                write_count,
                write_workgroups,
                tasks.first_task,
                tasks.task_count,
                heads.kv_heads,
                group_size,
                chosen_groups.unwrap_or(keys).arg(),
                sparsity.map_or(0, |sparsity| sparsity.budget),
                sparsity.map_or(1, |sparsity| sparsity.group),
            );
            let tile = if tasks.max_height <= short_tile.height() {
                short_tile
            } else {
                tall_tile
            };
            // All the kernels take the same arguments.
            macro_rules! launch_tasks {
                ($kernel:ident $(::<$generic:ty>)?, $element:ty, $tile:expr) => {
                    launch!(
                        self,
                        write_workgroups + tasks.task_count * heads.kv_heads,
                        $kernel $(::<$generic>)? (
                            HeadsLaunch::new(queries.arg(), query_norm.arg()),
                            HeadsLaunch::new(keys.arg(), key_norm.arg()),
                            input.values.arg(),
                            RopeLaunch::new(cos.arg(), sin.arg(), rope_pairs, epsilon),
                            work,
                            pool_buffer.arg_of::<$element>(),
                            transient.arg_of::<$element>(),
                            partials.arg(),
                            output.as_ref().map_or(no_output.arg(), Buffer::arg),
                            $tile
                        )
                    )
                };
            }
            match tile {
                AttentionTile::Mma(tile) => launch_tasks!(mma_attention_kernel, f16, tile),
                AttentionTile::Scalar(tile) if heads.kv_format == KvFormat::F16 => {
                    launch_tasks!(attention_kernel::<f16>, f16, tile)
                }
                AttentionTile::Scalar(tile) => launch_tasks!(attention_kernel::<f32>, f32, tile),
            }
            write_workgroups = 0;
        }
        (output, writes.kept)
    }
}
