//! Writes the smallest shared library. The constants are those of the ELF specification.

use bytemuck::{Pod, Zeroable, bytes_of};

/// 64 bits, little-endian, version 1.
const IDENTIFICATION: [u8; 16] = *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0";
const ET_DYN: u16 = 3;
const EM_X86_64: u16 = 62;
const EM_AARCH64: u16 = 183;
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
/// Without this segment, the loader would make the stack executable.
const PT_GNU_STACK: u32 = 0x6474_e551;
const READ_AND_WRITE: u32 = 6;
const LARGEST_PAGE_BYTES: u64 = 1 << 16;
const DT_NULL: usize = 0;
const DT_NEEDED: usize = 1;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_STRSZ: usize = 10;
const DT_SYMENT: usize = 11;
const DT_SONAME: usize = 14;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Header {
    identification: [u8; 16],
    kind: u16,
    machine: u16,
    version: u32,
    entry: u64,
    segments_offset: u64,
    sections_offset: u64,
    flags: u32,
    header_bytes: u16,
    segment_bytes: u16,
    segment_count: u16,
    about_sections: [u16; 3],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    physical_address: u64,
    file_bytes: u64,
    memory_bytes: u64,
    alignment: u64,
}

type Symbol = [u8; 24];
type DynamicSection = [[u64; 2]; 8];

/// All of the file but the strings at its end.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tables {
    header: Header,
    segments: [Segment; 3],
    dynamic: DynamicSection,
    /// Every library starts its symbols with an empty one.
    symbol: Symbol,
    /// The numbers of buckets and of symbols, and then one empty bucket and one empty chain.
    hash_table: [u32; 4],
}

fn segment(kind: u32, offset: usize, bytes: usize, alignment: u64) -> Segment {
    Segment {
        kind,
        flags: READ_AND_WRITE,
        offset: offset as u64,
        address: offset as u64,
        physical_address: offset as u64,
        file_bytes: bytes as u64,
        memory_bytes: bytes as u64,
        alignment,
    }
}

/// A shared library with a name and one dependency, and no code.
pub(super) fn empty_library(name: &[u8], dependency: &[u8]) -> Vec<u8> {
    use std::mem::offset_of;

    let strings = [b"\0", name, b"\0", dependency, b"\0"].concat();
    let dynamic = [
        [DT_SONAME, 1],
        [DT_NEEDED, name.len() + 2],
        [DT_HASH, offset_of!(Tables, hash_table)],
        [DT_SYMTAB, offset_of!(Tables, symbol)],
        [DT_SYMENT, size_of::<Symbol>()],
        [DT_STRTAB, size_of::<Tables>()],
        [DT_STRSZ, strings.len()],
        [DT_NULL, 0],
    ];
    let file_bytes = size_of::<Tables>() + strings.len();
    let word_bytes = size_of::<u64>() as u64;
    let segments = [
        segment(PT_LOAD, 0, file_bytes, LARGEST_PAGE_BYTES),
        segment(
            PT_DYNAMIC,
            offset_of!(Tables, dynamic),
            size_of::<DynamicSection>(),
            word_bytes,
        ),
        segment(PT_GNU_STACK, 0, 0, word_bytes),
    ];
    let is_arm = cfg!(target_arch = "aarch64");
    let tables = Tables {
        header: Header {
            identification: IDENTIFICATION,
            kind: ET_DYN,
            machine: if is_arm { EM_AARCH64 } else { EM_X86_64 },
            version: 1,
            segments_offset: offset_of!(Tables, segments) as u64,
            header_bytes: size_of::<Header>() as u16,
            segment_bytes: size_of::<Segment>() as u16,
            segment_count: segments.len() as u16,
            ..Header::default()
        },
        segments,
        dynamic: dynamic.map(|entry| entry.map(|word| word as u64)),
        symbol: Symbol::default(),
        hash_table: [1, 1, 0, 0],
    };
    [bytes_of(&tables), &strings].concat()
}
