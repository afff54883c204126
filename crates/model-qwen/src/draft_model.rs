//! The model that drafts for another.

use furcate_core::{Error, ErrorKind, Result, Token};

use crate::device::guarded;
use crate::{Checkpoint, DraftHead, DraftSource, LoadOptions, Quantize, Qwen};

pub(crate) struct DraftCheckpoint {
    checkpoint: Checkpoint,
    is_copy: bool,
}

impl DraftCheckpoint {
    pub fn open(model: &Checkpoint, options: &LoadOptions) -> Result<Option<Self>> {
        let mut own = options.clone();
        (own.device, own.precision, own.draft_head) =
            (model.device(), model.precision(), DraftHead::Off);
        // One that does not fit is dropped as it loads, and is no error.
        (own.ignore_free_memory, own.expert_bytes) = (true, None);
        let mut checkpoint = match &options.draft_model {
            DraftSource::Off => return Ok(None),
            DraftSource::Copy => {
                (own.quantize, own.adapter) =
                    (Some(Quantize::Q4), model.adapter_path().map(Into::into));
                let copy = Checkpoint::read(&model.name, model.path().map(Into::into), &own)?;
                if copy.weight_bytes()
                    > (model.weight_bytes() + model.expert_bytes_on_disk()) / 4 * 3
                {
                    return Err(refusal(format!(
                        "a copy of {} would be no cheaper, because only 16-bit weights are rounded; \
                         draft with a smaller model",
                        model.name
                    )));
                }
                copy
            }
            DraftSource::Model(name) => {
                (own.quantize, own.adapter) = (Some(Quantize::Q8), None);
                let other = Checkpoint::open_alone(name, &own)?;
                check_tokenizers(model, &other)?;
                other
            }
        };
        checkpoint.ignores_free_memory = model.ignores_free_memory;
        Ok(Some(Self {
            checkpoint,
            is_copy: options.draft_model == DraftSource::Copy,
        }))
    }
}

impl Checkpoint {
    /// Loads the [draft model](LoadOptions::draft_model), if there is one, beside this checkpoint's
    /// own `model`, whose threads it shares.
    pub fn load_draft_model(&self, model: &Qwen) -> Result<Option<Qwen>> {
        let Some(DraftCheckpoint {
            checkpoint,
            is_copy,
        }) = self.draft.as_deref()
        else {
            return Ok(None);
        };
        checkpoint.check_memory()?;
        guarded(|| model.load_beside(&checkpoint.sources, checkpoint.info(), *is_copy)).map(Some)
    }
}

/// The models of one family differ in a few added tokens, and in the padding after them.
fn check_tokenizers(model: &Checkpoint, drafter: &Checkpoint) -> Result<()> {
    let (own, other) = (model.tokenizer(), drafter.tokenizer());
    let size = own.vocab_size().max(other.vocab_size());
    let different = (0..size as Token)
        .filter(|&id| own.spelling(id) != other.spelling(id))
        .count();
    if different <= size / 100 {
        return Ok(());
    }
    Err(refusal(format!(
        "{} cannot draft for {}, because it has another tokenizer: {different} of {size} tokens differ; \
         use a smaller model of the same family",
        drafter.name, model.name
    )))
}

fn refusal(message: String) -> Error {
    Error::new(ErrorKind::Checkpoint, message)
}
