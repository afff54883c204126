// Turns CubeCL's CUDA source into C++ for the host.
#pragma once

#include <string>

namespace stand_in {

// The same kernel always gives the same text, on any card. Throws a `CompileError`.
std::string translate(std::string source);

}  // namespace stand_in
