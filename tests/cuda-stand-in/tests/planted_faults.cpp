// Kernels that are right, and the same kernels with one mistake each.

#include "harness.h"

namespace {

const TestKernel MIRROR = {R"(
shared_memory_0[thread] = buffer_0[thread];
__syncthreads();
buffer_1[blockIdx.x * 64 + thread] = shared_memory_0[63 - thread];
)"};

void check_mirror(const TestKernel& kernel) {
    demand_outputs(kernel, 64, [](unsigned index) { return input(63 - index); });
}

void races() {
    passes("threads meet at a barrier", [] { check_mirror(MIRROR); });
    fails("a missing barrier", "fault in planted: a race", [] {
        run(MIRROR.with("__syncthreads();", ""));
    });
    fails("a warp's barrier in place of the block's", "a race", [] {
        run(MIRROR.with("__syncthreads", "__syncwarp"));
    });
    fails("a write before the others have read", "a race", [] {
        run({MIRROR.body + "shared_memory_0[thread] = 0;"});
    });
    fails("two blocks that write to one place", "a race", [] {
        run({.body = "buffer_1[thread] = blockIdx.x;", .blocks = 2});
    });
    fails("a barrier in each branch", "different barriers", [] {
        run(MIRROR.with("__syncthreads();", "if (thread < 9) __syncthreads();\nelse __syncthreads();"));
    });
    fails("a shuffle that some lanes skip", "not all threads reach", [] {
        run(MIRROR.with("__syncthreads", "if (thread < 9) __shfl_xor_sync(-1, 0, 1);\n__syncthreads"));
    });
    passes("shuffles stay within a warp", [] {
        TestKernel swap = {"buffer_1[thread] = __shfl_xor_sync(-1, buffer_0[thread], 17);"};
        demand_outputs(swap, 64, [](unsigned index) { return input(index ^ 17); });
    });
}

void memory() {
    fails("a read past a buffer", "index 512 is past the end of buffer_0", [] {
        run(MIRROR.with("buffer_0[thread]", "buffer_0[thread + 449]"));
    });
    fails("a write past a shared array", "index 256 is past the end of shared_memory_0", [] {
        run(MIRROR.with("shared_memory_0[thread]", "shared_memory_0[thread + 193]"));
    });
    fails("a write past an allocation", "fault in planted: an access outside any allocation", [] {
        run({"*(buffer_1 + 1024) = 0;"});
    });
    fails("a write past a local array", "local array", [] {
        run({"float local[63]; local[thread] = 1; buffer_1[thread] = local[thread];"});
    });
    fails("a misaligned vector", "misaligned", [] {
        run({"buffer_1[thread] = ((const float_4*)(buffer_0 + 2))->i_0;"});
    });
    fails("shared memory that was never written", "NaN", [] {
        check_mirror(MIRROR.with("63 - thread", "64 - thread"));
    });
    fails("an output that was never written", "NaN", [] {
        check_mirror(MIRROR.with("buffer_1[", "if (thread != 5) buffer_1["));
    });
}

// A is the first 16 by 16 inputs, and B follows it, with a column in each row of memory.
float product(unsigned row, unsigned column) {
    float sum = 1;
    for (unsigned k = 0; k < 16; ++k) {
        sum += input(row * 16 + k) * input(256 + column * 16 + k);
    }
    return sum;
}

// The indices are those that CubeCL's `position_of_nth` computes.
const TestKernel MMA = {.body = R"(
using Half = __nv_bfloat16;
alignas(4) Half a[8], b[4];
float c[4] = {1, 1, 1, 1};
for (int i = 0; i < 8; ++i)
  a[i] = buffer_0[(thread / 4 + i / 2 % 2 * 8) * 16 + thread % 4 * 2 + i % 2 + i / 4 * 8];
for (int i = 0; i < 4; ++i)
  b[i] = buffer_0[256 + thread / 4 * 16 + thread % 4 * 2 + i % 2 + i / 2 * 8];
__mma_bf16((unsigned*)a, (unsigned*)b, c);
for (int i = 0; i < 4; ++i)
  buffer_1[(thread / 4 + i / 2 * 8) * 8 + thread % 4 * 2 + i % 2] = c[i];
)", .threads = 32};

void check_mma(const TestKernel& kernel) {
    demand_outputs(kernel, 128, [](unsigned index) { return product(index / 8, index % 8); });
}

const TestKernel WMMA = {.body = R"(
using namespace nvcuda::wmma;
__half* tile = (__half*)shared_memory_0;
for (int i = thread; i < 512; i += 32) tile[i] = buffer_0[i];
__syncthreads();
fragment<matrix_a, 16, 16, 16, __half, row_major> a;
fragment<matrix_b, 16, 16, 16, __half, col_major> b;
fragment<accumulator, 16, 16, 16, float> c;
fill_fragment(c, 1);
load_matrix_sync(a, tile, 16);
load_matrix_sync(b, tile + 256, 16);
mma_sync(c, a, b, c);
store_matrix_sync(buffer_1, c, 16, mem_row_major);
)", .threads = 32};

void check_wmma(const TestKernel& kernel) {
    demand_outputs(kernel, 256, [](unsigned index) { return product(index / 16, index % 16); });
}

void tensor_cores() {
    passes("mma.sync in bf16", [] { check_mma(MMA); });
    passes("mma.sync in f16", [] {
        check_mma(MMA.with("__nv_bfloat16", "__half").with("__mma_bf16", "__mma_f16"));
    });
    fails("a wrong fragment index", "a wrong output", [] {
        check_mma(MMA.with("i / 2 % 2 * 8) * 16 + thread % 4 * 2 + i % 2 + i / 4 * 8",
                           "i / 4 * 8) * 16 + thread % 4 * 2 + i % 2 + i / 2 % 2 * 8"));
    });
    fails("mma.sync without a lane", "lane 7 is missing", [] {
        run(MMA.with("__mma_bf16", "if (thread == 7) return;\n__mma_bf16"));
    });
    passes("wmma", [] { check_wmma(WMMA); });
    fails("a wrong wmma layout", "a wrong output", [] {
        check_wmma(WMMA.with("col_major", "row_major"));
    });
    fails("a misaligned wmma tile", "misaligned wmma", [] { run(WMMA.with("tile + 256", "tile + 8")); });
    passes("16-bit floats round to even", [] {
        TestKernel round = {"buffer_1[thread] = thread % 2 ? float(__half(2048.0f + thread))"
                            " : float(__nv_bfloat16(257.0f + thread));"};
        constexpr float ROUNDED[] = {256, 2048, 260, 2052};
        demand_outputs(round, 4, [&](unsigned index) { return ROUNDED[index]; });
    });
}

const TestKernel PIPELINE = {R"(
if (thread == 0) init(&barrier, 64);
__syncthreads();
copy_16(buffer_0 + 4 * thread, shared_memory_0 + 4 * thread);
commit(barrier);
barrier.arrive_and_wait();
buffer_1[thread] = shared_memory_0[63 - thread];
)"};

void async_copies() {
    passes("cp.async lands at its barrier", [] { check_mirror(PIPELINE); });
    fails("a missing wait for cp.async", "NaN", [] {
        check_mirror(PIPELINE.with("barrier.arrive_and_wait()", "__syncthreads()"));
    });
    fails("a copy that was not committed", "NaN", [] {
        check_mirror(PIPELINE.with("commit(barrier);", ""));
    });
    fails("a copy over what others still read", "a race", [] {
        run({PIPELINE.body + "copy_16(buffer_0, shared_memory_0 + 4 * thread);"});
    });
    fails("a misaligned copy", "source of cp.async is misaligned", [] {
        run(PIPELINE.with("buffer_0 +", "buffer_0 + 2 +"));
    });
    fails("a copy from past a buffer", "outside the kernel's buffers", [] {
        run(PIPELINE.with("buffer_0 +", "buffer_0 + 260 +"));
    });
    fails("a thread that never arrives", "not all threads reach", [] {
        run(PIPELINE.with("commit(barrier);", "if (thread == 3) return;"));
    });
}

void limits() {
    fails("mma.sync on a T4", "requires sm_80", [] {
        set("CARD", "t4");
        run(MMA);
    });
    passes("all of an H100's shared memory", [] { run({.body = "", .shared_bytes = 227 << 10}); });
    fails("more shared memory than a T4 has", "CUDA_ERROR_INVALID_VALUE", [] {
        set("CARD", "t4");
        run({.body = "", .shared_bytes = 65 << 10});
    });
    fails("more threads than the launch bounds", "CUDA_ERROR_INVALID_VALUE", [] {
        run({.body = "", .threads = 160});
    });
    fails("PTX that is newer than the driver", "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", [] {
        set("NVRTC", "13.5");
        run(MIRROR);
    });
}

}  // namespace

int main() {
    races();
    memory();
    tensor_cores();
    async_copies();
    limits();
    return failed_tests() == 0 ? 0 : 1;
}
