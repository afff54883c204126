// Compiles a kernel with the host's compiler, and keeps the result on disk.
#pragma once

#include <string>
#include <vector>

namespace stand_in {

struct Compiled {
    std::string library;
    // The translated source, whose lines the messages cite.
    std::string source;
    std::vector<unsigned> shared_offsets;
};

// Throws a `CompileError` with the compiler's messages.
Compiled compile(const std::string& cuda_source);

}  // namespace stand_in
