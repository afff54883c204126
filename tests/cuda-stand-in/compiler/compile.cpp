#include "compile.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "normalise.h"
#include "settings.h"
#include "text.h"
#include "translate.h"

namespace stand_in {
namespace {

namespace fs = std::filesystem;

// The generated source reads one type as another, and a fused multiply-add would change its bits.
// Uninitialised variables hold -1.7e38. A misaligned access or a local overrun is a trap.
constexpr const char* FLAGS =
    "-std=c++20 -march=x86-64-v3 -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fwrapv "
    "-ftrivial-auto-var-init=pattern -fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error "
    "-fno-exceptions -fno-asynchronous-unwind-tables -fno-semantic-interposition -w -fmax-errors=5 "
    "-pipe -fPIC -shared -nostdlib";

// FNV-1a, of 128 bits.
std::string digest(const std::string& text) {
    using Wide = unsigned __int128;
    constexpr Wide PRIME = (Wide(1) << 88) + 0x13b;
    Wide hash = Wide(0x6c62272e07bb0142) << 64 | 0x62b821756295c58d;
    for (unsigned char byte : text) {
        hash = (hash ^ byte) * PRIME;
    }
    char hex[33];
    std::snprintf(hex, sizeof hex, "%016lx%016lx", uint64_t(hash >> 64), uint64_t(hash));
    return hex;
}

// Whether the command succeeded. Its messages go to the file `log`.
bool run(std::vector<std::string> command, const std::string& log) {
    std::vector<char*> arguments;
    for (std::string& argument : command) {
        arguments.push_back(argument.data());
    }
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0644);
    // A test may have emptied the environment, and g++ needs a path to find the assembler.
    char path[] = "PATH=" STAND_IN_PATH;
    char* environment[] = {path, nullptr};
    pid_t child;
    int error = posix_spawn(&child, arguments[0], &files, nullptr, arguments.data(), environment);
    posix_spawn_file_actions_destroy(&files);
    int status = -1;
    while (error == 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    return status == 0;
}

std::string read_file(const std::string& path) {
    std::stringstream contents;
    contents << std::ifstream(path).rdbuf();
    return contents.str();
}

}  // namespace

Compiled compile(const std::string& cuda_source) {
    Normalised normalised = normalise(cuda_source);
    std::string source = translate(normalised.source);
    std::string flags = std::string(FLAGS) + " " + setting("OPTIMIZE", "-O1");
    fs::path folder = setting("CACHE", STAND_IN_BUILD "/kernels");
    std::string stem = folder / digest(STAND_IN_DEVICE_DIGEST + flags + source);
    Compiled compiled = {
        .library = stem + ".so",
        .source = stem + ".cpp",
        .shared_offsets = normalised.shared_offsets,
    };
    if (fs::exists(compiled.library)) {
        return compiled;
    }

    // Other processes share the folder, so each file gets its name only when it is whole.
    fs::create_directories(folder);
    std::string draft = stem + ".draft" + std::to_string(gettid());
    std::ofstream(draft) << source;
    fs::rename(draft, compiled.source);
    std::ofstream(draft) << cuda_source;
    fs::rename(draft, stem + ".cu");
    std::vector<std::string> command = split(flags, ' ');
    command.insert(command.begin(), STAND_IN_COMPILER);
    command.insert(command.end(), {"-include", STAND_IN_BUILD "/device/prelude.h"});
    command.insert(command.end(), {compiled.source, "-o", draft});
    std::string log = draft + ".log";
    bool succeeded = run(command, log);
    std::string messages = read_file(log);
    fs::remove(log);
    if (!succeeded) {
        throw CompileError("the stand-in cannot compile " + compiled.source + "\n" + messages);
    }
    fs::rename(draft, compiled.library);
    return compiled;
}

}  // namespace stand_in
