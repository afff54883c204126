//! Opens and loads the model that drafts tokens for another.

use furcate_core::{Error, ErrorKind, Result, Token};

use super::{Checkpoint, DraftCheckpoint};
use crate::decoder::StateSharing;
use crate::device::catch_device_failure;
use crate::model::Qwen;
use crate::options::{DraftHead, DraftSource, LoadOptions};
use crate::precision::Quantize;

impl Checkpoint {
    pub(super) fn open_draft_model(
        &self,
        model_options: &LoadOptions,
    ) -> Result<Option<Box<DraftCheckpoint>>> {
        let mut options = model_options.clone();
        options.device = self.device();
        options.precision = self.precision();
        options.stages = None;
        options.remote_stages = None;
        options.draft_head = DraftHead::Off;
        options.expert_bytes = None;
        // A draft model that does not fit is no error here. It is left out when it is to be loaded.
        options.ignore_free_memory = true;

        let mut draft = match &model_options.draft_model {
            DraftSource::Off => return Ok(None),
            DraftSource::Copy => self.open_quantized_copy(options)?,
            DraftSource::Model(name) => self.open_smaller_model(name, options)?,
        };
        draft.checkpoint.ignores_free_memory = self.ignores_free_memory;
        Ok(Some(Box::new(draft)))
    }

    fn open_quantized_copy(&self, mut options: LoadOptions) -> Result<DraftCheckpoint> {
        options.quantize = Some(Quantize::Q4);
        // The copy reads the model's states, so it needs the same adapters under the same numbers.
        let folder_of = |number: usize| self.sources.adapters[number].tensors.folder().to_owned();
        options.adapter = self.sources.default_adapter.map(folder_of);
        for (number, folder) in options.named_adapters.values_mut().enumerate() {
            *folder = folder_of(number);
        }
        let checkpoint = Self::read(&self.name, self.path.clone(), &options)?;
        // A copy with more than three quarters of the model's bytes drafts too slowly to gain time.
        if checkpoint.weight_bytes() > self.sizes.total / 4 * 3 {
            let message = format!(
                "a copy of {} would be no cheaper, because only 16-bit weights are rounded; \
                 draft with a smaller model",
                self.name
            );
            return Err(Error::new(ErrorKind::Checkpoint, message));
        }
        Ok(DraftCheckpoint {
            checkpoint,
            states: StateSharing::Shared,
        })
    }

    fn open_smaller_model(&self, name: &str, mut options: LoadOptions) -> Result<DraftCheckpoint> {
        options.quantize = Some(Quantize::Q8);
        options.adapter = None;
        options.named_adapters.clear();
        options.mmproj = None;
        let checkpoint = Self::open_without_draft_model(name, &options)?;
        check_same_tokenizer(self, &checkpoint)?;
        Ok(DraftCheckpoint {
            checkpoint,
            states: StateSharing::Separate,
        })
    }

    /// Loads the [draft model](LoadOptions::draft_model), if there is one, beside this checkpoint's
    /// own `model`, whose threads it shares.
    pub fn load_draft_model(&self, model: &Qwen) -> Result<Option<Qwen>> {
        let Some(draft) = &self.draft_model else {
            return Ok(None);
        };
        let checkpoint = &draft.checkpoint;
        checkpoint.check_memory()?;
        if model.stage_count() > 1 && draft.states == StateSharing::Separate {
            // It runs whole, in the engine's own process.
            return checkpoint.load().map(Some);
        }
        let loaded = catch_device_failure(|| {
            model.load_draft_model(&checkpoint.sources, checkpoint.info(), draft.states)
        })?;
        Ok(Some(loaded))
    }
}

/// One token in a hundred may differ, because the models of one family differ in a few added
/// tokens, and in the padding after them.
fn check_same_tokenizer(target: &Checkpoint, drafter: &Checkpoint) -> Result<()> {
    let size = target
        .tokenizer()
        .vocab_size()
        .max(drafter.tokenizer().vocab_size());
    let differs =
        |&token: &Token| target.tokenizer().spelling(token) != drafter.tokenizer().spelling(token);
    let different = (0..size as Token).filter(differs).count();
    if different <= size / 100 {
        return Ok(());
    }
    let message = format!(
        "{} cannot draft for {}, because it has another tokenizer: \
         {different} of {size} tokens differ; use a smaller model of the same family",
        drafter.name, target.name
    );
    Err(Error::new(ErrorKind::Checkpoint, message))
}
