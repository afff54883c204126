#include "async_copy.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <list>
#include <utility>
#include <vector>

#include "block.h"
#include "card.h"
#include "fault.h"
#include "memory.h"

namespace stand_in {
namespace {

constexpr unsigned MAX_COPY_BYTES = 16;
constexpr unsigned BARRIER_BYTES = 8;

struct Copy {
    unsigned target;
    unsigned bytes;
    unsigned char contents[MAX_COPY_BYTES];
};

struct Barrier {
    unsigned offset;
    unsigned arrivals_per_phase;
    unsigned arrivals = 0;
    unsigned phase = 0;
    std::vector<Copy> copies = {};
    std::vector<unsigned> sleepers = {};
};

struct State {
    std::span<const Binding> bindings;
    std::list<Barrier> barriers;
    bool has_copies = false;
    std::vector<Copy> uncommitted[MAX_THREADS];
};

// It is never destroyed, because CubeCL's thread can outlive the static objects.
State& state = *new State;

// An initialised barrier holds zeros, so that a write to its place in shared memory shows.
Barrier& barrier_at(unsigned offset) {
    auto barrier = std::ranges::find(state.barriers, offset, &Barrier::offset);
    if (barrier == state.barriers.end()) {
        fault("the barrier at byte %u of shared memory was not initialised", offset);
    }
    if (*reinterpret_cast<uint64_t*>(shared_memory + offset) != 0) {
        fault("the barrier at byte %u of shared memory was overwritten", offset);
    }
    return *barrier;
}

void demand_shared(const char* what, unsigned offset, unsigned bytes) {
    if (offset % bytes != 0 || size_t(offset) + bytes > shared_bytes()) {
        fault("%s at byte %u is misaligned, or outside shared memory", what, offset);
    }
}

bool is_in_a_binding(const void* source, unsigned bytes) {
    return std::ranges::any_of(state.bindings, [&](const Binding& binding) {
        size_t offset = uintptr_t(source) - uintptr_t(binding.start);
        return offset < binding.bytes && offset + bytes <= binding.bytes;
    });
}

}  // namespace

void reset_async_copies(std::span<const Binding> bindings) {
    state.bindings = bindings;
    state.barriers.clear();
    if (std::exchange(state.has_copies, false)) {
        for (std::vector<Copy>& copies : state.uncommitted) {
            copies.clear();
        }
    }
}

void barrier_init(unsigned offset, unsigned arrivals) {
    demand_shared("a barrier", offset, BARRIER_BYTES);
    std::memset(shared_memory + offset, 0, BARRIER_BYTES);
    // This hides an earlier barrier in the same place.
    state.barriers.push_front({.offset = offset, .arrivals_per_phase = arrivals});
}

unsigned barrier_arrive(unsigned offset) {
    Barrier& barrier = barrier_at(offset);
    if (++barrier.arrivals < barrier.arrivals_per_phase) {
        return barrier.phase;
    }
    for (const Copy& copy : barrier.copies) {
        std::memcpy(shared_memory + copy.target, copy.contents, copy.bytes);
    }
    std::ranges::for_each(barrier.sleepers, wake);
    barrier.copies.clear();
    barrier.sleepers.clear();
    barrier.arrivals = 0;
    return barrier.phase++;
}

void barrier_wait(unsigned offset, unsigned phase, int line) {
    Barrier& barrier = barrier_at(offset);
    if (barrier.phase == phase) {
        barrier.sleepers.push_back(thread_number());
        sleep_at(line);
    } else {
        let_first_thread_run();
    }
}

void copy_async(unsigned target, const void* source, unsigned bytes, unsigned source_bytes) {
    demand_shared("the target of cp.async", target, bytes);
    if (uintptr_t(source) % bytes != 0) {
        fault("the source of cp.async is misaligned, at %p", source);
    }
    if (source_bytes > bytes) {
        fault("cp.async is to read %u bytes for a copy of %u", source_bytes, bytes);
    }
    if (source_bytes != 0 && !is_in_a_binding(source, source_bytes)) {
        fault("the source of cp.async is outside the kernel's buffers, at %p", source);
    }
    // What is not read is filled with zeros.
    Copy copy = {.target = target, .bytes = bytes, .contents = {}};
    std::memcpy(copy.contents, source, source_bytes);
    std::memset(shared_memory + target, POISON, bytes);
    state.uncommitted[thread_number()].push_back(copy);
    state.has_copies = true;
}

void commit_copies(unsigned offset) {
    std::vector<Copy>& copies = state.uncommitted[thread_number()];
    std::vector<Copy>& committed = barrier_at(offset).copies;
    committed.insert(committed.end(), copies.begin(), copies.end());
    copies.clear();
}

}  // namespace stand_in
