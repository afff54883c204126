// Runs small kernels through the two libraries, each test in a process of its own.
#pragma once

#include <functional>
#include <string>
#include <vector>

// A kernel in the form that CubeCL generates, with one buffer to read and one to write.
struct TestKernel {
    // It can use `buffer_0`, `buffer_1`, `shared_memory_0`, `barrier` and `thread`.
    std::string body;
    unsigned blocks = 1;
    unsigned threads = 64;
    unsigned shared_bytes = 2048;

    // The same kernel with a mistake in it.
    TestKernel with(const std::string& right, const std::string& wrong) const;
};

constexpr unsigned BUFFER_FLOATS = 512;
// What `buffer_0` holds: whole numbers that are small enough for bf16.
float input(unsigned index);

// Returns `buffer_1`. An error of either library is printed, and ends the process.
std::vector<float> run(const TestKernel& kernel);

// Ends the process unless the first `count` outputs are those of `expected`.
void demand_outputs(const TestKernel& kernel, unsigned count, std::function<float(unsigned)> expected);

void set(const std::string& setting, const char* value);

void passes(const char* name, std::function<void()> test);
// The test must end its process with an error, and with `message` among what it printed.
void fails(const char* name, const char* message, std::function<void()> test);
int failed_tests();
