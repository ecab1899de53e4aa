"""Named arrays: .npz, MATLAB and NetCDF files, xarray data sets and dicts."""

import math
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from greyscape.data.failures import reading
from greyscape.data.table import Column, check_size, folded, tidy
from greyscape.study import limits
from greyscape.study.errors import StudyError, listed, quoted
from greyscape.study.schema import DataSpec


@dataclass(frozen=True, eq=False)
class Arrays:
    values: dict[str, np.ndarray]
    dims: dict[str, tuple[str, ...]]
    """The names of each array's axes, if the source has them."""


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".mat", ".nc", ".nc4", ".cdf", ".netcdf")


def read_arrays(path: Path, wanted: Collection[Column]) -> Arrays:
    """The arrays of a file. One of Python objects is never loaded, since that could run code."""
    if path.suffix.lower() == ".mat":
        return _read_matlab(path, wanted)
    if path.suffix.lower() == ".npz":
        with reading(path.name, ".npz file"), zipfile.ZipFile(path) as archive:
            names = {folded(str(column)) for column in wanted}
            values, total = {}, 0
            for item in archive.namelist():
                key = item.removesuffix(".npy")
                with archive.open(item) as file:
                    old = np.lib.format.read_magic(file) == (1, 0)
                    header = (
                        np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
                    )
                    shape, _, dtype = header(file)
                    total += math.prod(shape) * dtype.itemsize
                    check_bytes(total, path.name)
                    if dtype.hasobject and folded(key) in names:
                        raise StudyError(
                            f"{path.name}: {quoted(key)} holds Python objects, which are never loaded.\n"
                            "Save it as a plain array, with NaN where series differ in length."
                        )
                    if not dtype.hasobject:
                        file.seek(0)
                        values[tidy(key)] = np.lib.format.read_array(file, allow_pickle=False)
            return Arrays(values, {})
    with reading(path.name, "NetCDF file", extra="netcdf"):
        import xarray

        with path.open("rb") as file:
            engine = "scipy" if file.read(3) == b"CDF" else "h5netcdf"
        with xarray.open_dataset(path, engine=engine, decode_timedelta=False) as dataset:
            return arrays_of(dataset, path.name)


def _read_matlab(path: Path, wanted: Collection[Column]) -> Arrays:
    """Its numeric arrays, a struct's fields too. A workspace has all sorts, so those that fit none that the
    study wants are passed over."""
    from scipy import io

    with reading(path.name, "MATLAB file"):
        if io.matlab.matfile_version(path)[0] > 1:
            raise StudyError(f"{path.name}: a MATLAB file of version 7.3 is not read. Save it with -v7.")
        check_bytes(8 * sum(math.prod(shape) for _, shape, _ in io.whosmat(path)), path.name)
        variables = io.loadmat(path, simplify_cells=True)
    structs = {key: value for key, value in variables.items() if isinstance(value, dict)}
    fields = [(f"{key}.{name}", name, own) for key, value in structs.items() for name, own in value.items()]
    names = [*variables, *(name for _, name, _ in fields)]
    variables |= {name if names.count(name) == 1 else whole: own for whole, name, own in fields}
    numeric = (int, float, np.ndarray)
    values = {tidy(key): np.asarray(own) for key, own in variables.items() if isinstance(own, numeric)}
    values = {key: own for key, own in values.items() if own.dtype.kind in "biuf"}
    asked = {folded(str(column)) for column in wanted}
    shapes = {own.shape for key, own in values.items() if folded(key) in asked}
    shapes = shapes or {max(values.values(), key=np.size, default=np.zeros(0)).shape}
    return Arrays({key: own for key, own in values.items() if own.shape in shapes}, {})


def check_bytes(size: int, place: str) -> None:
    if size > limits.ARRAY_BYTES:
        raise StudyError(f"{place}: the arrays take over {limits.ARRAY_BYTES:,} bytes. Use fewer series.")


