// The functions of libcuda that load and launch kernels.

#include <dlfcn.h>

#include <cstring>
#include <fstream>

#include "../compiler/compile.h"
#include "../compiler/ptx.h"
#include "card.h"
#include "device.h"
#include "fault.h"
#include "launch.h"

using namespace stand_in;

namespace {

// A module has at most one kernel, so this is a `CUfunction` too.
struct Module {
    const Kernel* kernel;
    Compiled compiled;
    unsigned max_shared_bytes = DEFAULT_SHARED_BYTES;
    bool was_launched = false;
};

// Kernels call into this library, which the program opened for itself alone.
void share_symbols_with_kernels() {
    Dl_info self;
    dladdr(reinterpret_cast<void*>(share_symbols_with_kernels), &self);
    dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

Module* load(const std::string& source) {
    Compiled compiled = compile(source);
    share_symbols_with_kernels();
    void* library = dlopen(compiled.library.c_str(), RTLD_NOW);
    if (library == nullptr) {
        fault("%s", dlerror());
    }
    auto* kernel = static_cast<const Kernel*>(dlsym(library, "stand_in_kernel"));
    return new Module{.kernel = kernel, .compiled = compiled};
}

bool fits(uint3 size, uint3 limit) {
    bool is_empty = size.x == 0 || size.y == 0 || size.z == 0;
    return !is_empty && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

void log_first_launch(const Launch& launch, unsigned threads) {
    std::string file = setting("LOG");
    if (!file.empty()) {
        std::ofstream(file, std::ios::app)
            << card().id << '\t' << launch.kernel.name << '\t' << threads << '\t'
            << launch.shared_bytes << '\t' << launch.source_file << '\n';
    }
}

}  // namespace

extern "C" {

Status cuModuleLoadData(Module** module, const char* image) {
    if (!has_context()) {
        return INVALID_CONTEXT;
    }
    std::optional<Ptx> ptx = Ptx::parse(image);
    if (ptx && ptx->cuda > driver_version()) {
        return UNSUPPORTED_PTX_VERSION;
    }
    if (!ptx || ptx->architecture > card().architecture) {
        return INVALID_PTX;
    }
    try {
        *module = load(ptx->source);
    } catch (const std::exception&) {
        return INVALID_PTX;
    }
    return SUCCESS;
}

Status cuModuleUnload(Module* module) {
    delete module;
    return SUCCESS;
}

Status cuModuleGetFunction(Module** function, Module* module, const char* name) {
    *function = module;
    bool is_found = module->kernel != nullptr && std::strcmp(module->kernel->name, name) == 0;
    return is_found ? SUCCESS : SYMBOL_NOT_FOUND;
}

Status cuFuncSetAttribute(Module* function, int attribute, int value) {
    constexpr int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
    if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES || unsigned(value) > card().max_shared_bytes) {
        return INVALID_VALUE;
    }
    function->max_shared_bytes = value;
    return SUCCESS;
}

Status cuLaunchKernel(Module* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      void* /* stream */, void** arguments, void** /* extra */) {
    if (!has_context()) {
        return INVALID_CONTEXT;
    }
    Launch launch = {
        .kernel = *function->kernel,
        .source_file = function->compiled.source.c_str(),
        .grid = {grid_x, grid_y, grid_z},
        .block = {block_x, block_y, block_z},
        .shared_bytes = shared_bytes,
        .shared_offsets = function->compiled.shared_offsets.data(),
        .arguments = arguments,
    };
    unsigned threads = block_x * block_y * block_z;
    bool is_within_limits = fits(launch.grid, MAX_GRID) && fits(launch.block, MAX_BLOCK) &&
                            threads <= std::min(MAX_THREADS, launch.kernel.max_threads) &&
                            shared_bytes <= function->max_shared_bytes;
    if (!is_within_limits) {
        return INVALID_VALUE;
    }
    if (!function->was_launched) {
        function->was_launched = true;
        log_first_launch(launch, threads);
    }
    run(launch);
    return SUCCESS;
}
}
