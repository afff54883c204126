// The functions of libnvrtc.

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "compile.h"
#include "ptx.h"
#include "text.h"

using namespace stand_in;

namespace {

enum Status { SUCCESS = 0, INVALID_OPTION = 5, COMPILATION_FAILED = 6 };

struct Program {
    std::string source;
    std::string log;
    std::string ptx;
};

Version nvrtc_version() {
    return version_setting("NVRTC", STAND_IN_NVRTC_VERSION);
}

std::vector<int> architectures() {
    if (nvrtc_version().major >= 13) {
        return {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
    }
    std::vector<int> known = {50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90};
    if (nvrtc_version() >= Version{12, 8}) {
        known.insert(known.end(), {100, 101, 120});
    }
    return known;
}

void check_instructions(const std::string& source, int architecture) {
    struct Feature {
        const char* text;
        int since;
    };
    constexpr Feature FEATURES[] = {
        {"nvcuda::wmma", 70},
        {"cuda::barrier", 70},
        {"\"mma.sync.aligned.m16n8k16", 80},
        {"\"cp.async", 80},
    };
    for (auto [text, since] : FEATURES) {
        if (architecture < since && source.find(text) != NOT_FOUND) {
            throw CompileError(std::string(text) + " requires sm_" + std::to_string(since));
        }
    }
}

// The prelude stands in for the headers, but a missing one must fail as it would with NVRTC.
void check_headers(const std::string& source, const std::vector<std::filesystem::path>& folders) {
    std::vector<std::string> headers;
    for (size_t at = 0; (at = source.find("#include", at)) != NOT_FOUND; ++at) {
        size_t start = source.find_first_of("<\"", at) + 1;
        headers.push_back(source.substr(start, source.find_first_of(">\"", start) - start));
        if (headers.back() == "mma.h") {
            headers.push_back("crt/mma.h");
        }
    }
    for (const std::string& header : headers) {
        auto has_header = [&](auto& folder) { return std::filesystem::exists(folder / header); };
        if (std::ranges::none_of(folders, has_header)) {
            throw CompileError("catastrophic error: cannot open source file \"" + header + "\"");
        }
    }
}

Status copy_text(const std::string& text, char* target) {
    std::memcpy(target, text.c_str(), text.size() + 1);
    return SUCCESS;
}

}  // namespace

extern "C" {

Status nvrtcVersion(int* major, int* minor) {
    *major = nvrtc_version().major;
    *minor = nvrtc_version().minor;
    return SUCCESS;
}

Status nvrtcGetNumSupportedArchs(int* count) {
    *count = architectures().size();
    return SUCCESS;
}

Status nvrtcGetSupportedArchs(int* list) {
    std::ranges::copy(architectures(), list);
    return SUCCESS;
}

const char* nvrtcGetErrorString(Status status) {
    switch (status) {
        case SUCCESS:
            return "NVRTC_SUCCESS";
        case INVALID_OPTION:
            return "NVRTC_ERROR_INVALID_OPTION";
        default:
            return "NVRTC_ERROR_COMPILATION";
    }
}

Status nvrtcCreateProgram(Program** program, const char* source, const char*, int, void*, void*) {
    *program = new Program{.source = source, .log = "", .ptx = ""};
    return SUCCESS;
}

Status nvrtcDestroyProgram(Program** program) {
    delete *program;
    *program = nullptr;
    return SUCCESS;
}

Status nvrtcCompileProgram(Program* program, int count, const char* const* options) {
    std::vector<int> known = architectures();
    int architecture = known.front();
    std::vector<std::filesystem::path> folders;
    for (std::string option : std::vector(options, options + count)) {
        if (option.starts_with("--gpu-architecture=") || option.starts_with("-arch=")) {
            architecture = std::atoi(&option[option.find('_') + 1]);
        } else if (option.starts_with("--include-path=")) {
            folders.push_back(option.substr(option.find('=') + 1));
        } else if (option.starts_with("-I")) {
            folders.push_back(option.substr(2));
        }
    }
    if (std::ranges::count(known, architecture) == 0) {
        program->log = "nvrtc: error: invalid value for --gpu-architecture (-arch)\n";
        return INVALID_OPTION;
    }
    try {
        check_headers(program->source, folders);
        check_instructions(program->source, architecture);
        // This is only for the errors. The driver finds the result in the cache.
        compile(program->source);
    } catch (const std::exception& error) {
        program->log = error.what();
        return COMPILATION_FAILED;
    }
    program->ptx = Ptx{nvrtc_version(), architecture, program->source}.text();
    return SUCCESS;
}

Status nvrtcGetProgramLogSize(Program* program, size_t* size) {
    *size = program->log.size() + 1;
    return SUCCESS;
}

Status nvrtcGetProgramLog(Program* program, char* log) {
    return copy_text(program->log, log);
}

Status nvrtcGetPTXSize(Program* program, size_t* size) {
    *size = program->ptx.size() + 1;
    return SUCCESS;
}

Status nvrtcGetPTX(Program* program, char* ptx) {
    return copy_text(program->ptx, ptx);
}
}
