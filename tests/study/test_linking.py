import pickle

import numpy as np
import pytest

from greyscape.study.errors import StudyError
from greyscape.study.expressions import evaluate, functions
from greyscape.study.formulas import parse, show
from greyscape.study.linking import link
from greyscape.study.regularizers import parse_regularizer
from greyscape.study.study import Study

FALL = "dh/dt = v; dv/dt = -a"
SIR = "dS/dt = -a*S*I; dI/dt = a*S*I - b*I; dR/dt = b*I"


def system(equations, columns, fitted="a", known=None, **keys):
    parameters = dict.fromkeys(fitted.split(), (0.5, 2)) | (known or {})
    study = Study(equations=equations.replace(";", "\n"), parameters=parameters, **keys)
    return link(study, {name: name for name in columns.split()})


@pytest.mark.parametrize(
    ("equations", "columns", "fixed", "carriers"),
    [
        (FALL, "h", "h v", "v"),
        ("dh/dt = v; dv/dt = w; dw/dt = -a", "h", "h v w", "w"),
        ("dh/dt = v + net(); dv/dt = -a", "h", "h", "h"),
        ("dx/dt = v; dv/dt = -a*sin(x); c = cos(x)", "c", "x v", "v"),
        ("dx/dt = -r; dz/dt = r - z; r = a*x", "z", "z", "z"),
        ("dx/dt = -a*x; y = x/a", "y", "", "y"),
        ("dx/dt = -a*x; dz/dt = x; y = x + z", "y", "", "y"),
        ("dx/dt = -a*x; dz/dt = x; y = x + z", "y z", "x z", "x"),
        ("base = a*x; y = base", "x y", "", "y"),
    ],
)
def test_default_nets_go_where_the_data_can_tell_them(equations, columns, fixed, carriers):
    found = system(equations, columns).equations
    assert (found.fixed, found.carriers) == (tuple(fixed.split()), tuple(carriers.split()))
    assert tuple(net.home for net in found.nets) == found.carriers


def test_what_nets_see():
    found = system(
        "dx/dt = -a*x + u + delay(w, lag) + net() + net(r, t, 2*x); r = x^2; lag = 2*a", "x u w"
    ).equations
    assert [[show(arg) for arg in net.sees] for net in found.nets] == [
        ["x", "u", "delay(w, 2*a)"],
        ["r", "t", "2*x"],
    ]
    assert [node.value for node in found.rates[0].walk() if node.op == "net"] == [0, 1]
    assert system("y = a*t", "y").equations.nets[0].sees == (parse("t"),)


@pytest.mark.parametrize(
    ("rate", "order", "reach"),
    [
        ("a*u", 2, 1),
        ("a*laplacian(u)", 4, 2),
        ("a*laplacian(L); L = laplacian(u)", 2, 2),
        ("a*laplacian(u) + net(u)", 2, 0),
        ("a*laplacian(u) + net(u, reach=3)", 2, 3),
    ],
)
def test_reach_on_a_grid(rate, order, reach):
    found = system(f"du/dt = {rate}", "u", grid={"spacing": 0.1, "order": order})
    assert found.equations.nets[0].reach == reach
    assert [name for name, _, _ in found.regularizers] == ["norm", "corr", "spatial"]


@pytest.mark.parametrize(
    ("equations", "columns", "conserved"),
    [
        (SIR, "I", "S + I + R"),
        ("dA/dt = -2*a*A^2 + 2*b*B; dB/dt = a*A^2 - b*B", "A B", "A + 2*B"),
        ("dS/dt = -r; dI/dt = r - b*I; dR/dt = b*I; r = a*S*I*exp(net(S))", "I", None),
        ("dx/dt = a*x - x*y; dy/dt = x*y - b*y", "x y", None),
    ],
)
def test_a_net_that_breaks_a_conserved_sum_is_noted(equations, columns, conserved):
    notes = system(equations, columns, "a b").notes
    assert [note.partition(",")[0] for note in notes] == [f"The theory conserves {conserved}"] * bool(
        conserved
    )


def test_lines_continue_and_come_in_any_order():
    found = system("y = (R0 +  # first;  z); z = µ*x; R0 = a/c", "x y", "a μ", {"c": 2})
    assert [name for name, _ in found.equations.definitions][-1] == "y"
    assert found.derived == ("R0",)
    assert found.lines[:2] == ("y = R0 + z + net()", "z = μ*x")


