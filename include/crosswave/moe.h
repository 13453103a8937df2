#ifndef CROSSWAVE_MOE_H
#define CROSSWAVE_MOE_H

#include "core.h"

#endif
