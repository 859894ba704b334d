"""Arrays from ONNX's tensors and from users' files: .npz, .npy and .pb."""

import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from refimpl.errors import Error, Unsupported
from refimpl.graph import Array, DType
from refimpl.graph.budget import require
from refimpl.graph.dtypes import ALL, as_dtype, type_text
from refimpl.graph.shapes import as_shape

FilePath: TypeAlias = str | os.PathLike[str]

_CODES = {dtype: helper.np_dtype_to_tensor_dtype(dtype) for dtype in ALL}
DTYPES: dict[int, DType] = {code: dtype for dtype, code in _CODES.items()}


def type_code(dtype: DType) -> int:
    return _CODES[dtype]


def dtype_of(code: int) -> DType:
    if code in DTYPES:
        return DTYPES[code]
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise Error(f"{code} is not one of ONNX's element types.")
    raise Unsupported(f"tensors of type {TensorProto.DataType.Name(code).lower()} are not supported")


def to_array(tensor: TensorProto) -> Array:
    dtype, shape = dtype_of(tensor.data_type), as_shape(tensor.dims)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise Error("its data is in another file, which was not read. Give the model's path instead.")
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise Error(f"its data does not fit its type, {type_text(dtype, shape)}: {error}") from None
    return _plain_bools(array)


def _plain_bools(array: Array) -> Array:
    """A file may hold any byte for true, and kernels expect 1."""
    return np.asarray(array.view(np.uint8) != 0) if array.dtype == np.bool_ else array


def read_inputs(paths: FilePath | Iterable[FilePath], names: Sequence[str]) -> dict[str, Array]:
    """The arrays in some files, by input name, in C order and native byte order. Some may be missing.

    An array goes to the input that it names: by its key in a .npz, its name in a .pb, or else its file's
    stem. The others fill the remaining inputs in order. A folder stands for its `input_N.pb` files.
    They are read before the model is loaded, as its sizes may depend on them: `input_names` gives `names`.
    """
    takes = f"the inputs are {', '.join(map(repr, names))}" if names else "there are no inputs"
    found: dict[str, Array] = {}
    nameless: list[tuple[Path, Array]] = []
    for path in _files(paths):
        for key, array in _read(path):
            name = key if key or path.stem not in names else path.stem
            if name in found:
                raise Error(f"{path}: input {name!r} is given twice.")
            if name in names:
                found[name] = array
            elif path.suffix.lower() == ".npz" and not re.fullmatch(r"(arr_\d+)?", key):
                raise Error(f"{path}: it holds {key!r}, but {takes}.")
            else:
                nameless.append((path, array))
    free = [name for name in names if name not in found]
    if len(nameless) > len(free):
        raise Error(f"{nameless[len(free)][0]}: no input is left for it: {takes}.")
    found |= {name: array for name, (_, array) in zip(free, nameless, strict=False)}
    return {name: found[name] for name in names if name in found}


def read_tensor(path: FilePath) -> Array:
    """The one array in a file."""
    entries = _read(Path(path))
    if len(entries) != 1:
        raise Error(f"{path}: it holds {len(entries)} arrays, where one is needed.")
    return entries[0][1]


def _files(paths: FilePath | Iterable[FilePath]) -> list[Path]:
    files = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        inside = path.glob("input_*.pb") if os.path.isdir(path) else ()
        files += sorted(inside, key=lambda each: (len(each.name), each.name)) or [path]
    return files


def _read(path: Path) -> list[tuple[str, Array]]:
    suffix = path.suffix.lower()
    try:
        require(path.stat().st_size, "reading it")
        if suffix == ".pb":
            tensor = TensorProto.FromString(path.read_bytes())
            if not tensor.data_type:
                raise ValueError("it holds no TensorProto.")
            entries = [(tensor.name, to_array(tensor))]
        elif suffix in (".npy", ".npz"):
            entries = _read_numpy(path)
        else:
            raise Error("arrays are read from .npz, .npy and .pb files, or a folder of input_N.pb files.")
        return [(name, _native(array)) for name, array in entries]
    except Error as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}.") from None
    except (
        DecodeError,
        EOFError,
        MemoryError,
        OverflowError,
        RuntimeError,
        ValueError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if "pickle" in str(error):
            raise Error(
                f"{path}: it holds a pickle or is no numpy file. Pickles can run code, and are never read. "
                "Save arrays of numbers with numpy.save or numpy.savez."
            ) from None
        raise Error(f"{path}: it is truncated, or not a {suffix} file: {error}") from None


def _read_numpy(path: Path) -> list[tuple[str, Array]]:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return [("", loaded)]
        if others := [name for name in loaded.zip.namelist() if not name.endswith(".npy")]:
            raise Error(f"it holds {others[0]!r}, which is no array. Save the arrays with numpy.savez.")
        require(sum(member.file_size for member in loaded.zip.infolist()), "unpacking it")
        return [(key, np.asarray(loaded[key])) for key in loaded.files]


def _native(array: Array) -> Array:
    if array.dtype == np.dtype("V2"):  # how numpy saves bfloat16
        array = array.view(as_dtype("bfloat16"))
    return _plain_bools(np.require(array, as_dtype(array.dtype), ["C", "A"]))
