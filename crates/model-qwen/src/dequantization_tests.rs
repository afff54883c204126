//! Checks quantized files against checksums from their formats' own dequantizers.

use std::collections::BTreeMap;
use std::path::Path;

use furcate_checkpoint::{Tensors, files, without_prefixes};

use crate::config::Config;
use crate::gguf;

/// The shape of each matrix that counts towards a checksum, by its name.
type Shapes = BTreeMap<String, Vec<usize>>;

/// The same sum as `scripts/quantized_checkpoints.py` computes.
fn checksum(tensors: &Tensors, shapes: &Shapes) -> u64 {
    let mut sum = 0u64;
    for (name, shape) in shapes {
        let values = tensors.get(name, shape).unwrap().values().unwrap();
        let width = shape[shape.len() - 1];
        for (index, value) in values.into_iter().enumerate() {
            // Adding zero turns -0.0 into 0.0.
            let bits = u64::from((value + 0.0).to_bits());
            sum = sum.wrapping_add(bits * (index % width + 1) as u64);
        }
    }
    sum
}

#[test]
fn quantized_weights_decode_exactly_as_in_their_makers_programs() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
    let mut expected = Vec::new();
    for file in ["checksums.json", "formats/checksums.json"] {
        let json = std::fs::read(fixtures.join(file)).unwrap();
        expected.extend(serde_json::from_slice::<BTreeMap<String, u64>>(&json).unwrap());
    }
    assert_eq!(expected.len(), 9);
    for (name, expected) in expected {
        let path = fixtures.join(&name);
        let actual = match name.as_str() {
            "mlx" => mlx_checksum(&path),
            _ if path.is_file() => gguf_checksum(&path),
            _ => packed_checksum(&path),
        };
        assert_eq!(actual, expected, "{name}");
    }
}

fn gguf_checksum(path: &Path) -> u64 {
    let tensors = gguf::open(path).unwrap().tensors;
    let mut shapes = Shapes::new();
    for name in tensors.names() {
        let shape = tensors.shape(name).unwrap();
        if shape.len() == 2 {
            shapes.insert(name.to_owned(), shape.to_vec());
        }
    }
    checksum(&tensors, &shapes)
}

fn mlx_checksum(folder: &Path) -> u64 {
    let tensors = Tensors::open(folder, [files::WEIGHTS.to_owned()]).unwrap();
    let config = files::read_json(&folder.join(files::CONFIG))
        .unwrap()
        .unwrap();
    let modules = config.get("quantization").unwrap().as_object().unwrap();
    let shapes = modules.iter().filter_map(|(module, settings)| {
        let name = format!("{}.weight", without_prefixes(module));
        let bits: usize = settings.get("bits")?.to("").ok()?;
        // The stored shape counts 32-bit words, and not weights.
        let mut shape = tensors.shape(&name)?.to_vec();
        *shape.last_mut()? = shape.last()? * 32 / bits;
        Some((name, shape))
    });
    checksum(&tensors, &shapes.collect())
}

fn packed_checksum(folder: &Path) -> u64 {
    let mut tensors = Tensors::open(folder, [files::WEIGHTS.to_owned()]).unwrap();
    tensors.packing = Config::read(folder).unwrap().packing;
    let expected = files::read_json(&folder.join("expected.json"))
        .unwrap()
        .unwrap();
    let shapes: Shapes = expected.get("shapes").unwrap().to("").unwrap();
    checksum(&tensors, &shapes)
}