def arrays_of(source: Any, place: str) -> Arrays:
    """The arrays of an xarray data set, a dict or a structured array."""
    if isinstance(source, Arrays):
        return source
    if hasattr(source, "to_dataset") and source.name is not None:
        source = source.to_dataset()
    if hasattr(source, "data_vars"):
        check_bytes(source.nbytes, place)
        variables = {tidy(key): variable for key, variable in source.variables.items()}
        return Arrays(
            {key: variable.to_numpy() for key, variable in variables.items()},
            {key: tuple(map(tidy, variable.dims)) for key, variable in variables.items()},
        )
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {key: source[key] for key in source.dtype.names}
    if not isinstance(source, Mapping):
        raise StudyError(
            f"{place}: a {type(source).__name__} has no named columns or arrays to read here.\n"
            "Give a path, an xarray data set, a dict of arrays or, without a grid, a pandas frame."
        )
    with reading(place, "arrays"):
        return Arrays({tidy(key): _unmasked(value) for key, value in source.items()}, {})


def _unmasked(source: Any) -> np.ndarray:
    """A plain array, in which whatever NumPy masked is missing."""
    values = np.ma.asarray(source)
    if not np.ma.is_masked(values):
        return np.asarray(values)
    kind = values.dtype.kind
    gap = np.array("NaT", values.dtype) if kind in "Mm" else np.nan if kind in "biuf" else ""
    return np.where(values.mask, gap, values.data if kind in "Mmbiuf" else values.data.astype(str))


def spread(values: np.ndarray, dims: tuple[str, ...], sizes: Mapping[str, int]) -> np.ndarray:
    """An array whose axes are `dims`, repeated along the others of `sizes`, and in their order."""
    values = values.transpose([dims.index(dim) for dim in sizes if dim in dims])
    shape = [size if dim in dims else 1 for dim, size in sizes.items()]
    return np.broadcast_to(values.reshape(shape), tuple(sizes.values()))


def axes_by_shape(
    arrays: Arrays, key: str, sizes: Mapping[str, int], time: str | None
) -> list[tuple[str, ...]]:
    """The ways in which an array's shape fits `sizes`, which are the series, the time and any grid."""
    series, rows, *grid = sizes
    options = [(series, rows, *grid), (rows, *grid), (series, rows), (rows,), (series,), ()]
    options += [(*grid,), (series, *grid)]
    options = [(rows,), (series, rows)] if key == time else list(dict.fromkeys(options))
    return [dims for dims in options if tuple(sizes[dim] for dim in dims) == arrays.values[key].shape]


def flattened(arrays: Arrays, data: DataSpec, place: str) -> tuple[pd.DataFrame, int | None]:
    """Arrays of the shapes (rows) or (series, time) as a table, and the column of its series, if any."""
    values, dims = arrays.values, dict(arrays.dims)
    if not values:
        raise StudyError(f"{place}: there are no arrays. Give one for each measured name.")
    widest = max(values, key=lambda key: (values[key].ndim, values[key].size))
    if values[widest].ndim not in (1, 2):
        raise StudyError(
            f"{place}: {quoted(widest)} has the shape {values[widest].shape}.\n"
            "Give it the shape (rows) or (series, time), or add a [grid] table for fields."
        )
    time = next((key for key in values if folded(key) == folded(str(data.time))), None)
    if dims:
        sizes = dict(zip(dims[widest], values[widest].shape, strict=True))
        last = dims[time][-1:] if time else ()
        sizes = dict(sorted(sizes.items(), key=lambda item: item[0] in last))
    else:
        sizes = dict(zip(("series", "time"), (1, *values[widest].shape)[-2:], strict=True))
        for key in values:
            fits = axes_by_shape(arrays, key, sizes, time)
            if not fits:
                shapes = listed(f"{key} {value.shape}" for key, value in values.items())
                raise StudyError(
                    f"{place}: the arrays' shapes do not agree: {shapes}.\n"
                    "Give each the shape (rows), or (series, time)."
                )
            dims[key] = fits[-1] if key in data.series else fits[0]
    check_size(math.prod(sizes.values()), len(values), place)
    columns = {k: spread(v, dims[k], sizes).ravel() for k, v in values.items() if set(dims[k]) <= set(sizes)}
    frame = pd.DataFrame({key: v.astype(str) if v.dtype.kind in "SV" else v for key, v in columns.items()})
    if values[widest].ndim == 1 or not (time or data.step):
        return frame, None
    outer, (count, length) = next(iter(sizes)), sizes.values()
    if outer not in frame:
        frame[outer] = np.repeat(np.arange(1, count + 1), length)
    return frame, list(frame).index(outer)
