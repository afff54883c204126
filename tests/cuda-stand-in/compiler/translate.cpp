#include "translate.h"

#include <map>
#include <optional>

#include "text.h"

namespace stand_in {
namespace {

// The prelude holds all that the headers would.
void drop_includes(std::string& source) {
    for (size_t at = 0; (at = source.find("#include", at)) != NOT_FOUND;) {
        source.erase(at, source.find('\n', at) - at);
    }
}

// `asm volatile("cp.async [%0], [%1];" :: "r"(a), "l"(b))` gives `stand_in::ptx::cp_async(a, b)`.
std::string call_for_instruction(const std::string& statement) {
    size_t name_start = statement.find('"') + 1;
    size_t name_end = statement.find_first_of(" \";", name_start);
    std::string name;
    for (char c : statement.substr(name_start, name_end - name_start)) {
        if (is_word(c) || !name.ends_with('_')) {
            name += is_word(c) ? c : '_';
        }
    }

    std::vector<std::string> operands;
    for (size_t at = 0; (at = statement.find("\"(", at)) != NOT_FOUND; ++at) {
        operands.push_back(inside_brackets(statement, at + 1));
    }
    std::string arguments;
    for (size_t at = 0; (at = statement.find('%', at)) != NOT_FOUND; ++at) {
        size_t operand = std::atoi(&statement[at + 1]);
        if (operand < operands.size()) {
            arguments += (arguments.empty() ? "" : ", ") + operands[operand];
        }
    }
    return "stand_in::ptx::" + name + "(" + arguments + ")";
}

void replace_inline_ptx(std::string& source) {
    for (size_t at = 0; (at = source.find("asm volatile(", at)) != NOT_FOUND;) {
        size_t open = source.find('(', at);
        std::string call = call_for_instruction(inside_brackets(source, open));
        source.replace(at, closing_bracket(source, open) + 1 - at, call);
    }
}

// `mma.sync` is wrapped in a function. Passing it the caller's line tells its uses apart.
void pass_lines_to_mma(std::string& source) {
    for (size_t at = 0; (at = source.find("void\n__mma_", at)) != NOT_FOUND; ++at) {
        size_t parameters_end = closing_bracket(source, source.find('(', at));
        size_t call = source.find("stand_in::ptx::", parameters_end);
        source.insert(closing_bracket(source, source.find('(', call)), ", line");
        source.insert(parameters_end, ", int line = __builtin_LINE()");
    }
}

void bind_shared_memory(std::string& source) {
    size_t at = source.find("extern __shared__");
    if (at != NOT_FOUND) {
        const char* pointer = "unsigned char* const dynamic_shared_mem = stand_in::shared_memory";
        source.replace(at, source.find(';', at) - at, pointer);
    }
}

struct Parameter {
    std::string type;
    std::string name;
};

struct Signature {
    std::string name;
    std::string max_threads;
    std::vector<Parameter> parameters;
    // Where the body's opening brace is.
    size_t body;
};

std::optional<Signature> find_kernel(const std::string& source) {
    size_t at = source.find("__global__ void");
    if (at == NOT_FOUND) {
        return std::nullopt;
    }
    Signature kernel;
    kernel.max_threads = "1024";
    size_t name_start = at + std::string_view("__global__ void").size();
    size_t open = source.find('(', at);
    if (trim(source.substr(name_start, open - name_start)) == "__launch_bounds__") {
        kernel.max_threads = inside_brackets(source, open);
        name_start = closing_bracket(source, open) + 1;
        open = source.find('(', name_start);
    }
    kernel.name = trim(source.substr(name_start, open - name_start));
    for (const std::string& parameter : split(inside_brackets(source, open), ',')) {
        size_t name = parameter.find_last_of(" *") + 1;
        kernel.parameters.push_back({parameter.substr(0, name), parameter.substr(name)});
    }
    kernel.body = source.find('{', open);
    return kernel;
}

// For each array whose length is known, an expression for that length.
using Lengths = std::map<std::string, std::string, std::less<>>;

// CubeCL passes the length of each buffer at the start of `info.static_meta`.
Lengths buffer_lengths(const std::string& source, const Signature& kernel) {
    Lengths lengths;
    bool has_info = !kernel.parameters.empty() && kernel.parameters.back().name == "info";
    if (has_info && source.find(" static_meta[") != NOT_FOUND) {
        for (const Parameter& parameter : kernel.parameters) {
            if (parameter.name.starts_with("buffer_")) {
                lengths[parameter.name] = "info.static_meta[" + std::to_string(lengths.size()) + "]";
            }
        }
    }
    return lengths;
}

// CubeCL states the length of each shared array in a comment, which is now after its declaration.
void add_shared_lengths(const std::string& source, Lengths& lengths) {
    constexpr std::string_view COMMENT = "// Shared array size: ";
    for (size_t at = 0; (at = source.find(COMMENT, at)) != NOT_FOUND; ++at) {
        size_t name = source.rfind("shared_memory_", at);
        lengths[source.substr(name, end_of_word(source, name) - name)] =
            std::to_string(std::atol(&source[at + COMMENT.size()]));
    }
}

// Guard pages alone would miss most overruns: CubeCL cuts many buffers out of one allocation.
std::string with_checked_indices(std::string_view body, const Lengths& lengths) {
    std::string result;
    for (size_t at = 0; at < body.size();) {
        size_t end = std::max(end_of_word(body, at), at + 1);
        std::string_view word = body.substr(at, end - at);
        result += word;
        at = end;
        if (at < body.size() && body[at] == '[' && lengths.contains(word)) {
            auto& [array, length] = *lengths.find(word);
            std::string index = with_checked_indices(inside_brackets(body, at), lengths);
            result += "[stand_in::in_bounds(\"" + array + "\", " + length + ", " + index + ")]";
            at = closing_bracket(body, at) + 1;
        }
    }
    return result;
}

// Defines the `Kernel` that the driver looks up.
std::string exported_kernel(const Signature& kernel, const Lengths& lengths) {
    std::string unpack;
    std::string names;
    std::string bindings;
    for (size_t index = 0; index < kernel.parameters.size(); ++index) {
        auto& [type, name] = kernel.parameters[index];
        unpack += "auto& " + name + " = *(" + type + "*)arguments[" + std::to_string(index) + "];\n";
        names += (index == 0 ? "" : ", ") + name;
        if (type.find('*') != NOT_FOUND) {
            std::string bytes = "stand_in::UNKNOWN_SIZE";
            if (lengths.contains(name)) {
                bytes = lengths.at(name) + " * sizeof(*" + name + ")";
            }
            const char* writable = type.starts_with("const") ? "false" : "true";
            bindings += "bindings[count++] = {" + name + ", " + bytes + ", " + writable + "};\n";
        }
    }
    return "\nstand_in::Kernel stand_in_kernel = {\n"
           "\"" + kernel.name + "\", " + kernel.max_threads + ",\n"
           "[](void** arguments) {\n" + unpack + kernel.name + "(" + names + ");\n},\n"
           "[](void** arguments, stand_in::Binding* bindings) {\n" + unpack +
           "int count = 0;\n" + bindings + "return count;\n}};\n";
}

}  // namespace

std::string translate(std::string source) {
    drop_includes(source);
    replace_inline_ptx(source);
    pass_lines_to_mma(source);
    bind_shared_memory(source);
    std::optional<Signature> kernel = find_kernel(source);
    if (!kernel) {
        return source;
    }
    Lengths lengths = buffer_lengths(source, *kernel);
    add_shared_lengths(source, lengths);
    std::string body = with_checked_indices(source.substr(kernel->body), lengths);
    return source.substr(0, kernel->body) + body + exported_kernel(*kernel, lengths);
}

}  // namespace stand_in
