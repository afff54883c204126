#include "launch.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <vector>

#include "../compiler/settings.h"
#include "async_copy.h"
#include "block.h"
#include "fault.h"
#include "memory.h"

namespace stand_in {

const unsigned* shared_offsets;

namespace {

using Bindings = std::vector<Binding>;
// The contents of each binding. Those that the kernel cannot write are left empty.
using Snapshot = std::vector<std::vector<unsigned char>>;

Bindings checked_bindings(const Launch& launch) {
    Bindings bindings(MAX_BINDINGS);
    bindings.resize(launch.kernel.list_bindings(launch.arguments, bindings.data()));
    for (size_t index = 0; index < bindings.size(); ++index) {
        Binding& binding = bindings[index];
        size_t available = bytes_after(binding.start);
        if (binding.bytes == UNKNOWN_SIZE) {
            binding.bytes = available;
        } else if (binding.bytes > available) {
            fault("buffer_%zu has %lu bytes, but only %zu are allocated", index, binding.bytes, available);
        }
    }
    return bindings;
}

void run_grid(const Launch& launch, const Bindings& bindings, Order order) {
    size_t blocks = size_t(gridDim.x) * gridDim.y * gridDim.z;
    for (size_t step = 0; step < blocks; ++step) {
        size_t number = order == Order::forward ? step : blocks - 1 - step;
        blockIdx.x = number % gridDim.x;
        blockIdx.y = number / gridDim.x % gridDim.y;
        blockIdx.z = number / gridDim.x / gridDim.y;
        reset_async_copies(bindings);
        run_block(launch.kernel, launch.arguments, launch.shared_bytes, order);
    }
}

unsigned char* bytes_of(const Binding& binding) {
    return static_cast<unsigned char*>(const_cast<void*>(binding.start));
}

Snapshot take_snapshot(const Bindings& bindings) {
    Snapshot snapshot;
    for (const Binding& binding : bindings) {
        snapshot.emplace_back(bytes_of(binding), bytes_of(binding) + binding.bytes * binding.writable);
    }
    return snapshot;
}

void run_both_ways(const Launch& launch, const Bindings& bindings) {
    Snapshot before = take_snapshot(bindings);
    run_grid(launch, bindings, Order::forward);
    Snapshot forward = take_snapshot(bindings);
    for (size_t index = 0; index < bindings.size(); ++index) {
        std::ranges::copy(before[index], bytes_of(bindings[index]));
    }
    run_grid(launch, bindings, Order::reverse);
    for (size_t index = 0; index < bindings.size(); ++index) {
        const std::vector<unsigned char>& expected = forward[index];
        const unsigned char* actual = bytes_of(bindings[index]);
        if (!std::equal(expected.begin(), expected.end(), actual)) {
            size_t byte = std::mismatch(expected.begin(), expected.end(), actual).second - actual;
            fault("a race: byte %zu of buffer_%zu depends on the order of the threads", byte, index);
        }
    }
}

}  // namespace

void run(const Launch& launch) {
    // The block's state and `threadIdx` are global.
    static std::mutex one_at_a_time;
    std::lock_guard locked(one_at_a_time);
    RunningKernel running(launch.kernel.name, launch.source_file);
    gridDim = launch.grid;
    blockDim = launch.block;
    shared_offsets = launch.shared_offsets;
    Bindings bindings = checked_bindings(launch);
    std::string order = setting("ORDER", "both");
    if (order == "both") {
        run_both_ways(launch, bindings);
    } else if (order == "forward") {
        run_grid(launch, bindings, Order::forward);
    } else if (order == "reverse") {
        run_grid(launch, bindings, Order::reverse);
    } else {
        bad_setting("ORDER", "forward, reverse or both");
    }
}

}  // namespace stand_in
