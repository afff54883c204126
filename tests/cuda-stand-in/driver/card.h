// The cards that the stand-in can play, and their limits.
#pragma once

#include "../compiler/settings.h"
#include "../device/interface.h"

namespace stand_in {

constexpr unsigned MAX_THREADS = 1024;
constexpr uint3 MAX_BLOCK = {1024, 1024, 64};
constexpr uint3 MAX_GRID = {0x7fffffff, 65535, 65535};
// A kernel must ask for more shared memory than this.
constexpr unsigned DEFAULT_SHARED_BYTES = 48 << 10;

struct Card {
    const char* id;
    const char* name;
    int architecture;
    int multiprocessors;
    unsigned max_shared_bytes;
    size_t memory_mib;
};

constexpr Card CARDS[] = {
    {"h100", "Stand-in H100", 90, 132, 227 << 10, 81559},
    {"rtx4090", "Stand-in RTX 4090", 89, 128, 99 << 10, 24564},
    {"t4", "Stand-in T4", 75, 40, 64 << 10, 15360},
    {"v100", "Stand-in V100", 70, 80, 96 << 10, 16384},
};

inline size_t number_setting(const std::string& name, size_t otherwise) {
    size_t number = std::atol(setting(name, std::to_string(otherwise)).c_str());
    if (number == 0) {
        bad_setting(name, "a whole number above zero");
    }
    return number;
}

inline const Card& card() {
    static const Card chosen = [] {
        for (Card known : CARDS) {
            if (setting("CARD", "h100") == known.id) {
                known.memory_mib = number_setting("MEMORY_MB", known.memory_mib);
                known.multiprocessors = number_setting("MULTIPROCESSORS", known.multiprocessors);
                return known;
            }
        }
        bad_setting("CARD", "h100, rtx4090, t4, v100 or none");
    }();
    return chosen;
}

inline Version driver_version() {
    return version_setting("DRIVER", "13.0");
}

}  // namespace stand_in