def test_ranges_and_constants_stay_out_of_the_equations():
    one, other = (system("y = a*x + c", "x y", known={"c": c}) for c in (1, 2))
    assert one.equations == other.equations
    assert hash(one.equations) == hash(other.equations)


@pytest.mark.parametrize(("ends", "log"), [((0.07, 0.7), True), ((1, 9), False), ((0, 100), False)])
def test_a_positive_range_of_tenfold_is_log(ends, log):
    assert system("y = a*x", "x y", "", {"a": ends}).parameters[0].log is log


def test_starts():
    initial = {"S": "N - I", "I": "2*a", "R": [0, 1]}
    found = system(SIR, "I N", "a b", initial=initial).initial
    assert [show(start.formula) for start in found[:2]] == ["N - 2*a", "2*a"]
    assert (found[2].kind, found[2].low, found[2].high) == ("estimated", 0, 1)


@pytest.mark.parametrize(
    ("equations", "columns", "start", "written"),
    [
        ("V = a*WT", "x WT D", "D/V", "D/(a*WT)"),
        ("V = a*size; size = WT/70", "x WT D", "D/V", "D/(a*(WT/70))"),
        ("V = a*exp(t)", "x", "V", "a*exp(t)"),
        ("dz/dt = -z; V = a*z", "x z", "V", "a*z"),
        ("V = a*WT", "x WT V", "1/V", "1/V"),
        ("y = x/a", "y", "a*y", "a*y"),
    ],
)
def test_a_start_writes_out_the_defined_names_that_have_no_column(equations, columns, start, written):
    found = system(f"dx/dt = -x; {equations}", columns, initial={"x": start})
    assert found.initial[0].formula == parse(written)


@pytest.mark.parametrize(
    ("definition", "message"),
    [("a + net(u)", "needs a net"), ("delay(u, a)", "needs a delay"), ("a*u*x", "in terms of itself")],
)
def test_a_start_cannot_use_what_only_a_run_gives(definition, message):
    with pytest.raises(StudyError, match=message):
        system(f"dx/dt = -V*x; V = {definition}", "x u", initial={"x": "V"})


def test_regularizers_are_written_out():
    regularizers = {"both": "small*corr", "small": "norm + half"}
    found = system(
        f"{FALL}; half = a/2", "h", regularizers=regularizers, analysis={"estimate_with": "norm_where(v=0)"}
    )
    assert {name: show(tree) for name, _, tree in found.regularizers} == {
        "norm": "norm",
        "corr": "corr",
        "both": "(norm + a/2)*corr",
        "small": "norm + a/2",
        "norm_where(v=0)": "norm_where(v=0)",
    }
    assert show(parse_regularizer("small + dependence(h)", found)) == "norm + a/2 + dependence(h)"


DOUBLING = "; ".join(["d0 = a", *(f"d{i + 1} = d{i} + d{i}" for i in range(200))])


def test_definitions_that_double_are_never_written_out():
    assert len(system(f"{DOUBLING}; dx/dt = d200*z; dz/dt = -x", "x").derived) == 201


