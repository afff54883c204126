// Reports what a kernel did wrong.
#pragma once

namespace stand_in {

constexpr int FAULT_EXIT_STATUS = 70;

// Prints the message after the kernel's name and the thread's place, and ends the process. An error
// code would do what a card does, but the program could swallow it.
[[noreturn, gnu::cold, gnu::format(printf, 1, 2)]] void fault(const char* format, ...);

// While this lives, a crash of this thread is reported as a fault of the kernel.
class RunningKernel {
public:
    RunningKernel(const char* name, const char* source_file);
    ~RunningKernel();
};

}  // namespace stand_in
