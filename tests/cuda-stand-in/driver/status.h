// The values of `CUresult` that the stand-in returns.
#pragma once

namespace stand_in {

enum Status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    UNSUPPORTED_PTX_VERSION = 222,
    SYMBOL_NOT_FOUND = 500,
    NOT_SUPPORTED = 801,
};

}  // namespace stand_in
