// CubeCL writes the same kernel a little differently in each process, which would defeat the cache.
#pragma once

#include <string>
#include <vector>

namespace stand_in {

struct Normalised {
    std::string source;
    // Where CubeCL put each shared array this time. The source reads these when it runs.
    std::vector<unsigned> shared_offsets;
};

Normalised normalise(std::string source);

}  // namespace stand_in
