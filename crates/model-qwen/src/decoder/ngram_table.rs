//! An n-gram table. It is tens of gigabytes, of which a token reads a few rows, so it stays on disk.

use std::path::PathBuf;

use furcate_checkpoint::View;
use furcate_checkpoint::files::{damaged, unreadable};
use furcate_core::Result;
use furcate_kernels::MatrixSource;

use super::load::TensorReader;
use crate::config::{HashSource, NGramConfig, NGramHash};

pub(super) struct NGramTable {
    /// Maps an n-gram to its rows.
    pub hash: NGramHash,
    shards: Vec<Shard>,
    row_count: usize,
    /// The one scale of all FP8 rows.
    scale: f32,
    /// The checkpoint's folder, for messages.
    folder: PathBuf,
}

struct Shard {
    first_row: usize,
    view: View,
}

impl NGramTable {
    pub fn open(reader: &mut TensorReader, name: &str, config: &NGramConfig) -> Result<Self> {
        let hash = read_hash(reader, name, config)?;
        let module = format!("{name}.ngram_embedding");
        let tensors = &reader.sources.tensors;
        let columns = config.width / config.head_count();
        // Random weights have no stored shapes, and get as many rows as the hash needs.
        let rows_needed = hash
            .sizes
            .iter()
            .fold(0usize, |rows, &size| rows.saturating_add(size as usize));

        let scale_name = format!("{module}.weight_scale");
        let mut has_scale = reader.has(&scale_name);
        let mut shards = Vec::new();
        let mut row_count = 0;
        for name in shard_names(reader, &module) {
            let rows = match reader.shape(&name) {
                Some(&[rows, ..]) => rows,
                _ => rows_needed,
            };
            let view = match tensors.bare_fp8(&name, [rows, columns]) {
                Some(view) => {
                    has_scale = true;
                    view
                }
                None => reader.view(&name, &[rows, columns])?,
            };
            reader.used.insert(name);
            shards.push(Shard {
                first_row: row_count,
                view,
            });
            row_count += rows;
        }
        let scale = if has_scale {
            reader.values(&scale_name, &[1])?[0]
        } else {
            1.0
        };
        Ok(Self {
            hash,
            shards,
            row_count,
            scale,
            folder: tensors.folder().to_owned(),
        })
    }

    /// Refuses a hash that could point outside the table. `name` is the module's, for the message.
    pub fn check_hash(&self, name: &str, config: &NGramConfig) -> Result<()> {
        if self.hash.fits(config, self.row_count) {
            return Ok(());
        }
        let cause = format!(
            "the n-gram heads of {name} do not fit its table of {} rows; \
             a shard is missing, or the config is another model's",
            self.row_count
        );
        Err(damaged(&self.folder, cause))
    }

    /// The values of `rows`, one after another.
    pub fn read(&self, rows: &[usize]) -> Result<Vec<f32>> {
        // A disk finds many rows at once far sooner than one after another.
        for &row in rows {
            let (view, row) = self.locate(row);
            view.prefetch(row..row + 1);
        }
        let mut values = Vec::new();
        for &row in rows {
            let (view, row) = self.locate(row);
            let stored = view
                .read_f32(row..row + 1)
                .map_err(|error| unreadable(&self.folder, error))?;
            values.extend(stored.into_iter().map(|value| value * self.scale));
        }
        Ok(values)
    }

    /// The shard that has a row of the table, and the row's number within that shard.
    fn locate(&self, row: usize) -> (&View, usize) {
        let shard = &self.shards[self.shards.partition_point(|shard| shard.first_row <= row) - 1];
        (&shard.view, row - shard.first_row)
    }
}

/// The names of the table's shards as transformers or MLX numbers them, or else of its one tensor.
fn shard_names(reader: &TensorReader, module: &str) -> Vec<String> {
    let mut names = Vec::new();
    for prefix in ["shard_", "shards."] {
        let numbered = (0..).map(|index| format!("{module}.{prefix}{index}.weight"));
        names.extend(numbered.take_while(|name| reader.has(name)));
    }
    if names.is_empty() {
        names.push(format!("{module}.weight"));
    }
    names
}

fn read_hash(reader: &mut TensorReader, name: &str, config: &NGramConfig) -> Result<NGramHash> {
    let mut hash = match &config.hash {
        HashSource::Given(hash) => return Ok(hash.clone()),
        HashSource::Derived(seed) => NGramHash::derive(config, reader.config().vocab_size, *seed),
    };
    // Constants that the checkpoint stores take the place of the derived ones.
    for (part, constants) in [
        ("layer_multipliers", &mut hash.multipliers),
        ("ngram_heads_vocab_sizes", &mut hash.sizes),
        ("ngram_heads_offsets", &mut hash.offsets),
    ] {
        let name = format!("{name}.{part}");
        if let Some(stored) = reader.sources.tensors.integers(&name, constants.len())? {
            *constants = stored;
            reader.used.insert(name);
        }
    }
    Ok(hash)
}
