"""A model as SBML Level 3 Version 2: each state is a species with a rate rule, in a compartment of size 1."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from greyscape.export.formulas import LOGIC, Formulas, identifiers, without
from greyscape.study.errors import StudyError, harmless
from greyscape.study.expressions import Expr, number

MARK = "<!-- A model that greyscape fitted. -->"
_SBML, _MATHML = "http://www.sbml.org/sbml/level3/version2/core", "http://www.w3.org/1998/Math/MathML"
_TIME, _XHTML = "http://www.sbml.org/sbml/symbols/time", "http://www.w3.org/1999/xhtml"
_COMPARISONS = {"<": "lt", "<=": "leq", ">": "gt", ">=": "geq", "==": "eq", "!=": "neq"}
_OPERATORS = {"+": "plus", "-": "minus", "neg": "minus", "*": "times", "/": "divide", "^": "power"}
_OPERATORS |= {"log": "ln", "sqrt": "root", "ceil": "ceiling"} | _COMPARISONS
_OPERATORS |= {f"a{own}": f"arc{own}" for own in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_LACKING = (*LOGIC, "sigmoid", "softplus", "expm1", "log1p", "log2", "log10", "sign", "mod", "hypot", "atan2")
_SPACE = "space"


def _write(parent: Element, node: Expr, names: dict[str, str], *, condition: bool = False) -> None:
    """SBML tells a truth from a number, so each is turned into the other where it must be."""
    if condition and node.op not in _COMPARISONS:
        node = Expr("!=", (node, number(0)))
    elif not condition and node.op in _COMPARISONS:
        node = Expr("where", (node, number(1), number(0)))
    if node.op == "number":
        mantissa, _, exponent = repr(node.value).partition("e")
        written = SubElement(parent, "cn", {"type": "e-notation"} if exponent else {})
        written.text = mantissa
        if exponent:
            SubElement(written, "sep").tail = str(int(exponent))
    elif node.op == "name" and node.value == "t":
        SubElement(parent, "csymbol", encoding="text", definitionURL=_TIME).text = "time"
    elif node.op == "name":
        SubElement(parent, "ci").text = names[node.value]
    elif node.op == "where":
        piece = SubElement(pieces := SubElement(parent, "piecewise"), "piece")
        _write(piece, node.args[1], names)
        _write(piece, node.args[0], names, condition=True)
        _write(SubElement(pieces, "otherwise"), node.args[2], names)
    else:
        SubElement(applied := SubElement(parent, "apply"), _OPERATORS.get(node.op, node.op))
        for arg in node.args:
            _write(applied, arg, names)


def document(model: Formulas) -> str:
    if model.networks:
        raise StudyError("SBML has no networks. Export the theory or the explanation, or choose .py or .m.")
    model, names = model.rewritten(without(_LACKING)), identifiers(model.names, (_SPACE, "time", "fitted"))
    root = Element("sbml", xmlns=_SBML, level="3", version="2")
    own = SubElement(root, "model", id="fitted", name=harmless(model.title))
    notes = SubElement(SubElement(own, "notes"), "body", xmlns=_XHTML)
    for remark in model.remarks:
        SubElement(notes, "p").text = remark
    SubElement(
        SubElement(own, "listOfCompartments"),
        "compartment",
        id=_SPACE,
        size="1",
        spatialDimensions="3",
        constant="true",
    )
    species, parameters, rules = (
        SubElement(own, f"listOf{kind}") for kind in ("Species", "Parameters", "Rules")
    )
    flags = dict.fromkeys(("hasOnlySubstanceUnits", "boundaryCondition", "constant"), "false")
    for key, value in model.start.items():
        SubElement(
            species,
            "species",
            flags,
            id=names[key],
            name=key,
            compartment=_SPACE,
            initialConcentration=repr(value),
        )
    for key, value in (model.parameters | model.inputs).items():
        SubElement(parameters, "parameter", id=names[key], name=key, value=repr(value), constant="true")
    for key in model.definitions:
        SubElement(parameters, "parameter", id=names[key], name=key, constant="false")
    for kind, formulas in (
        ("assignmentRule", model.definitions.items()),
        ("rateRule", zip(model.start, model.rates, strict=True)),
    ):
        for key, formula in formulas:
            _write(
                SubElement(SubElement(rules, kind, variable=names[key]), "math", xmlns=_MATHML),
                formula,
                names,
            )
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{MARK}\n{ElementTree.tostring(root, "unicode")}\n'
