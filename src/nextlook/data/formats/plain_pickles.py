"""Read a pickle of plain values and byte arrays, without running any code that it names."""

import io
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray


class _Described:
    """Stands in for a NumPy array or type. NumPy's own constructors can be made to read any memory."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _latin_bytes(text: str, _: str) -> bytes:
    """How Python 3 writes bytes in the older protocols."""
    return text.encode("latin-1")


_ALLOWED: dict[tuple[str, str], Any] = {
    ("_codecs", "encode"): _latin_bytes,
    ("numpy", "ndarray"): _Described,
    ("numpy", "dtype"): _Described,
    **{
        (f"numpy.{core}.{module}", name): _Described
        for core in ("core", "_core")
        for module, name in (("multiarray", "_reconstruct"), ("numeric", "_frombuffer"))
    },
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not plain data")
        return _ALLOWED[module, name]


def read_table(content: bytes) -> dict[str, Any]:
    """A pickled dict, with text for keys. Its arrays are left for `as_bytes`."""
    table = _Unpickler(io.BytesIO(content), encoding="bytes").load()
    return {key.decode() if isinstance(key, bytes) else key: value for key, value in table.items()}


def as_bytes(array: _Described) -> NDArray[np.uint8]:
    if array.state is None:
        content, kind, shape, order = array.arguments
    else:
        _, shape, kind, is_fortran, content = array.state
        order = "F" if is_fortran else "C"
    if kind.arguments[0] not in ("u1", b"u1"):
        raise ValueError("its pixels are not bytes")
    return np.frombuffer(content, np.uint8).reshape(shape, order=order)
