#include "harness.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

extern "C" {
int nvrtcCreateProgram(void**, const char*, const char*, int, void*, void*);
int nvrtcCompileProgram(void*, int, const char* const*);
int nvrtcGetProgramLog(void*, char*);
int nvrtcGetPTX(void*, char*);
int cuGetErrorName(int, const char**);
int cuDeviceGetAttribute(int*, int, int);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxSetCurrent(void*);
int cuModuleLoadData(void**, const char*);
int cuModuleGetFunction(void**, void*, const char*);
int cuFuncSetAttribute(void*, int, int);
int cuMemAlloc_v2(void**, size_t);
int cuMemcpyHtoDAsync_v2(void*, const void*, size_t, void*);
int cuMemcpyDtoHAsync_v2(void*, const void*, size_t, void*);
int cuLaunchKernel(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   void*, void**, void**);
}

namespace {

constexpr int COMPUTE_CAPABILITY_MAJOR = 75;
constexpr int COMPUTE_CAPABILITY_MINOR = 76;
constexpr int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
constexpr size_t BUFFER_BYTES = BUFFER_FLOATS * sizeof(float);
// The buffers are the first halves of their allocations, as when CubeCL cuts them out of a page.
constexpr size_t ALLOCATION_BYTES = 2 * BUFFER_BYTES;

constexpr const char* TYPES = R"(#include <mma.h>
struct __align__(16) float_4 { float i_0, i_1, i_2, i_3; };
struct info_st { unsigned static_meta[4]; };
)";

constexpr const char* ASYNC_COPY = R"(
void copy_16(const void* source, void* target) {
  unsigned offset = __cvta_generic_to_shared(target);
  asm volatile("cp.async.cg.shared::cta.global [%0], [%1], %2, %2;\n"
               :: "r"(offset), "l"((unsigned long long)source), "n"(16) : "memory");
}
void commit(cuda::barrier<cuda::thread_scope_block>& barrier) {
  unsigned offset = __cvta_generic_to_shared(cuda::device::barrier_native_handle(barrier));
  asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];\n" :: "r"(offset));
}
)";

std::string mma_for(const std::string& type) {
    return "void\n__mma_" + type + R"((unsigned* a, unsigned* b, float* c) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.)" + type + "." + type + R"(.f32"
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
               : "=f"(c[0]), "=f"(c[1]), "=f"(c[2]), "=f"(c[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]),
                 "f"(c[0]), "f"(c[1]), "f"(c[2]), "f"(c[3]));
}
)";
}

constexpr const char* OPENING = R"(
extern "C" __global__ void __launch_bounds__(128)planted (
    const float* __restrict__ buffer_0, float* buffer_1, const __grid_constant__ info_st info
) {
extern __shared__ __align__(32) unsigned char dynamic_shared_mem[];
// Shared array size: 256, 1024 bytes
float *shared_memory_0 = reinterpret_cast<float*>(&dynamic_shared_mem[0]);
auto& barrier = reinterpret_cast<cuda::barrier<cuda::thread_scope_block>&>(dynamic_shared_mem[1024]);
unsigned thread = threadIdx.x;
)";

std::string source_of(const TestKernel& kernel) {
    std::string source = TYPES;
    if (kernel.body.find("copy_16") != std::string::npos) {
        source += ASYNC_COPY;
    }
    if (kernel.body.find("__mma_") != std::string::npos) {
        source += mma_for("f16") + mma_for("bf16");
    }
    return source + OPENING + kernel.body + "\n}";
}

[[noreturn]] void stop(const std::string& message) {
    std::fprintf(stderr, "%s\n", message.c_str());
    std::_Exit(1);
}

void check(int status) {
    if (status != 0) {
        const char* name;
        cuGetErrorName(status, &name);
        stop(name);
    }
}

