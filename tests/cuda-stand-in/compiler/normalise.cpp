#include "normalise.h"

#include <algorithm>
#include <map>

#include "text.h"

namespace stand_in {
namespace {

using Lines = std::vector<std::string>;

// CubeCL lists its vector types in the order of a hash set, which differs between processes.
void sort_vector_types(std::string& source) {
    constexpr std::string_view START = "\nstruct __align__(";
    constexpr std::string_view END = "\n};";
    size_t first = source.find(START);
    if (first == NOT_FOUND) {
        return;
    }
    std::vector<std::string> types;
    for (size_t at = first; source.compare(at, START.size(), START) == 0;) {
        types.push_back(source.substr(at, source.find(END, at) + END.size() - at));
        at += types.back().size();
    }
    std::sort(types.begin(), types.end());
    for (const std::string& type : types) {
        source.replace(first, type.size(), type);
        first += type.size();
    }
}

// CubeCL numbers its temporaries with a counter that all kernels of a process share.
void renumber_temporaries(std::string& source) {
    constexpr std::string_view PREFIX = "_tmp_";
    std::map<std::string, size_t> numbers;
    std::string result;
    size_t done = 0;
    for (size_t at; (at = source.find(PREFIX, done)) != NOT_FOUND;) {
        size_t digits = at + PREFIX.size();
        size_t end = source.find_first_not_of("0123456789", digits);
        auto entry = numbers.emplace(source.substr(digits, end - digits), numbers.size()).first;
        result += source.substr(done, digits - done) + std::to_string(entry->second);
        done = end;
    }
    source = result + source.substr(done);
}

// Puts the comment that gives a shared array's size after its declaration, so that they move as one.
Lines lines_of(const std::string& source) {
    Lines lines;
    for (std::string& line : split(source, '\n')) {
        if (!lines.empty() && lines.back().starts_with("// Shared ")) {
            lines.back() = line + " " + lines.back();
        } else {
            lines.push_back(line);
        }
    }
    return lines;
}

bool declares_shared(const std::string& line) {
    return line.find("; // Shared ") != NOT_FOUND;
}

// Such as `uint32 l_mut_3;`, or a wmma fragment.
bool declares_local(const std::string& line) {
    bool has_name = line.find(" l_mut_") != NOT_FOUND || line.find("> frag_") != NOT_FOUND;
    return has_name && line.ends_with(';') && line.find_first_of("=({}") == NOT_FOUND;
}

void sort_each_run(Lines& lines, bool (*is_in_run)(const std::string&)) {
    for (auto end = lines.begin(); end != lines.end();) {
        auto start = std::find_if(end, lines.end(), is_in_run);
        end = std::find_if_not(start, lines.end(), is_in_run);
        std::sort(start, end);
    }
}

void take_offset(std::string& declaration, std::vector<unsigned>& offsets) {
    size_t start = declaration.find('[') + 1;
    std::string lookup = "stand_in::shared_offsets[" + std::to_string(offsets.size()) + "]";
    offsets.push_back(std::atoi(&declaration[start]));
    declaration.replace(start, declaration.find(']') - start, lookup);
}

}  // namespace

Normalised normalise(std::string source) {
    sort_vector_types(source);
    renumber_temporaries(source);
    Lines lines = lines_of(source);
    sort_each_run(lines, declares_shared);
    sort_each_run(lines, declares_local);
    Normalised normalised;
    for (std::string& line : lines) {
        if (declares_shared(line)) {
            take_offset(line, normalised.shared_offsets);
        }
        normalised.source += line + "\n";
    }
    return normalised;
}

}  // namespace stand_in
