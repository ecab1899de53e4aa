import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal as assert_same

from greyscape.data.load import load, load_new
from greyscape.study import limits
from greyscape.study.errors import StudyError
from greyscape.study.study import Study

U = np.random.default_rng(0).random((2, 4, 5, 6), np.float32)
T = np.array([1.0, 1.5, 2.0, 3.0])


def study(data, rate="D*laplacian(u)", **keys):
    keys = {"parameters": {"D": (0, 1)}, "grid": {"spacing": (0.1, 0.1)}} | keys
    return Study(equations=f"du/dt = {rate}", data=data, **keys)


def with_value(index, value):
    changed = U.copy()
    changed[index] = value
    return changed


def test_netcdf_and_every_other_source_give_the_same_fields(tmp_path):
    cube = xr.Dataset({"u": (("run", "t", "x", "y"), U)}, {"t": T})
    np.savez_compressed(tmp_path / "d.npz", u=U, t=T, settings={"never": "loaded"})
    cube.to_netcdf(tmp_path / "d4.nc", engine="h5netcdf")
    cube.to_netcdf(tmp_path / "d3.nc", engine="scipy")
    backwards = {"U": U[:, ::-1], "time": np.tile(T[::-1], (2, 1))}
    for source in (*tmp_path.iterdir(), cube, cube.transpose("t", "run", "x", "y"), backwards):
        found = load(study(source))[1]
        assert (found.labels, found.measured.dtype) == (("1", "2"), np.float32)
        assert_same(found.measured, U.reshape(8, 1, 5, 6))
        assert_same(found.time, np.tile(T - 1, 2))


def test_one_series_needs_no_axis_and_a_step_no_time():
    assert_same(load(study({"u": U[0]}, step=0.5))[1].time, [0, 0.5, 1, 1.5])


def test_inputs_are_spread_over_what_they_lack():
    data = {"u": U, "t": T, "map": U[0, 0], "pulse": T}
    found = load(study(data, "D*map*pulse", hold="pulse"))[1]
    assert_same(found.inputs[:, 0], np.broadcast_to(U[0, 0], (8, 5, 6)))
    assert_same(found.inputs[:, 1, 3, 2], np.tile(T, 2))


def test_missing_cells_are_kept_and_missing_last_frames_trimmed():
    u = with_value((0, 1, 2, 3), np.nan)
    u[1, 3] = np.nan
    found = load(study({"u": u, "t": T}))[1]
    assert (found.offsets.tolist(), np.isnan(found.measured).sum()) == ([0, 4, 7], 1)
    assert load(study({"u": U, "t": T}, where="t < 3"))[1].offsets.tolist() == [0, 3, 6]


def test_new_fields_may_have_only_a_first_frame_on_another_grid():
    fitted = study({"u": U, "t": T}, time="t")
    new = {"u": with_value((slice(None), slice(1, None)), np.nan)[..., :4], "t": T}
    assert load_new(fitted, load(fitted)[0], new).measured.shape == (8, 1, 5, 4)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"u": with_value((1, 0, 2, 2), np.nan)}, "series 2, frame 1: `u` starts from"),
        ({"u": with_value((1, 2, 0, 3), np.inf)}, r"infinite at \(1, 2, 0, 3\)"),
        ({"u": U[0, 0]}, r"must be \(series, time, x, y\)"),
        ({"u": U[..., :2]}, "too small"),
        ({"u": U * 1j}, "real numbers"),
        ({"u": U.astype(object)}, "Python objects"),
        ({"t": T[:3]}, r"the shape \(3,\) of `t` does not fit"),
    ],
)
def test_faulty_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **{"u": U, "t": T} | arrays)
    with pytest.raises(StudyError, match=message):
        load(study(tmp_path / "d.npz"))


def test_arrays_beyond_the_limit_are_refused(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "d.npz", u=U, t=T)
    monkeypatch.setattr(limits, "ARRAY_BYTES", 500)
    with pytest.raises(StudyError, match="over 500 bytes"):
        load(study(tmp_path / "d.npz"))
