"""Arrays from ONNX's tensors and from users' files: .npz, .npy and .pb."""

import io
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from refimpl.errors import Error, Unsupported
from refimpl.files import FilePath
from refimpl.graph import Array, DType
from refimpl.graph.budget import require
from refimpl.graph.dtypes import ALL, NARROW, RAW_BYTES, as_dtype, type_text
from refimpl.graph.shapes import as_shape

_E5M2 = b"'descr': '<f1'"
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


def read_tensor(path: FilePath) -> Array:
    """The one array in a file."""
    entries = read_arrays(Path(path))
    if len(entries) != 1:
        raise Error(f"{path}: it holds {len(entries)} arrays, where one is needed.")
    return entries[0][1]


def read_arrays(path: Path) -> list[tuple[str, Array]]:
    """Each array in a file, with its name there if it has one."""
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
            raise Error(
                "arrays are read from .npz, .npy and .pb files, or a folder of input_N.pb or .npy files."
            )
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
        if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
            return [("", _read_npy(file))]
        file.seek(0)
        loaded = np.load(file, allow_pickle=False)  # which closes the archive when it is dropped
        archive = loaded.zip
        if others := [name for name in archive.namelist() if not name.endswith(".npy")]:
            raise Error(f"it holds {others[0]!r}, which is no array. Save the arrays with numpy.savez.")
        require(sum(member.file_size for member in archive.infolist()), "unpacking it")
        return [(name.removesuffix(".npy"), _read_npy(archive.open(name))) for name in archive.namelist()]


def _read_npy(file: IO[bytes]) -> Array:
    """numpy saves float8_e5m2 under a type that it cannot read."""
    file.seek(0)
    is_e5m2 = _E5M2 in file.read(64)
    file.seek(0)
    if not is_e5m2:
        return np.asarray(np.lib.format.read_array(file, allow_pickle=False))
    return _read_npy(io.BytesIO(file.read().replace(_E5M2, b"'descr': '|u1'", 1))).view("float8_e5m2")


def write_npy(file: IO[bytes], array: Array) -> None:
    """As numpy.save, but with a narrow type's name, which numpy reads once ml_dtypes is imported."""
    if array.dtype not in NARROW:
        return np.save(file, array, allow_pickle=False)
    header = {"descr": array.dtype.name, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(file, header)
    file.write(array.tobytes())


def _native(array: Array) -> Array:
    if array.dtype == RAW_BYTES:
        return np.require(array, requirements="C")
    if array.dtype == np.dtype("V2"):  # how numpy saves bfloat16
        array = array.view(as_dtype("bfloat16"))
    return _plain_bools(np.require(array, as_dtype(array.dtype), ["C", "A"]))
