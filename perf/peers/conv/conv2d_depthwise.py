"""The baseline `cudnn` for this case, as PyTorch calls it: the older API of cudnn.cpp is 40 times slower at it."""

from torch_dense import microseconds

warm_up = microseconds
