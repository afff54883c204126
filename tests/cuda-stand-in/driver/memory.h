// Device memory, which is the host's memory between guard pages.
#pragma once

#include <cstddef>

namespace stand_in {

// Bytes of this value make a NaN in f32, f16 and bf16, and an index that is far too large.
constexpr unsigned char POISON = 0xff;

// New poisoned memory that ends at a guard page, and is never freed. `bytes` must be a multiple of
// the alignment that is wanted.
unsigned char* map_guarded(size_t bytes);

// How many bytes there are from `address` to the end of its allocation. It is 0 outside any.
size_t bytes_after(const void* address);

}  // namespace stand_in
