#ifndef CROSSWAVE_BLOCK_SPARSE_H
#define CROSSWAVE_BLOCK_SPARSE_H

#include "core.h"

#endif
