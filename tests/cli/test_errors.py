"""A study or data at fault: status 2, one message that names the cause, and nothing written."""

import re

import pytest

DECAY = 'equations = "dx/dt = -k*x"\nparameters.k = [0.1, 2]\n[data]\nfile = "d.csv"\ntime = "t"\n'
ROWS = "t,x\n" + "".join(f"{t},{0.6**t:.4f}\n" for t in range(12))


@pytest.fixture
def faulty(tmp_path, command):
    def run(name, rows, settings):
        (tmp_path / "s.toml").write_text(DECAY)
        (tmp_path / "d.csv").write_text(rows)
        status, out, err = command(name, tmp_path / "s.toml", *(f"--set={text}" for text in settings))
        assert (status, out) == (2, "")
        assert {path.name for path in tmp_path.iterdir()} <= {"s.toml", "d.csv", "s.out"}
        assert not (tmp_path / "s.out/results.json").exists()
        return err

    return run


@pytest.mark.quick
@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (ROWS, ["fit.adpat=exact"], "s.toml, fit: `adpat` is not a key here. Did you mean `adapt`"),
        (ROWS, ["equations=dx/dt = -k*xx"], r"line 1: `xx` is not a parameter.*\nDid you mean `x`"),
        (ROWS, ["data.file=e.csv"], "no file `e.csv`. Did you mean `d.csv`"),
        (ROWS, ["data.time=hours"], "no column `hours`"),
        (ROWS, ["parameters.k=[2, 0.1]"], r"reversed. Write \[0.1, 2\]"),
        (ROWS, ["equations=dx/dt = -k*x + __import__('os').getpid()"], "equations, line 1"),
        ("t,x\n", [], "no rows"),
        ("t,x,dose\n0,,5\n1,,5\n", ["data.jumps.x=dose"], "there are doses, but there is no measurement"),
        (ROWS + "12,inf\n", [], "line 14: `x` is infinite"),
        ("t,x\n0,1\n1,1\n2,1\n3,1\n", [], "`x` is constant"),
        ("t,x\n0,1\n1,0.5\n", [], "fewer measurements than unknowns"),
        (ROWS, ["equations=dx/dt = -k*x + net(t)", "fit.adapt=exact"], "cannot for `k`"),
        (ROWS, ["fit.latent=2", "fit.adapt=none"], 'Use "learned"'),
        (ROWS, ["split.confirm=0.01"], "seals 0 rows"),
        (ROWS, ["split.confirm=0.1"], "seals 1 row,"),
        (ROWS, ["split={confirm=0.9, validation=0}"], "not sealed: there are fewer measurements"),
    ],
    ids=lambda value: "" if value == ROWS else str(value)[:30],
)
def test_check_refuses_what_run_refuses(faulty, rows, settings, message):
    said = faulty("check", rows, settings)
    assert re.search(message, said), said
    assert faulty("run", rows, settings) == said


def test_a_model_that_is_nowhere_finite(faulty):
    assert "blows up" in faulty("run", ROWS, ["equations=x = log(-k - t)"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run lime.toml", "Did you mean `line.toml`"),
        ("run line.toml --seed -1", "--seed"),
        ("run line.toml --out line.toml/here", "not a folder"),
        ("example lynx", "lynx_hare"),
        ("explore data --regularizer norm", "no saved fit"),
        ("explore line.out --regularizer r=nrom", "Did you mean `norm`"),
        ("explore line.out --regularizer norm=corr", "already"),
        ("explore line.out --regularizer r=log(-norm)", "no finite value"),
        ("explore line.out --regularizer norm --on other", "not a series"),
        ("explore line.out --regularizer norm --on other.csv", "no file"),
        ("explore line.out --regularizer norm --on window:1", "no window"),
        ("confirm line.out --regularizer nrom", "Did you mean `norm`"),
        ("predict line.out other.csv", "no file"),
        ("predict line.out data/line.csv --with hibrid", "hybrid, theory"),
        ("predict line.out data/line.csv --at a", "NAME=VALUE"),
        ("predict line.out data/line.csv --at 3", "NAME=VALUE"),
        ("predict line.out data/line.csv --at a=nan", "finite"),
        ("predict line.out data/line.csv --at a=5", "outside its range"),
        ("predict line.out data/line.csv --at b=1", "not a fitted parameter"),
        ("predict line.out data/line.csv --set fit.adapt=none", "part of the fit"),
        ("predict line.out data/line.csv --out p.txt", ".csv or .npz"),
        ("predict line.out data/line.csv --out data/line.csv", "is the data"),
        ("predict line.out data/line.csv --out line.out/fit.npz", "in the way"),
        ("sweep line.toml --vary fit.adapt", "list of values"),
    ],
)
def test_a_wrong_argument_changes_nothing(project, command, contents, arguments, message):
    before = contents(project / "line.out")
    status, out, err = command(*arguments.split())
    assert (status, out) == (2, "")
    assert message in err
    assert contents(project / "line.out") == before
