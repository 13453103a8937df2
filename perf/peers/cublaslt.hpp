// What the cuBLASLt peers of several families share.
#pragma once

#include <cublasLt.h>

#include "bench/peer.hpp"

namespace bench {

inline void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS)
        throw problems::BadInput(std::string("cuBLASLt: ") + cublasLtGetStatusString(status));
}

// Takes a cuBLASLt object from its create function.
template <class Object, class... Parameters, class... Values>
std::shared_ptr<Object> make(cublasStatus_t (*create)(Object**, Parameters...), cublasStatus_t (*destroy)(Object*),
                             Values... values) {
    Object* object = nullptr;
    check(create(&object, values...));
    return {object, destroy};
}

} // namespace bench
