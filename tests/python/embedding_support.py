"""Requests for the embedding tests."""

import contextlib

import pytest
import torch

import crosswave


def request(rows, batch=3, dtype=torch.int32, device="cpu"):
    """Indices and offsets of random bags, some empty, for features with these numbers of rows."""
    lengths = torch.randint(0, 6, (len(rows), batch))
    indices = torch.cat([torch.randint(count, (int(own.sum()),)) for count, own in zip(rows, lengths, strict=True)])
    offsets = torch.cat([lengths.new_zeros(1), lengths.flatten().cumsum(0)])
    return indices.to(device, dtype), offsets.to(device, dtype)


@contextlib.contextmanager
def raises_bad_index(operation):
    with pytest.raises(crosswave.BadIndexError, match=operation):
        yield
        crosswave.check_indices()


def remapping(original_rows, stored_rows):
    """Keeps a random choice of the rows."""
    order = torch.randperm(original_rows, dtype=torch.int32)
    return order.masked_fill(order >= stored_rows, -1)
