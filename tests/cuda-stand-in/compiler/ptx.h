// The stand-in's "PTX": a version and a target as in the real thing, and then the CUDA source.
#pragma once

#include <optional>
#include <string>

#include "settings.h"

namespace stand_in {

struct Ptx {
    // The version of the NVRTC that wrote it.
    Version cuda;
    // 90 for sm_90.
    int architecture = 0;
    std::string source;

    // CUDA 13 writes PTX 9.
    static constexpr int MAJOR_BEHIND_CUDA = 4;

    std::string text() const {
        return ".version " + std::to_string(cuda.major - MAJOR_BEHIND_CUDA) + "." +
               std::to_string(cuda.minor) + "\n.target sm_" + std::to_string(architecture) + ";" +
               source;
    }

    static std::optional<Ptx> parse(const char* text) {
        Ptx ptx;
        int header_length = 0;
        std::sscanf(text, ".version %d.%d .target sm_%d;%n", &ptx.cuda.major, &ptx.cuda.minor,
                    &ptx.architecture, &header_length);
        if (header_length == 0) {
            return std::nullopt;
        }
        ptx.cuda.major += MAJOR_BEHIND_CUDA;
        ptx.source = text + header_length;
        return ptx;
    }
};

}  // namespace stand_in
