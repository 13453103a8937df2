/* The whole C API. */
#ifndef CROSSWAVE_CROSSWAVE_H
#define CROSSWAVE_CROSSWAVE_H

#include "activation.h"
#include "attention.h"
#include "block_sparse.h"
#include "causal_conv.h"
#include "conv.h"
#include "core.h"
#include "embedding.h"
#include "gemm.h"
#include "moe.h"
#include "norm.h"
#include "quant.h"
#include "recurrent.h"
#include "runtime.h"
#include "sparse.h"
#include "ssm.h"
#include "tridiagonal.h"

#endif
