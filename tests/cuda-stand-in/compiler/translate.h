// Turns CubeCL's CUDA source into C++ for the host.
#pragma once

#include <string>

namespace stand_in {

// Takes the normalised source, and gives the same text for any card. Throws a `CompileError`.
std::string translate(std::string source);

}  // namespace stand_in
