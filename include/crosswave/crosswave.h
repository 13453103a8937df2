/* The whole C API. */
#ifndef CROSSWAVE_CROSSWAVE_H
#define CROSSWAVE_CROSSWAVE_H

#include "core.h"
#include "gemm.h"
#include "runtime.h"

#endif
