#include "fault.h"

#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "../device/interface.h"

namespace stand_in {
namespace {

thread_local const char* kernel_name = nullptr;
thread_local const char* kernel_source = nullptr;

struct sigaction earlier_handlers[NSIG];

void on_crash(int signal, siginfo_t* details, void*) {
    if (kernel_name == nullptr) {
        // The instruction runs again, and then reaches the program's own handler.
        sigaction(signal, &earlier_handlers[signal], nullptr);
        return;
    }
    if (signal == SIGILL) {
        fault("a misaligned access, or an index past the end of a local array");
    }
    if (signal == SIGFPE) {
        fault("an integer division by zero");
    }
    fault("an access outside any allocation, at %p", details->si_addr);
}

void catch_crashes() {
    struct sigaction handler = {};
    handler.sa_sigaction = on_crash;
    handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) {
        sigaction(signal, &handler, &earlier_handlers[signal]);
    }
}

}  // namespace

void fault(const char* format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (kernel_name == nullptr) {
        dprintf(2, "CUDA stand-in: %s\n", message);
    } else {
        dprintf(2, "CUDA stand-in: fault in %s: %s\n", kernel_name, message);
        dprintf(2, "  last in block (%u, %u, %u) of (%u, %u, %u), thread (%u, %u, %u)\n", blockIdx.x,
                blockIdx.y, blockIdx.z, gridDim.x, gridDim.y, gridDim.z, threadIdx.x, threadIdx.y,
                threadIdx.z);
        dprintf(2, "  source: %s\n", kernel_source);
    }
    std::_Exit(FAULT_EXIT_STATUS);
}

void out_of_bounds(const char* array, unsigned long index, unsigned long length, int line) {
    fault("index %lu is past the end of %s, which has %lu, in line %d", index, array, length, line);
}

RunningKernel::RunningKernel(const char* name, const char* source_file) {
    static std::once_flag once;
    std::call_once(once, catch_crashes);
    kernel_name = name;
    kernel_source = source_file;
}

RunningKernel::~RunningKernel() {
    kernel_name = nullptr;
}

}  // namespace stand_in
