// What a compiled kernel and the driver know about each other.
// No file in this folder includes a standard header, because every kernel would pay to parse it.
#pragma once

struct uint3 {
    unsigned x, y, z;
};

// The driver sets these whenever it switches to another thread.
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

namespace stand_in {

// A buffer that a kernel was given.
struct Binding {
    const void* start;
    unsigned long bytes;
    bool writable;
};
constexpr unsigned long UNKNOWN_SIZE = ~0ul;
constexpr int MAX_BINDINGS = 64;

// The translation of a kernel exports one of these, as `stand_in_kernel`.
struct Kernel {
    const char* name;
    unsigned max_threads;
    void (*run)(void** arguments);
    // Fills `bindings`, and returns how many there are.
    int (*list_bindings)(void** arguments, Binding* bindings);
};

extern unsigned char* shared_memory;
// Where each of the kernel's shared arrays starts in it.
extern const unsigned* shared_offsets;

[[noreturn, gnu::cold]] void out_of_bounds(const char* array, unsigned long index,
                                           unsigned long length, int line);

// Threads that wait for each other must all come from the same `line` of the source.
void sync_block(int line);
void sync_warp(unsigned mask, int line);
unsigned shuffle(unsigned mask, unsigned value, unsigned source_lane, int line);
unsigned ballot(unsigned mask, bool vote, int line);

enum class Half { f16, bf16 };

// One lane's registers in `mma.sync.m16n8k16`. The result replaces `sums`.
struct MmaRegisters {
    unsigned a[4];
    unsigned b[2];
    float sums[4];
};
void mma_m16n8k16(Half type, MmaRegisters& registers, int line);

// One lane's part of a 16 by 16 matrix: half of a row. CUDA leaves wmma's layout unspecified.
struct HalfRow {
    float x[8];
};
enum class Element { f16, f32 };
struct MatrixInMemory {
    const void* start;
    unsigned stride;
    Element element;
    bool column_major;
};
void wmma_load(HalfRow& fragment, MatrixInMemory matrix, int line);
void wmma_store(const HalfRow& fragment, MatrixInMemory matrix, int line);
void wmma_multiply(HalfRow& d, const HalfRow& a, const HalfRow& b, const HalfRow& c, int line);

// A barrier and the target of a copy are named by their offsets in shared memory, as in PTX.
void barrier_init(unsigned barrier, unsigned arrivals);
unsigned barrier_arrive(unsigned barrier);
void barrier_wait(unsigned barrier, unsigned phase, int line);
void copy_async(unsigned target, const void* source, unsigned bytes, unsigned source_bytes);
void commit_copies(unsigned barrier);

}  // namespace stand_in
