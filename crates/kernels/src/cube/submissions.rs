//! Keeps each of WGPU's submissions short.
//!
//! Windows resets a GPU that works on one submission for two seconds, and other systems have such
//! watchdogs too. CubeCL puts 32 launches in a submission, however large they are. CUDA needs none
//! of this, because there each launch is preempted by itself.

/// A workgroup of a large matmul takes about two milliseconds on a slow GPU, and most take far
/// less. So this many for each multiprocessor take about half a second at worst.
#[cfg(feature = "wgpu")]
const WORKGROUPS_PER_MULTIPROCESSOR: usize = 256;

#[derive(Default)]
pub(super) struct Submissions {
    /// A launch that is larger than this goes alone. Without it, nothing is bounded.
    max_workgroups: Option<usize>,
    /// The workgroups that were launched since the last submission.
    pending_workgroups: usize,
    /// How many submissions were ended early.
    pub count: usize,
}

impl Submissions {
    /// Notes a launch, and says whether the earlier ones must be submitted without it.
    pub fn must_submit_before(&mut self, workgroups: usize) -> bool {
        let Some(max_workgroups) = self.max_workgroups else {
            return false;
        };
        let must_submit =
            self.pending_workgroups > 0 && self.pending_workgroups + workgroups > max_workgroups;
        if must_submit {
            self.count += 1;
            self.note_submitted();
        }
        self.pending_workgroups += workgroups;
        must_submit
    }

    pub fn note_submitted(&mut self) {
        self.pending_workgroups = 0;
    }
}

#[cfg(feature = "wgpu")]
impl crate::gpu::Wgpu {
    /// Fits the tiles and the submissions to the size of the GPU, which CubeCL does not report.
    pub(crate) fn with_multiprocessors(mut self, count: usize) -> Self {
        let context = &mut self.context;
        context.capabilities.workgroups_to_fill = super::capabilities::workgroups_to_fill(count);
        super::util::lock(&context.submissions).max_workgroups =
            Some(count * WORKGROUPS_PER_MULTIPROCESSOR);
        self
    }
}
