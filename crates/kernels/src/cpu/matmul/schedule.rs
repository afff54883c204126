//! Cuts a batch of matmuls into tasks, and runs them on the thread pool.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::activations::Activations;
use super::amx;
use super::dispatch::{choose_kernel, prefers_two_panels, run_kernel};
use super::kernel::Kernel;
use super::packed::PackedWeights;
use super::prefetch::{FASTEST_PREFETCH, PrefetchMode};
use super::work_items::{SPARE_LINES, Task};
use crate::List;
use crate::cpu::buffer::{Buffer, UninitBuffer};
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::isa::{Isa, LANES, Line, Simd, with_simd};
use crate::cpu::lanes::load;
use crate::cpu::{thread_pool, weight_prefetch};

/// Up to this many rows, a matmul waits for memory and not for arithmetic.
const MAX_MEMORY_BOUND_ROWS: usize = 16;
/// The panels of a task with many rows. They share one reading of the activations.
const COMPUTE_BOUND_TASK_PANELS: usize = 8;
/// The panels of a task with few rows. On Zen 3, reading four panels in turn brings a tenth more
/// bytes a second than reading one after the other. On Intel the prefetching already does that.
const MEMORY_BOUND_TASK_PANELS: usize = 4;
/// With fewer tasks than this for each thread, one thread would finish long after the others.
const MIN_TASKS_PER_THREAD: usize = 4;

// These are kept between calls, so that a matmul allocates nothing.
thread_local! {
    /// The rounded activations of the batch that this thread leads.
    static PREPARED: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
    /// The sums of the task that this thread runs, and its kernel's spare room.
    static SCRATCH: Cell<Vec<Line>> = const { Cell::new(Vec::new()) };
}

/// Some rows of `x` times the weights.
pub struct Matmul<'a> {
    pub x: &'a Buffer,
    pub rows: Range<usize>,
    pub weights: &'a PackedWeights,
    /// The results go to the same rows of this.
    pub output: &'a UninitBuffer,
}

/// Runs all `matmuls` as one operation of the thread pool. Those that read the same rows share one
/// rounding of them, and should follow each other.
///
/// # Safety
/// No two matmuls may write the same row of the same output.
pub unsafe fn run_matmuls(instructions: InstructionSet, matmuls: &[Matmul]) {
    let isa = instructions.isa;
    let mut inputs: List<Activations> = List::new();
    let mut input_indices: List<usize> = List::with_capacity(matmuls.len());
    let mut total_panels = 0;
    for matmul in matmuls {
        let index = find_or_add_input(instructions, matmul, &mut inputs);
        total_panels += matmul.weights.panels() * inputs[index].row_groups();
        input_indices.push(index);
    }
    let mut prepared = PREPARED.take();
    prepare_inputs(isa, &inputs, &mut prepared);

    let panels_per_thread = total_panels / thread_pool::thread_count();
    let mut grids: List<TaskGrid> = List::with_capacity(matmuls.len());
    let mut task_count = 0;
    for (matmul, index) in matmuls.iter().zip(input_indices) {
        let grid = TaskGrid::new(isa, matmul, &inputs[index], panels_per_thread, task_count);
        task_count = grid.tasks.end;
        grids.push(grid);
    }
    thread_pool::for_each(task_count, |task| {
        let grid = &grids[grids.partition_point(|grid| grid.tasks.end <= task)];
        // The address of the first weights tells this batch from the others of a forward pass.
        let batch_key = matmuls[0].weights.lines().as_ptr();
        let prepared = bytemuck::cast_slice(&prepared);
        grid.run_task(instructions, task - grid.tasks.start, prepared, batch_key);
    });
    PREPARED.set(prepared);
}

/// The index in `inputs` of the activations that `matmul` reads.
fn find_or_add_input<'a>(
    instructions: InstructionSet,
    matmul: &Matmul<'a>,
    inputs: &mut List<Activations<'a>>,
) -> usize {
    let Matmul {
        x, rows, weights, ..
    } = matmul;
    assert_eq!(x.width(), weights.inputs);
    let kernel = choose_kernel(instructions, weights, rows.len());
    let shared = inputs
        .iter()
        .rposition(|input| input.can_serve(x, rows, weights, kernel));
    if let Some(index) = shared {
        return index;
    }
    let first_word = inputs.last().map_or(0, Activations::end_word);
    inputs.push(Activations::new(
        x,
        rows.clone(),
        weights,
        kernel,
        first_word,
    ));
    inputs.len() - 1
}

