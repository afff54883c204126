//! Quantized files, against checksums from their formats' own decoders.

use std::collections::BTreeMap;
use std::path::Path;

use furcate_checkpoint::{Tensors, files, without_prefixes};

use crate::config::Config;
use crate::gguf::open;

/// As `scripts/quantized_checkpoints.py` computes it, from the makers' own decoders.
fn checksum(tensors: &Tensors, matrices: impl Iterator<Item = (String, Vec<usize>)>) -> u64 {
    let terms = matrices.flat_map(|(name, shape)| {
        let values = tensors.get(&name, &shape).unwrap().values().unwrap();
        values
            .into_iter()
            .zip((1..=shape[shape.len() - 1] as u64).cycle())
    });
    terms
        .map(|(value, column)| u64::from((value + 0.0).to_bits()) * column)
        .fold(0, u64::wrapping_add)
}

#[test]
fn quantized_weights_decode_exactly_as_in_their_makers_programs() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures");
    let read = |name| -> BTreeMap<String, u64> {
        serde_json::from_slice(&std::fs::read(fixtures.join(name)).unwrap()).unwrap()
    };
    let expected = Vec::from_iter(
        ["checksums.json", "formats/checksums.json"]
            .into_iter()
            .flat_map(read),
    );
    assert_eq!(expected.len(), 9);
    for (name, expected) in expected {
        let path = fixtures.join(&name);
        let found = match &name[..] {
            "mlx" => of_mlx(&path),
            _ if path.is_file() => of_gguf(&path),
            _ => of_packed(&path),
        };
        assert_eq!(found, expected, "{name}");
    }
}

fn of_gguf(path: &Path) -> u64 {
    let (_, tensors, ..) = open(path).unwrap();
    let all = tensors
        .names()
        .map(|name| (name.to_owned(), tensors.shape(name).unwrap().to_vec()));
    checksum(&tensors, all.filter(|(_, shape)| shape.len() == 2))
}

fn of_mlx(folder: &Path) -> u64 {
    let tensors = Tensors::open(folder, [files::WEIGHTS.to_owned()]).unwrap();
    let config = files::read_json(&folder.join(files::CONFIG))
        .unwrap()
        .unwrap();
    let modules = config.get("quantization").unwrap().as_object().unwrap();
    let matrices = modules.iter().filter_map(|(module, settings)| {
        let name = format!("{}.weight", without_prefixes(module));
        let bits: usize = settings.get("bits")?.to("").ok()?;
        let mut shape = tensors.shape(&name)?.to_vec();
        *shape.last_mut()? = shape.last()? * 32 / bits;
        Some((name, shape))
    });
    checksum(&tensors, matrices)
}

fn of_packed(folder: &Path) -> u64 {
    let mut tensors = Tensors::open(folder, [files::WEIGHTS.to_owned()]).unwrap();
    tensors.packing = Config::read(folder).unwrap().packing;
    let expected = files::read_json(&folder.join("expected.json"))
        .unwrap()
        .unwrap();
    let shapes: BTreeMap<String, Vec<usize>> = expected.get("shapes").unwrap().to("").unwrap();
    checksum(&tensors, shapes.into_iter())
}
