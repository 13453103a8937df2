"""Tensors that stand for a packed checkpoint's: reading one unpacks it, and writing to one packs it again."""
# mypy: allow-untyped-calls

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .._errors import UnsupportedError
from .quant_checkpoint import PackedCheckpoint


@dataclass(eq=False)
class _Link:
    checkpoint: PackedCheckpoint
    name: str
    is_whole: bool
    is_buffer: bool = False  # the layer's own object, and not one derived from it
    copy: Tensor | None = None  # once the view's address has been asked for

    def __deepcopy__(self, memo: Any) -> None:
        """torch.distributed.checkpoint gives its ordinary copy of a tensor deep copies of all the attributes."""


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()


def written_by(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    if operator.namespace == "c10d":  # its schemas do not say, but its names do
        return pytree.tree_leaves(args[0]) if operator._opname.endswith("_") else []
    arguments = operator._schema.arguments
    given = {argument.name: value for argument, value in zip(arguments, args, strict=False)} | kwargs
    return pytree.tree_leaves([given.get(argument.name) for argument in arguments if argument.is_write])


class CheckpointView(Tensor):
    """Has no memory of its own. Its views write through as well; its copies and pickles are ordinary tensors."""

    link: _Link

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: type["CheckpointView"], link: _Link, like: Tensor) -> "CheckpointView":
        with torch.inference_mode(False):
            view = Tensor._make_wrapper_subclass(
                cls,
                like.shape,
                like.stride(),
                like.storage_offset(),
                dtype=like.dtype,
                device=link.checkpoint.weights.data.device,
            )
        torch._C._set_throw_on_mutable_data_ptr(view)  # for C++ that goes around the dispatcher
        view.link = link
        return view

    @classmethod
    def as_buffer(cls, checkpoint: PackedCheckpoint, name: str, sizes: Sequence[int]) -> "CheckpointView":
        dtype = checkpoint.dtype if name == "scales" else torch.int32
        return cls(
            _Link(checkpoint, name, is_whole=True, is_buffer=True), torch.empty(sizes, dtype=dtype, device="meta")
        )

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if operator is torch.ops.aten.detach.default:  # so that state_dict() unpacks nothing
            link = args[0].link
            return cls(_Link(link.checkpoint, link.name, link.is_whole), args[0])
        if torch.Tag.inplace_view in operator.tags or operator.name().startswith("c10d::recv"):
            raise UnsupportedError(f"{operator.name()} cannot change a QuantizedLinear's tensor: give it a clone")
        unpacked: dict[PackedCheckpoint, dict[str, Tensor]] = {}

        def opened(view: CheckpointView) -> Tensor:
            if view.link.checkpoint not in unpacked:
                unpacked[view.link.checkpoint] = view.link.checkpoint.read()
            return view._over(unpacked[view.link.checkpoint][view.link.name])

        def linked(tensor: Tensor) -> Tensor:
            for checkpoint, tensors in unpacked.items():
                for name, whole in tensors.items():
                    if torch._C._is_alias_of(tensor, whole):  # type: ignore[attr-defined]
                        return cls(_Link(checkpoint, name, _geometry(tensor) == _geometry(whole)), tensor)
            return tensor

        plain_args, plain_kwargs = pytree.tree_map_only(cls, opened, (args, kwargs or {}))
        result = operator(*plain_args, **plain_kwargs)
        written = {view.link.checkpoint for view in written_by(operator, args, kwargs or {}) if isinstance(view, cls)}
        if written and operator.namespace == "c10d":
            boxed = result[-1] if isinstance(result, tuple) else result
            if (work := torch.distributed.Work.unbox(boxed)) is not None:
                work.wait()
        for checkpoint in written:
            checkpoint.write(unpacked[checkpoint], is_final=False)
        return pytree.tree_map_only(Tensor, linked, result)

    def followed(self) -> Tensor | None:
        """The ordinary tensor that this one is kept equal to, if any."""
        return self.link.checkpoint.followed(self.link.name) if self.link.is_whole else None

    def _over(self, whole: Tensor) -> Tensor:
        """This view of an ordinary tensor."""
        dtype, *window = _geometry(self)
        return whole.new_empty(0, dtype=dtype).set_(whole.untyped_storage(), *window)

    def _in_memory(self) -> Tensor:
        if self.link.copy is None:
            self.link.copy = self.link.checkpoint.lasting_copy(self.link.name)
        return self._over(self.link.copy)

    # Writers such as safetensors read a tensor's bytes by their address.
    def data_ptr(self) -> int:
        return self._in_memory().data_ptr()

    def untyped_storage(self) -> torch.UntypedStorage:
        if self.link.is_buffer and self.link.copy is None:  # torch.export asks, and the layer must not keep the copy
            return self.clone().untyped_storage()
        return self._in_memory().untyped_storage()

    def numpy(self, *, force: bool = False) -> Any:
        array = self.clone().numpy(force=force)
        array.flags.writeable = False  # a write would not reach the layer
        return array

    def tolist(self) -> Any:
        return self.clone().tolist()

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        raise BufferError("a QuantizedLinear's tensor has no memory to share: export a clone")

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        torch.utils.swap_tensors(self, value.detach())

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.clone())
