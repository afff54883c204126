// The environment variables that both libraries read. README.md lists them.
#pragma once

#include <compare>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace stand_in {

inline std::string setting(const std::string& name, const std::string& otherwise = "") {
    const char* value = std::getenv(("CUDA_STAND_IN_" + name).c_str());
    return value != nullptr && *value != '\0' ? value : otherwise;
}

[[noreturn]] inline void bad_setting(const std::string& name, const char* expected) {
    std::fprintf(stderr, "CUDA_STAND_IN_%s must be %s\n", name.c_str(), expected);
    std::_Exit(2);
}

struct Version {
    int major = 0;
    int minor = 0;

    auto operator<=>(const Version&) const = default;
};

inline Version version_setting(const std::string& name, const std::string& otherwise) {
    Version version;
    std::string text = setting(name, otherwise);
    if (std::sscanf(text.c_str(), "%d.%d", &version.major, &version.minor) != 2) {
        bad_setting(name, "a version such as 13.0");
    }
    return version;
}

}  // namespace stand_in
