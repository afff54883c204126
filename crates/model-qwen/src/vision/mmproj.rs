//! llama.cpp's `mmproj` file, which holds the vision tower of a GGUF model.

use std::path::{Path, PathBuf};

use furcate_checkpoint::Tensors;
use furcate_checkpoint::files::{self, damaged};
use furcate_checkpoint::gguf::{Header, is_mmproj, mmproj_rank, read_header};
use furcate_core::json::Json;
use furcate_core::{Error, ErrorDetail, ErrorKind, Result};
use serde_json::{Value, json};

use super::VisionFiles;
use super::config::other_tower;

const MODEL_NAME: &str = "general.name";

impl VisionFiles {
    /// The tower in `mmproj`, or else in the file that lies beside the GGUF file `model`.
    pub fn of_gguf(model: &Path, mmproj: Option<&Path>) -> Result<Self> {
        let path = match mmproj {
            Some(path) => path.to_owned(),
            None => find_beside(model)?,
        };
        translate(&path, read_header(&path)?)
    }
}

/// Another model's tower can have the right shapes, and would give wrong answers without a sign. So
/// a file counts only if it has the model's name, or if the folder has no other model.
fn find_beside(model: &Path) -> Result<PathBuf> {
    let model = std::path::absolute(model).unwrap_or(model.to_owned());
    let folder = model.parent().unwrap_or(&model);
    let (mut candidates, models) = gguf_files(folder);
    let is_beside = !candidates.is_empty();
    // A repository keeps a model of several parts in a folder of its own.
    if !is_beside && let Some(parent) = folder.parent() {
        (candidates, _) = gguf_files(parent);
    }
    if !candidates.is_empty() {
        let own_name = model_name(&model);
        let has_own_name = |path: &PathBuf| model_name(path) == own_name;
        if let Some(path) = candidates.iter().find(|path| has_own_name(path)) {
            return Ok(path.clone());
        }
        // The later parts of a model have no name.
        let mut names = models.iter().filter_map(|path| model_name(path));
        if is_beside && names.all(|name| Some(name) == own_name) {
            return Ok(candidates.remove(0));
        }
    }
    let message = "this model reads no images: a GGUF model has its vision tower in a second file, \
                   mmproj-….gguf, and none for this one lies beside it";
    Err(Error::new(ErrorKind::Unsupported, message).with_detail(ErrorDetail::Settings(&["mmproj"])))
}

/// The `mmproj` files of a folder with the best first, and its other GGUF files.
fn gguf_files(folder: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.flat_map(|entry| entry.file_name().into_string()));
    names.retain(|name| files::is_gguf(name));
    names.sort_by_key(|name| (mmproj_rank(name), name.clone()));
    let (towers, models) = names.into_iter().partition(|name| is_mmproj(name));
    let paths = |names: Vec<String>| names.iter().map(|name| folder.join(name)).collect();
    (paths(towers), paths(models))
}

fn model_name(path: &Path) -> Option<String> {
    let header = read_header(path).ok()?;
    Some(header.metadata.get(MODEL_NAME)?.as_str()?.to_lowercase())
}

fn translate(path: &Path, header: Header) -> Result<VisionFiles> {
    let entry = |key: &str| header.metadata.get(key).unwrap_or(&Value::Null);
    let setting = |key: &str| entry(&format!("clip.vision.{key}"));
    let size = |key: &str| setting(key).as_u64().unwrap_or(0);
    let mut config = match entry("clip.projector_type").as_str() {
        Some("qwen3vl_merger") => {
            let flags = setting("is_deepstack_layers").as_array().into_iter();
            let flagged = flags
                .flatten()
                .enumerate()
                .filter(|(_, flag)| **flag == true);
            let table_side = size("image_size").checked_div(size("patch_size"));
            json!({"model_type": "qwen3_vl", "vision_config": {
                "depth": setting("block_count"),
                "num_heads": setting("attention.head_count"),
                "spatial_merge_size": setting("spatial_merge_size"),
                "num_position_embeddings": table_side.map(|side| side.saturating_pow(2)),
                "deepstack_visual_indexes": Vec::from_iter(flagged.map(|(block, _)| block)),
            }})
        }
        Some("idefics3") => json!({
            "model_type": "idefics3",
            "scale_factor": setting("projector.scale_factor"),
            "vision_config": {
                "num_hidden_layers": setting("block_count"),
                "num_attention_heads": setting("attention.head_count"),
                "image_size": setting("image_size"),
                "layer_norm_eps": setting("attention.layer_norm_epsilon"),
            },
        }),
        Some(other) => return Err(other_tower(other)),
        None => return Err(damaged(path, "this is no mmproj file of a vision tower")),
    };
    config["vision_config"]["hidden_size"] = setting("embedding_length").clone();
    config["vision_config"]["intermediate_size"] = setting("feed_forward_length").clone();
    config["vision_config"]["patch_size"] = setting("patch_size").clone();

    let mut preprocessing = json!({
        "image_mean": setting("image_mean"),
        "image_std": setting("image_std"),
        "min_pixels": setting("image_min_pixels"),
        "max_pixels": setting("image_max_pixels"),
    });
    if size("preproc_image_size") > 0 {
        preprocessing["size"] = json!({"longest_edge": setting("preproc_image_size")});
    }
    Ok(VisionFiles {
        config: Json::parse(&config.to_string())?,
        preprocessing: Json::parse(&preprocessing.to_string())?,
        mmproj: Some(Tensors::of_gguf(path, header.tensors.into_iter().collect())),
    })
}
