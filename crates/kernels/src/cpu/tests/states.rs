//! States that are kept after every token of a chain of drafts share their memory.

use std::collections::HashMap;

use smallvec::smallvec;

use super::support::noise;
use crate::host::{AttentionSteps, KvInput};
use crate::kv_blocks::KV_BLOCK;
use crate::{
    Cpu, DeltaGates, DeltaRule, HeadShape, Kernels, KvFormat, Parent, RowLayout, Rows, Span,
    StatePart,
};

const CHAIN_LEN: usize = 9;

fn chain() -> RowLayout {
    let link = |row: usize| Span {
        parent: row.checked_sub(1).map_or(Parent::Root(0), Parent::Span),
        rows: row..row + 1,
        position: row,
        keep: true,
    };
    RowLayout::new((0..CHAIN_LEN).map(link).collect())
}

fn chain_rows(cpu: &Cpu, width: usize) -> Rows<Cpu> {
    cpu.upload(noise(1, CHAIN_LEN * width), [CHAIN_LEN, width])
}

fn distinct_bytes(states: &[impl StatePart]) -> usize {
    let mut bytes_by_address = HashMap::new();
    for state in states {
        state.allocations(&mut |address, bytes| {
            bytes_by_address.insert(address, bytes);
        });
    }
    bytes_by_address.values().sum()
}

#[test]
fn the_kv_caches_of_a_chain_share_one_block() {
    const HEAD_SIZE: usize = 32;
    let cpu = Cpu::new(1).unwrap();
    let kv = KvInput {
        keys: &chain_rows(&cpu, HEAD_SIZE),
        values: &chain_rows(&cpu, HEAD_SIZE),
        heads: HeadShape {
            query_heads: 1,
            kv_heads: 1,
            head_size: HEAD_SIZE,
            kv_format: KvFormat::F32,
        },
        sparse: None,
    };
    let caches = cpu.append_kv(&kv, &chain(), smallvec![Default::default()]);
    let block_bytes = 2 * KV_BLOCK * HEAD_SIZE * size_of::<f32>();
    assert_eq!(distinct_bytes(&caches), block_bytes);
}

#[test]
fn the_recurrent_states_of_a_chain_share_one_checkpoint() {
    const HEAD_SIZE: usize = 128;
    let cpu = Cpu::new(1).unwrap();
    let rule = DeltaRule {
        key_heads: 1,
        key_size: HEAD_SIZE,
        value_heads: 1,
        value_size: HEAD_SIZE,
        tiled: false,
        decay: cpu.upload(vec![0.1, 0.0], [2, 1]),
    };
    let gates = DeltaGates {
        decay: &chain_rows(&cpu, 1),
        write: &chain_rows(&cpu, 1),
    };
    let x = chain_rows(&cpu, 3 * HEAD_SIZE);
    let (_, states) = cpu.delta_rule(&(), x, gates, &rule, &chain(), &[Default::default()]);
    let checkpoint_bytes = HEAD_SIZE * HEAD_SIZE * size_of::<f32>();
    assert!(distinct_bytes(&states) < 2 * checkpoint_bytes);
}
