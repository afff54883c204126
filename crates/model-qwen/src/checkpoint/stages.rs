//! Decides whether a model runs in stages, or with its experts on the CPU, and plans the stages.

use std::path::{Path, PathBuf};

use furcate_core::{Error, ErrorDetail, Result};

use super::Checkpoint;
use super::memory::{self, Overflow};
use crate::decoder::layer_sizes;
use crate::device::Device;
use crate::options::{DraftHead, DraftSource, LoadOptions};
use crate::pipeline::{Assignment, Hosts, StagePlace, StagePlan, split_layers};

impl Checkpoint {
    /// As [`read`](Self::read), with the model placed as the caller's `given` options ask. `options`
    /// are those, resolved.
    pub(super) fn read_and_place(
        model: &str,
        path: Option<PathBuf>,
        given: &LoadOptions,
        options: &LoadOptions,
    ) -> Result<Self> {
        let mut checkpoint = Self::read(model, path.clone(), options)?;
        let mut places = given.stage_places();
        let device = checkpoint.device;
        let may_choose = given.device == Device::Auto
            && device != Device::Cpu
            && places.is_empty()
            && given.stage_layers.is_none()
            && given.experts_device.is_none()
            && given.expert_bytes.is_none();
        let free_bytes = checkpoint.free_memory().filter(|_| may_choose);
        let mut choice = None;
        match free_bytes.and_then(|free| memory::overflow(checkpoint.sizes, free)) {
            None => {}
            Some(Overflow::Experts) => {
                let mut options = options.clone();
                options.experts_device = Some(Device::Cpu);
                checkpoint = Self::read(model, path, &options)?;
                choice = Some("its experts run on the CPU".to_owned());
            }
            Some(Overflow::Layers) => {
                places = vec![device.into(), Device::Cpu.into()];
                choice = Some("its last layers run on the CPU".to_owned());
            }
        }
        if !places.is_empty() {
            checkpoint.stages = Some(checkpoint.plan_stages(places, given)?);
        }
        checkpoint.placement_note = choice.map(|choice| {
            let stages = checkpoint
                .stage_layout()
                .map(|layout| format!(" ({layout})"));
            let stages = stages.unwrap_or_default();
            format!("{model} does not fit on {device}, so {choice}{stages}")
        });
        Ok(checkpoint)
    }

    fn plan_stages(&self, mut places: Vec<StagePlace>, given: &LoadOptions) -> Result<StagePlan> {
        let hosts = match &given.remote_stages {
            Some(link) if link.stage_count() != places.len() => {
                let stages = link.stage_count();
                let devices = places.len();
                let message = format!("there are {stages} stages, and {devices} devices");
                return Err(Error::input(message).with_detail(ErrorDetail::Settings(&["device"])));
            }
            Some(link) => Hosts::Remote(link.clone()),
            None => {
                for place in &mut places {
                    place.device = place.device.find_running()?.device;
                    place.device.resolve_precision(given.precision)?;
                    place.device.check_kv_type(given.key_values)?;
                }
                Hosts::Local(places.iter().map(|place| place.device).collect())
            }
        };
        // Remote stages have asked their cluster for the same resources.
        let is_local = matches!(hosts, Hosts::Local(_));
        let free_bytes = |device: Device| is_local.then(|| device.free_memory()).flatten();
        let layers = split_layers(&layer_sizes(&self.sources)?, &places, free_bytes)?;
        let assignment = Assignment {
            name: self.name.clone(),
            path: self.path.as_deref().map(absolute),
            options: self.options_of_stages(given)?,
            layers,
        };
        Ok(StagePlan { assignment, hosts })
    }

    /// The stages resolve the precision for their own devices, and may have another working folder.
    fn options_of_stages(&self, given: &LoadOptions) -> Result<String> {
        let mut options = given.clone();
        options.stages = None;
        options.draft_model = DraftSource::Off;
        options.chat_template = None;
        options.max_image_tokens = self.tokenizer().image_token_limit();
        let head_file = match &mut options.draft_head {
            DraftHead::File(path) => Some(path),
            _ => None,
        };
        let adapters = options
            .adapter
            .iter_mut()
            .chain(options.named_adapters.values_mut());
        for path in adapters.chain(head_file).chain(&mut options.mmproj) {
            *path = absolute(path);
        }
        serde_json::to_string(&options).map_err(|error| Error::input(error.to_string()))
    }

    /// Its stages with their numbers of layers, such as `cuda:0=20,cpu=8`, if it has any.
    #[doc(hidden)]
    pub fn stage_layout(&self) -> Option<String> {
        let plan = self.stages.as_ref()?;
        let stages = plan.assignment.layers.iter().enumerate();
        let described = stages.map(|(index, layers)| match &plan.hosts {
            Hosts::Local(devices) => format!("{}={}", devices[index], layers.len()),
            Hosts::Remote(_) => format!("remote={}", layers.len()),
        });
        Some(Vec::from_iter(described).join(","))
    }

    /// Says how [`Device::Auto`] has split it, if it is too large for the GPU.
    #[doc(hidden)]
    pub fn placement_note(&self) -> Option<&str> {
        self.placement_note.as_deref()
    }

    /// Refuses a model that is larger than the memory of all its local devices together. Each stage
    /// checks its own part when it loads.
    pub(super) fn check_memory_of_stages(&self, plan: &StagePlan) -> Result<()> {
        let Hosts::Local(devices) = &plan.hosts else {
            return Ok(());
        };
        let is_first = |&(index, device): &(usize, &Device)| !devices[..index].contains(device);
        let distinct = devices.iter().enumerate().filter(is_first);
        match distinct.map(|(_, device)| device.free_memory()).sum() {
            Some(free_bytes) if !self.ignores_free_memory => {
                // Experts can stay on disk.
                memory::check_fits(
                    &self.name,
                    self.sizes.total - self.sizes.experts,
                    free_bytes,
                )
            }
            _ => Ok(()),
        }
    }
}

/// A Hugging Face id stays as it is, and so does a path that would no longer be UTF-8, which messages need.
fn absolute(path: &Path) -> PathBuf {
    match std::path::absolute(path) {
        Ok(absolute) if path.exists() && absolute.to_str().is_some() => absolute,
        _ => path.to_owned(),
    }
}