void* load(const TestKernel& kernel) {
    int major, minor;
    check(cuDeviceGetAttribute(&major, COMPUTE_CAPABILITY_MAJOR, 0));
    check(cuDeviceGetAttribute(&minor, COMPUTE_CAPABILITY_MINOR, 0));
    std::string architecture = "--gpu-architecture=sm_" + std::to_string(major * 10 + minor);
    std::string headers = std::string("--include-path=") + std::getenv("CUDA_PATH") + "/include";
    const char* options[] = {architecture.c_str(), headers.c_str()};
    static char text[1 << 20];
    void* program;
    nvrtcCreateProgram(&program, source_of(kernel).c_str(), nullptr, 0, nullptr, nullptr);
    if (nvrtcCompileProgram(program, 2, options) != 0) {
        nvrtcGetProgramLog(program, text);
        stop(text);
    }
    nvrtcGetPTX(program, text);
    void* module;
    void* function;
    check(cuModuleLoadData(&module, text));
    check(cuModuleGetFunction(&function, module, "planted"));
    return function;
}

struct Outcome {
    bool succeeded;
    std::string messages;
};

Outcome in_a_process(const std::function<void()>& test) {
    std::FILE* messages = std::tmpfile();
    std::fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        dup2(fileno(messages), STDERR_FILENO);
        set("ORDER", "both");
        test();
        std::_Exit(0);
    }
    int status;
    waitpid(child, &status, 0);
    std::rewind(messages);
    std::string text(4096, '\0');
    text.resize(std::fread(text.data(), 1, text.size(), messages));
    std::fclose(messages);
    return {status == 0, text};
}

int failures = 0;

void report(const char* name, bool is_as_expected, const Outcome& outcome) {
    std::printf("%s ... %s\n", name, is_as_expected ? "ok" : "FAILED");
    if (!is_as_expected) {
        std::printf("%s\n", outcome.succeeded ? "no fault was found" : outcome.messages.c_str());
        ++failures;
    }
}

}  // namespace

TestKernel TestKernel::with(const std::string& right, const std::string& wrong) const {
    TestKernel planted = *this;
    planted.body.replace(body.find(right), right.size(), wrong);
    return planted;
}

float input(unsigned index) {
    return int(index * index * 7 % 61 + index % 5) - 30;
}

std::vector<float> run(const TestKernel& kernel) {
    void* context;
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    void* function = load(kernel);

    std::vector<float> values;
    for (unsigned index = 0; index < BUFFER_FLOATS; ++index) {
        values.push_back(input(index));
    }
    void* source;
    void* target;
    check(cuMemAlloc_v2(&source, ALLOCATION_BYTES));
    check(cuMemAlloc_v2(&target, ALLOCATION_BYTES));
    check(cuMemcpyHtoDAsync_v2(source, values.data(), BUFFER_BYTES, nullptr));
    unsigned lengths[] = {BUFFER_FLOATS, BUFFER_FLOATS, BUFFER_FLOATS, BUFFER_FLOATS};
    void* arguments[] = {&source, &target, lengths};
    check(cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.shared_bytes));
    check(cuLaunchKernel(function, kernel.blocks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes,
                         nullptr, arguments, nullptr));
    check(cuMemcpyDtoHAsync_v2(values.data(), target, BUFFER_BYTES, nullptr));
    return values;
}

void demand_outputs(const TestKernel& kernel, unsigned count, std::function<float(unsigned)> expected) {
    std::vector<float> outputs = run(kernel);
    for (unsigned index = 0; index < count; ++index) {
        if (outputs[index] != outputs[index]) {
            stop("an output is NaN");
        }
        if (outputs[index] != expected(index)) {
            stop("a wrong output, at " + std::to_string(index));
        }
    }
}

void set(const std::string& setting, const char* value) {
    setenv(("CUDA_STAND_IN_" + setting).c_str(), value, true);
}

void passes(const char* name, std::function<void()> test) {
    Outcome outcome = in_a_process(test);
    report(name, outcome.succeeded, outcome);
}

void fails(const char* name, const char* message, std::function<void()> test) {
    Outcome outcome = in_a_process(test);
    bool has_message = outcome.messages.find(message) != std::string::npos;
    report(name, !outcome.succeeded && has_message, outcome);
}

int failed_tests() {
    return failures;
}
