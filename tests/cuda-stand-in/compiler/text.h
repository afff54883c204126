// Searches in source text. `std::regex` is too slow for kernels of a megabyte.
#pragma once

#include <cctype>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace stand_in {

constexpr size_t NOT_FOUND = std::string::npos;

struct CompileError : std::runtime_error {
    using runtime_error::runtime_error;
};

inline bool is_word(char c) {
    return std::isalnum(static_cast<unsigned char>(c)) || c == '_';
}

inline size_t end_of_word(std::string_view text, size_t at) {
    while (at < text.size() && is_word(text[at])) {
        ++at;
    }
    return at;
}

inline std::string trim(std::string_view text) {
    size_t first = text.find_first_not_of(" \n");
    size_t last = text.find_last_not_of(" \n");
    return first == NOT_FOUND ? "" : std::string(text.substr(first, last - first + 1));
}

// Where the round or square bracket at `open` is closed.
inline size_t closing_bracket(std::string_view text, size_t open) {
    int depth = 0;
    for (size_t at = open; at < text.size(); ++at) {
        depth += text[at] == '(' || text[at] == '[';
        depth -= text[at] == ')' || text[at] == ']';
        if (depth == 0) {
            return at;
        }
    }
    throw CompileError("a bracket is never closed");
}

inline std::string inside_brackets(std::string_view text, size_t open) {
    return std::string(text.substr(open + 1, closing_bracket(text, open) - open - 1));
}

// The trimmed parts that are not empty.
inline std::vector<std::string> split(std::string_view text, char separator) {
    std::vector<std::string> parts;
    for (size_t start = 0; start < text.size();) {
        size_t end = std::min(text.find(separator, start), text.size());
        std::string part = trim(text.substr(start, end - start));
        if (!part.empty()) {
            parts.push_back(part);
        }
        start = end + 1;
    }
    return parts;
}

}  // namespace stand_in
