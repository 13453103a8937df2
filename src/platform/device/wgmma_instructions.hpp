// Hopper's warpgroup matrix instructions.
#pragma once

#include "platform/nvidia/byte_wgmma_instructions.hpp"
#include "platform/nvidia/wgmma_instructions.hpp"
