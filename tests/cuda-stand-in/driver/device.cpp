// The functions of libcuda for the device, contexts, streams and events.
// All work is done when it is submitted, so there is never anything to wait for.

#include <cstring>

#include "card.h"
#include "device.h"

using namespace stand_in;

namespace {

// The numbers are those of `CUdevice_attribute`.
enum Attribute {
    MAX_THREADS_PER_BLOCK = 1,
    MAX_BLOCK_DIM_X = 2,
    MAX_BLOCK_DIM_Y = 3,
    MAX_BLOCK_DIM_Z = 4,
    MAX_GRID_DIM_X = 5,
    MAX_GRID_DIM_Y = 6,
    MAX_GRID_DIM_Z = 7,
    MAX_SHARED_MEMORY_PER_BLOCK = 8,
    WARP_SIZE = 10,
    MULTIPROCESSOR_COUNT = 16,
    KERNEL_EXEC_TIMEOUT = 17,
    INTEGRATED = 18,
    COMPUTE_CAPABILITY_MAJOR = 75,
    COMPUTE_CAPABILITY_MINOR = 76,
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    MEMORY_POOLS_SUPPORTED = 115,
};

constexpr int UNKNOWN_ATTRIBUTE = -1;

int value_of(Attribute attribute) {
    switch (attribute) {
        case MAX_THREADS_PER_BLOCK: return MAX_THREADS;
        case MAX_BLOCK_DIM_X: return MAX_BLOCK.x;
        case MAX_BLOCK_DIM_Y: return MAX_BLOCK.y;
        case MAX_BLOCK_DIM_Z: return MAX_BLOCK.z;
        case MAX_GRID_DIM_X: return MAX_GRID.x;
        case MAX_GRID_DIM_Y: return MAX_GRID.y;
        case MAX_GRID_DIM_Z: return MAX_GRID.z;
        case MAX_SHARED_MEMORY_PER_BLOCK: return DEFAULT_SHARED_BYTES;
        case WARP_SIZE: return warpSize;
        case MULTIPROCESSOR_COUNT: return card().multiprocessors;
        case KERNEL_EXEC_TIMEOUT: return false;
        case INTEGRATED: return false;
        case COMPUTE_CAPABILITY_MAJOR: return card().architecture / 10;
        case COMPUTE_CAPABILITY_MINOR: return card().architecture % 10;
        case MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return card().max_shared_bytes;
        case MEMORY_POOLS_SUPPORTED: return true;
    }
    return UNKNOWN_ATTRIBUTE;
}

struct Description {
    const char* name;
    const char* text;
};

Description describe(Status status) {
    switch (status) {
        case SUCCESS: return {"CUDA_SUCCESS", "no error"};
        case INVALID_VALUE: return {"CUDA_ERROR_INVALID_VALUE", "invalid argument"};
        case OUT_OF_MEMORY: return {"CUDA_ERROR_OUT_OF_MEMORY", "out of memory"};
        case NO_DEVICE: return {"CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"};
        case INVALID_DEVICE: return {"CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"};
        case INVALID_CONTEXT: return {"CUDA_ERROR_INVALID_CONTEXT", "invalid device context"};
        case INVALID_PTX: return {"CUDA_ERROR_INVALID_PTX", "the PTX does not compile"};
        case UNSUPPORTED_PTX_VERSION:
            return {"CUDA_ERROR_UNSUPPORTED_PTX_VERSION", "the PTX is newer than the driver"};
        case SYMBOL_NOT_FOUND: return {"CUDA_ERROR_NOT_FOUND", "named symbol not found"};
        case NOT_SUPPORTED: return {"CUDA_ERROR_NOT_SUPPORTED", "operation not supported"};
    }
    return {"CUDA_ERROR_UNKNOWN", "unknown error"};
}

// Contexts, streams and events have no state, so all their handles point here.
char any_handle;
thread_local void* current_context = nullptr;

template <class T>
Status answer(T* target, std::type_identity_t<T> value) {
    *target = value;
    return SUCCESS;
}

}  // namespace

bool stand_in::has_context() {
    return current_context != nullptr;
}

extern "C" {

Status cuInit(unsigned) {
    return setting("CARD") == "none" ? NO_DEVICE : SUCCESS;
}

// Since 12.9, NVIDIA's NVRTC asks the driver for the private functions of its cache. It goes on without
// them if it is refused, but crashes if this function is missing.
Status cuGetExportTable(const void**, const void*) {
    return NOT_SUPPORTED;
}

Status cuDriverGetVersion(int* version) {
    return answer(version, driver_version().major * 1000 + driver_version().minor * 10);
}

Status cuGetErrorName(Status status, const char** name) {
    return answer(name, describe(status).name);
}

Status cuGetErrorString(Status status, const char** text) {
    return answer(text, describe(status).text);
}

Status cuDeviceGetCount(int* count) {
    return answer(count, 1);
}

Status cuDeviceGet(int* device, int ordinal) {
    return ordinal == 0 ? answer(device, 0) : INVALID_DEVICE;
}

Status cuDeviceGetName(char* name, int capacity, int) {
    std::snprintf(name, capacity, "%s", card().name);
    return SUCCESS;
}

Status cuDeviceGetAttribute(int* value, Attribute attribute, int) {
    *value = value_of(attribute);
    return *value == UNKNOWN_ATTRIBUTE ? INVALID_VALUE : SUCCESS;
}

Status cuDeviceTotalMem_v2(size_t* bytes, int) {
    return answer(bytes, card().memory_mib << 20);
}

Status cuDevicePrimaryCtxRetain(void** context, int) { return answer(context, &any_handle); }
Status cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
Status cuCtxGetCurrent(void** context) { return answer(context, current_context); }
Status cuCtxSetCurrent(void* context) { return answer(&current_context, context); }
Status cuCtxSynchronize() { return SUCCESS; }

Status cuStreamCreate(void** stream, unsigned) { return answer(stream, &any_handle); }
Status cuStreamDestroy_v2(void*) { return SUCCESS; }
Status cuStreamSynchronize(void*) { return SUCCESS; }
Status cuStreamWaitEvent(void*, void*, unsigned) { return SUCCESS; }

Status cuEventCreate(void** event, unsigned) { return answer(event, &any_handle); }
Status cuEventDestroy_v2(void*) { return SUCCESS; }
Status cuEventRecord(void*, void*) { return SUCCESS; }
Status cuEventSynchronize(void*) { return SUCCESS; }
}
