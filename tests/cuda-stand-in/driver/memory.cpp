// The functions of libcuda for memory.

#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "card.h"
#include "device.h"
#include "fault.h"

namespace stand_in {
namespace {

constexpr size_t PAGE_BYTES = 4096;
constexpr size_t GUARD_BYTES = 1 << 20;
constexpr size_t POISON_FILE_BYTES = 8 << 20;
// What `cuMemAlloc` promises.
constexpr size_t ALIGNMENT = 256;

size_t round_up(size_t bytes, size_t multiple) {
    return (bytes + multiple - 1) / multiple * multiple;
}

// Private mappings of this file are poisoned without using memory until they are written.
// CubeCL reserves gigabytes at a time.
int poison_file() {
    static const int file = [] {
        int created = memfd_create("poison", MFD_CLOEXEC);
        std::vector<unsigned char> poison(POISON_FILE_BYTES, POISON);
        if (write(created, poison.data(), poison.size()) != ssize_t(poison.size())) {
            fault("the host has no memory left");
        }
        return created;
    }();
    return file;
}

unsigned char* map(void* at, size_t bytes, int access, int flags, int file) {
    void* start = mmap(at, bytes, access, flags | MAP_PRIVATE | MAP_NORESERVE, file, 0);
    if (start == MAP_FAILED) {
        fault("the host cannot map %zu bytes", bytes);
    }
    return static_cast<unsigned char*>(start);
}

void unmap_guarded(unsigned char* start, size_t bytes) {
    size_t mapped = round_up(bytes, PAGE_BYTES) + 2 * GUARD_BYTES;
    munmap(start + bytes + GUARD_BYTES - mapped, mapped);
}

struct Allocations {
    std::mutex lock;
    std::map<const unsigned char*, size_t> sizes;
    size_t used_bytes = 0;

    size_t free_bytes() const { return (card().memory_mib << 20) - used_bytes; }
};

// It is never destroyed, because CubeCL's thread can outlive the static objects.
Allocations& allocations = *new Allocations;

Status copy(void* target, const void* source, size_t bytes, const void* on_device) {
    if (!has_context()) {
        return INVALID_CONTEXT;
    }
    if (bytes > bytes_after(on_device)) {
        return INVALID_VALUE;
    }
    std::memcpy(target, source, bytes);
    return SUCCESS;
}

// One half of `CUDA_MEMCPY2D`.
struct PitchedMemory {
    size_t x_bytes;
    size_t y;
    enum { HOST = 1, DEVICE = 2 } type;
    unsigned char* host;
    unsigned char* device;
    void* array;
    size_t pitch;

    unsigned char* row(size_t index) const {
        return (type == HOST ? host : device) + (y + index) * pitch + x_bytes;
    }
};

struct PitchedCopy {
    PitchedMemory source;
    PitchedMemory target;
    size_t width_bytes;
    size_t height;
};

}  // namespace

unsigned char* map_guarded(size_t bytes) {
    size_t usable = round_up(bytes, PAGE_BYTES);
    unsigned char* guard = map(nullptr, usable + 2 * GUARD_BYTES, PROT_NONE, MAP_ANONYMOUS, -1);
    unsigned char* start = guard + GUARD_BYTES;
    for (size_t done = 0; done < usable; done += POISON_FILE_BYTES) {
        size_t part = std::min(POISON_FILE_BYTES, usable - done);
        map(start + done, part, PROT_READ | PROT_WRITE, MAP_FIXED, poison_file());
    }
    return start + usable - bytes;
}

size_t bytes_after(const void* address) {
    auto* byte = static_cast<const unsigned char*>(address);
    std::lock_guard locked(allocations.lock);
    auto next = allocations.sizes.upper_bound(byte);
    if (next == allocations.sizes.begin()) {
        return 0;
    }
    auto [start, bytes] = *std::prev(next);
    return byte < start + bytes ? start + bytes - byte : 0;
}

extern "C" {

Status cuMemGetInfo_v2(size_t* free, size_t* total) {
    std::lock_guard locked(allocations.lock);
    *free = allocations.free_bytes();
    *total = card().memory_mib << 20;
    return has_context() ? SUCCESS : INVALID_CONTEXT;
}

Status cuMemAlloc_v2(void** pointer, size_t bytes) {
    if (!has_context()) {
        return INVALID_CONTEXT;
    }
    if (bytes == 0) {
        return INVALID_VALUE;
    }
    bytes = round_up(bytes, ALIGNMENT);
    std::lock_guard locked(allocations.lock);
    if (bytes > allocations.free_bytes()) {
        return OUT_OF_MEMORY;
    }
    unsigned char* start = map_guarded(bytes);
    allocations.sizes[start] = bytes;
    allocations.used_bytes += bytes;
    *pointer = start;
    return SUCCESS;
}

Status cuMemAllocAsync(void** pointer, size_t bytes, void*) {
    *pointer = nullptr;
    return bytes == 0 ? SUCCESS : cuMemAlloc_v2(pointer, bytes);
}

Status cuMemFree_v2(unsigned char* pointer) {
    std::lock_guard locked(allocations.lock);
    auto allocation = allocations.sizes.extract(pointer);
    if (allocation.empty()) {
        return pointer == nullptr ? SUCCESS : INVALID_VALUE;
    }
    allocations.used_bytes -= allocation.mapped();
    unmap_guarded(pointer, allocation.mapped());
    return SUCCESS;
}

Status cuMemFreeAsync(unsigned char* pointer, void*) {
    return cuMemFree_v2(pointer);
}

Status cuMemAllocHost_v2(void** pointer, size_t bytes) {
    *pointer = std::aligned_alloc(PAGE_BYTES, round_up(bytes, PAGE_BYTES));
    return *pointer == nullptr ? OUT_OF_MEMORY : SUCCESS;
}

Status cuMemFreeHost(void* pointer) {
    std::free(pointer);
    return SUCCESS;
}

Status cuMemcpyHtoDAsync_v2(void* target, const void* source, size_t bytes, void*) {
    return copy(target, source, bytes, target);
}

Status cuMemcpyDtoHAsync_v2(void* target, const void* source, size_t bytes, void*) {
    return copy(target, source, bytes, source);
}

Status cuMemcpy2DAsync_v2(const PitchedCopy* plan, void*) {
    Status status = SUCCESS;
    for (size_t row = 0; row < plan->height && status == SUCCESS; ++row) {
        unsigned char* source = plan->source.row(row);
        unsigned char* target = plan->target.row(row);
        bool is_upload = plan->source.type == PitchedMemory::HOST;
        status = copy(target, source, plan->width_bytes, is_upload ? target : source);
    }
    return status;
}
}

}  // namespace stand_in