@pytest.mark.parametrize(
    ("equations", "columns", "keys", "message"),
    [
        (
            "y = a*x;z = gama",
            "x y",
            {"known": {"gamma": 1}},
            "line 2: `gama` is not a .*\nDid you mean `gamma`",
        ),
        ("y = a*day", "y", {"time": "day"}, "write `t`"),
        ("y = a*x", "x", {}, "nothing is measured"),
        ("y = x; z = a", "x y", {}, "no equation .* uses `a`"),
        ("y = a*x; z = net()", "x y", {}, "its net cannot be fitted"),
        ("y = net(a*x)", "x y", {}, "no theory is left"),
        ("dx/dt = a*r; r = x*net(x)", "x", {}, r"base \+ net\(base, x\)"),
        ("y = a/net(x)", "x y", {}, "no theory is left"),
        ("dx/dt = a*delay(x, 1)", "x", {}, "only an input can be delayed"),
        ("dx/dt = a*delay(u, x)", "x u", {}, "cannot vary"),
        ("dx/dt = a*delay(u, -2)", "x u", {}, "can be negative"),
        ("dx/dt = delay(u, lag); lag = a - 1", "x u", {}, r"can be negative \(-0.5\)"),
        ("dx/dt = a*delay(u, lag)", "x u", {"known": {"lag": (-1, 3)}}, r"can be negative \(-1\)"),
        ("dx/dt = a*delay(u, lag)", "x u", {"known": {"lag": -3}}, "can be negative"),
        ("y = a*x", "x y", {"fit": {"latent": 2}}, "windows of an ODE"),
        (FALL, "h", {"fit": {"latent": 2, "adapt": "none"}}, 'Use "learned"'),
        ("dx/dt = a*laplacian(x)", "x", {}, "needs a grid"),
        ("dx/dt = a*diff(x, 1)", "x", {"grid": {"spacing": [1]}}, "no axis 1"),
        (FALL, "h", {"grid": {"spacing": [1]}}, "the field `v` is hidden"),
        (FALL, "h", {"initial": {"v": "measured"}}, "`v` has no column"),
        (FALL, "h", {"initial": {"h": "mesured"}}, "Did you mean `measured`"),
        (FALL, "h", {"initial": {"h": "v"}}, "first value is not known"),
        (FALL, "h", {"initial": {"h": "v", "v": "h"}}, "in terms of itself"),
        (FALL, "h", {"initial": {"H": 0}}, "not a state. Did you mean `h`"),
        (FALL, "h", {"noise": {"v": "log"}}, "not a measured name"),
        (FALL, "h", {"hold": ["v"]}, "not an input"),
        (FALL, "h", {"regularizers": {"r": "nrom"}}, "regularizers.r: .*Did you mean `norm`"),
        (FALL, "h", {"regularizers": {"r": "r + 1"}}, "in terms of itself"),
        (FALL, "h", {"regularizers": {"norm": "corr"}}, "already has a meaning"),
        (FALL, "h", {"regularizers": {"r": "dependence(a)"}}, "not a state or an input"),
        (FALL, "h", {"regularizers": {"r": "norm_where(v=norm)"}}, "formulas of parameters"),
        (FALL, "h", {"analysis": {"estimate_with": "spatial"}}, r"needs a \[grid\]"),
        (FALL, "h", {"fit": {"penalty": {"regularizer": "x", "weight": 1}}}, "fit.penalty"),
        (f"{FALL}; {DOUBLING}", "h", {"regularizers": {"r": "d200"}}, "too large"),
        ("y = a*x", "x y", {"windows": {"length": 2}}, "needs states"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_inconsistent_study_is_refused(equations, columns, keys, message):
    with pytest.raises(StudyError, match=message):
        system(equations, columns, **keys)


def spring(x, theta):
    return {"x": x["v"], "v": -theta["k"] * x["x"] / theta["m"] + x["u"] + x["t"]}


def scaled(theory, net, x):
    return {key: theory[key] * np.exp(net[key]) + x["u"] for key in theory}


@pytest.mark.parametrize(("combine", "expected"), [(None, [2.1, 5.7]), (scaled, [5.21034, 9.71771])])
def test_callables_become_ordinary_equations(combine, expected):
    keys = {"states": ["x", "v"], "inputs": ["u"], "parameters": {"k": (1, 5), "m": 2}}
    study = Study(theory=spring, combine=combine, **keys)
    found, again = (
        link(s, {n: n for n in "xvu"}).equations for s in (study, pickle.loads(pickle.dumps(study)))
    )
    assert (found, hash(found)) == (again, hash(again))
    assert [(net.home, net.bare) for net in found.nets] == [("x", True), ("v", True)]
    values = {"x": 1.0, "v": 2.0, "u": 3.0, "t": 4.0, "k": 3.0, "m": 2.0}
    special = {"net": lambda node: 0.1 * (node.value + 1)}
    rates = [evaluate(rate, values, functions(np), special) for rate in found.rates]
    assert rates == pytest.approx(expected, rel=1e-5)


def test_a_callable_that_lacks_a_result_says_so():
    study = Study(theory=lambda x, theta: {}, outputs=["y"], parameters={"a": (0, 1)})
    formula = link(study, {"y": "y"}).equations.definitions[0][1]
    with pytest.raises(StudyError, match="no `y`"):
        evaluate(formula, {"t": 0, "a": 0}, functions(np))
