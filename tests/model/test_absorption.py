"""When the exact adaptation is valid, and when nets are restricted, read off the equations."""

import pytest

from greyscape.model.absorption import absorbed, restricted
from greyscape.model.structure import hybrid
from greyscape.study.linking import link
from greyscape.study.study import Study

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("equations", "measured", "exact", "is_restricted"),
    [
        ("dx/dt = v; dv/dt = -a*sin(x) - b*v", "x v", "a b", False),
        ("dx/dt = v; dv/dt = -a*sin(x) - b*v", "x", "a b", False),
        ("dx/dt = v; dv/dt = -a*sin(x) - b*v + net(v)", "x v", "b", True),
        ("dx/dt = v; dv/dt = -a - b*x + v*net(x, v)", "x v", "", True),
        ("dx/dt = a*v; dv/dt = -b*x + net()", "x v", "b", True),
        ("dx/dt = -a*x; dv/dt = a*x - b*v", "v", "", True),
        ("dx/dt = -a*x + net(); y = b*x", "x y", "a", False),
        ("r = a*x*exp(net(x)); dx/dt = -r; dv/dt = r - b*v", "x v", "", True),
        ("y = a*sin(x + b)", "x y", "a b", False),
        ("y = a*x + b*z + net(x)", "x y z", "a", True),
    ],
)
def test_what_the_nets_absorb(equations, measured, exact, is_restricted):
    study = Study(equations=equations.replace("; ", "\n"), parameters={"a": (1, 2), "b": (1, 2)}, time="t")
    system = link(study, {name: name for name in measured.split()})
    assert [
        name for name, valid in zip("ab", absorbed(system, hybrid(system)), strict=True) if valid
    ] == exact.split()
    assert restricted(hybrid(system)) == is_restricted