/// Rounds all `inputs` into `prepared`, with a task for each chunk of each group of rows.
fn prepare_inputs(isa: Isa, inputs: &[Activations], prepared: &mut Vec<Line>) {
    let lines = inputs.last().map_or(0, Activations::end_word) / LANES;
    prepared.resize(prepared.len().max(lines), Line::default());
    // The pointer is atomic only so that the tasks may share it.
    let first_word = AtomicPtr::new(prepared.as_mut_ptr().cast::<u32>());

    let mut task_ends: List<usize> = List::with_capacity(inputs.len());
    let mut task_count = 0;
    for input in inputs {
        task_count += input.row_groups() * input.chunks();
        task_ends.push(task_count);
    }
    thread_pool::for_each(task_count, |task| {
        let index = task_ends.partition_point(|&end| end <= task);
        let input = &inputs[index];
        let first_task = task_ends[index] - input.row_groups() * input.chunks();
        let row_group = (task - first_task) / input.chunks();
        let chunk = (task - first_task) % input.chunks();
        let range = input.words_of(row_group, chunk);
        assert!(range.end <= lines * LANES);
        // SAFETY: the words lie in `prepared`, as just checked, and no other task has this chunk.
        let words = unsafe {
            let start = first_word.load(Ordering::Relaxed).add(range.start);
            std::slice::from_raw_parts_mut(start, range.len())
        };
        input.prepare(isa, row_group, chunk, words);
    });
}

/// How one matmul is cut into tasks. Each task is a group of rows times a group of panels.
struct TaskGrid<'a> {
    matmul: &'a Matmul<'a>,
    x: &'a Activations<'a>,
    /// The panels that the kernel multiplies together: one or two.
    panels_at_once: usize,
    panels_per_task: usize,
    panel_groups: usize,
    /// The numbers of its tasks among those of the whole batch.
    tasks: Range<usize>,
}

impl<'a> TaskGrid<'a> {
    fn new(
        isa: Isa,
        matmul: &'a Matmul<'a>,
        x: &'a Activations<'a>,
        panels_per_thread: usize,
        first_task: usize,
    ) -> Self {
        let weights = matmul.weights;
        let panels_at_once = match x.kernel {
            Kernel::Vector
                if panels_per_thread >= 2 && prefers_two_panels(isa, weights, x.group_rows) =>
            {
                2
            }
            Kernel::Vector | Kernel::Winograd => 1,
            Kernel::Amx => amx::square::PANELS,
        };
        let ideal_panels = if x.group_rows > MAX_MEMORY_BOUND_ROWS {
            COMPUTE_BOUND_TASK_PANELS
        } else if panels_at_once == 1 && *FASTEST_PREFETCH == PrefetchMode::L2 {
            MEMORY_BOUND_TASK_PANELS
        } else {
            panels_at_once
        };
        let has_enough_tasks = panels_per_thread >= MIN_TASKS_PER_THREAD * ideal_panels;
        let panels_per_task = if has_enough_tasks {
            ideal_panels
        } else {
            panels_at_once
        };
        let panel_groups = weights.panels().div_ceil(panels_per_task);
        Self {
            matmul,
            x,
            panels_at_once,
            panels_per_task,
            panel_groups,
            tasks: first_task..first_task + x.row_groups() * panel_groups,
        }
    }

    fn run_task(
        &self,
        instructions: InstructionSet,
        index: usize,
        prepared: &[u32],
        batch_key: *const Line,
    ) {
        let weights = self.matmul.weights;
        let row_group = index / self.panel_groups;
        let rows = self.x.rows_of(row_group);
        let first_panel = index % self.panel_groups * self.panels_per_task;
        let panels = first_panel..weights.panels().min(first_panel + self.panels_per_task);
        weight_prefetch::note_reading(
            batch_key,
            &weights.lines()[first_panel * weights.panel_lines],
        );

        let sum_lines = panels.len() * rows.len();
        let mut scratch = SCRATCH.take();
        scratch.resize(scratch.len().max(sum_lines + SPARE_LINES), Line::default());
        let (sums, spare) = scratch.split_at_mut(sum_lines);
        sums.fill(Line::default());
        let task = Task {
            kernel: self.x.kernel,
            weights,
            panels: panels.clone(),
            panels_at_once: self.panels_at_once,
            x: self.x.prepared_rows(row_group, prepared),
            sums,
            spare,
        };
        run_kernel(instructions, task);
        self.write_output(instructions.isa, rows, panels, sums);
        SCRATCH.set(scratch);
    }

    /// Writes a task's sums, which lie as [`Task::sums`] describes.
    fn write_output(&self, isa: Isa, rows: Range<usize>, panels: Range<usize>, sums: &[Line]) {
        let mut sums = sums.iter();
        with_simd!(isa, simd => {
            for first_panel in panels.step_by(self.panels_at_once) {
                for row in rows.clone() {
                    let stripe = first_panel..first_panel + self.panels_at_once;
                    for (panel, line) in stripe.zip(&mut sums) {
                        self.write_line(simd, row, panel * LANES, line);
                    }
                }
            }
        });
    }

    /// Adds the bias to one line of sums, and writes the lanes that are not padding.
    #[inline(always)]
    fn write_line<S: Simd>(&self, simd: S, row: usize, column: usize, sums: &Line) {
        let Matmul {
            weights, output, ..
        } = self.matmul;
        let mut sums = simd.floats(sums.0);
        if let Some(bias) = &weights.bias {
            sums = sums + load(simd, &bias[column..], 0.0);
        }
        if column < weights.outputs {
            // SAFETY: only this task has this row and this panel.
            unsafe { output.write_lanes(row, column, sums, weights.outputs - column) };
        }
    }
}
