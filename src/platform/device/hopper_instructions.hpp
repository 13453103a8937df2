// Hopper's mbarriers, TMA copies and clusters. Only kernels with the Hopper trait may call these.
#pragma once

#include "platform/nvidia/hopper_instructions.hpp"
