"""A linear map between two layers, kept sparse unless dense products are the faster."""

import warnings
from functools import cached_property
from typing import Any

import torch
from scipy.sparse import csr_array
from torch import Tensor

_DENSE_FROM = 0.2


class Matrix:
    """Acts on rows of flat values, in their precision and on their device."""

    def __init__(self, entries: csr_array) -> None:
        self.entries = entries
        self._forms: dict[tuple[bool, torch.dtype], Tensor] = {}
        rows, columns = entries.shape
        self._dense = entries.nnz >= _DENSE_FROM * rows * columns
        self._identity = rows == columns == entries.nnz == (entries.diagonal() == 1).sum()

    @cached_property
    def sizes(self) -> "Matrix":
        """The map with the size of each coefficient."""
        return Matrix(abs(self.entries))

    def _form(self, like: Tensor, transposed: bool) -> Tensor:
        if (key := (transposed, like.dtype)) not in self._forms:
            entries = self.entries.T.tocsr() if transposed else self.entries
            if self._dense:
                form = torch.from_numpy(entries.toarray())
            else:
                entries.sort_indices()
                parts = (entries.indptr.astype("i4"), entries.indices.astype("i4"), entries.data)
                with warnings.catch_warnings(action="ignore"):  # Torch calls the format beta.
                    form = torch.sparse_csr_tensor(*map(torch.from_numpy, parts), entries.shape)  # type: ignore[call-arg, arg-type]
            self._forms[key] = form.to(like)
        return self._forms[key]

    def forward(self, rows: Tensor, transposed: bool = False) -> Tensor:
        """The map of each row."""
        if self._identity:
            return rows
        if self._dense:
            form = self._form(rows, False)
            return rows @ (form if transposed else form.T)
        return (self._form(rows, transposed) @ rows.T.contiguous()).T.contiguous()

    def backward(self, rows: Tensor) -> Tensor:
        """Coefficients on the outputs, as coefficients on the inputs."""
        return rows if self._identity else _Backward.apply(rows, self)


class _Backward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: Matrix) -> Tensor:
        ctx.matrix = matrix
        return matrix.forward(rows, transposed=True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.forward(gradient), None
