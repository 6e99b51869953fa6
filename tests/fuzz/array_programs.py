"""Random array programs for the compiling back ends, in NumPy or in torch.

They have views, writes, errors, special values, and numbers and sizes that change. A value is
*exact* if every step to it is rounded correctly. Only such values are compared, rounded or divided
by, so a difference in the last digits can't grow.
"""

from typing import NamedTuple

MATRIX, ROW, COLUMN, NUMBER = "nm", "m", "n1", ""
SMOOTH = ["xp.tanh({})", "xp.sin({})", "xp.exp(-abs({}))", "({}) ** 3"]
KEEP_EXACT = ["(-{})", "abs({})", "(({}) ** 2)", "xp.clip({}, 0.0, 2.0)", "({} + 0.0)", "({} * 1)"]
NEED_EXACT = [
    "xp.floor({})",
    "xp.floor({} / 49)",
    "xp.sqrt({})",
    "(1 / {})",
    "(({} + 2.0**52) - 2.0**52)",
]
ROUGH = ["xp.log({})", "xp.log2({})"]
ARITHMETIC = ["({} + {})", "({} - {})", "({} * {})", "({} * {})"]
DECISIONS = [
    "xp.maximum({0}, {1})",
    "xp.minimum({0}, {1})",
    "xp.where({0} > {1}, {0}, 2 * {1})",
    "({0} / {1})",
]
WITH_NUMBER = ["({} * k)", "(k * {})", "({} + k)", "(k - {})", "({} * i)", "({} * 49)"]


class Term(NamedTuple):
    text: str
    shape: str
    is_exact: bool = True


class Program(NamedTuple):
    source: (
        str  # of `program(a, b, w, k, i, order, log)`, which needs the globals `xp` and `graphlift`
    )
    exact: list  # for each result


def _joined(one, other):
    shapes = {one, other} - {NUMBER}
    return MATRIX if len(shapes) > 1 else next(iter(shapes), NUMBER)


class _Writer:
    def __init__(self, rng, is_torch):
        self.rng, self.is_torch, self.count = rng, is_torch, 0
        self.terms = [Term("a", MATRIX), Term("b", MATRIX), Term("w", ROW)]

    def variable(self, shape=None, is_exact=False):
        terms = [
            one for one in self.terms if shape in (None, one.shape) and one.is_exact >= is_exact
        ]
        return self.rng.choice(terms[-4:] if self.rng.random() < 0.6 else terms)

    def expression(self, depth, is_exact=False):
        rng = self.rng
        if not depth:
            return self.variable(is_exact=is_exact)
        kind = rng.choice("kkaaaandd" + "ssr" * (not is_exact))
        x = self.expression(depth - 1, is_exact or kind in "ndr")
        if kind in "ad":
            y = self.expression(rng.randrange(depth), is_exact or kind == "d")
            text = rng.choice(ARITHMETIC if kind == "a" else DECISIONS).format(x.text, y.text)
            if self.is_torch and text.startswith(("xp.maximum", "xp.minimum")):
                text = f"({text} + 0.0)"  # Of 0.0 and -0.0, torch itself gives either, by the size.
            return Term(text, _joined(x.shape, y.shape), x.is_exact and y.is_exact)
        forms = {"k": KEEP_EXACT + WITH_NUMBER, "n": NEED_EXACT, "s": SMOOTH, "r": ROUGH}[kind]
        return Term(rng.choice(forms).format(x.text), x.shape, x.is_exact and kind in "kn")

    def matrix(self, is_exact=False):
        x = self.expression(self.rng.randrange(3), is_exact)
        return x if x.shape == MATRIX else x._replace(text=f"({x.text} * b)", shape=MATRIX)

    def define(self, term):
        self.count += 1
        self.terms.append(term._replace(text=f"v{self.count}"))
        return [f"v{self.count} = {term.text}"]

    def reduction(self):
        x, name = self.matrix(), self.rng.choice(["sum", "sum", "mean", "amax", "amin"])
        axis, shape = self.rng.choice([("", NUMBER), (", 0", ROW), (", 1, keepdims=True", COLUMN)])
        return self.define(Term(f"xp.{name}({x.text}{axis})", shape, False))

    def view(self):
        x = self.variable(MATRIX)
        forms = [("{}[0]", ROW), ("{}[i]", ROW), ("{}[:, :1]", COLUMN), ("{}.T.T", MATRIX)]
        forms += [("{}[order]", MATRIX), ("{}[...]", MATRIX)]
        forms += [("{}.detach()" if self.is_torch else "{}[::-1]", MATRIX)]
        form, shape = self.rng.choice(forms)
        return self.define(Term(form.format(x.text), shape, x.is_exact))

    def write(self):
        """Exact values go everywhere, since any variable may be a view of the target."""
        target, x = self.variable(MATRIX).text, self.matrix(is_exact=True).text
        x = f"({x} * 2)" if self.is_torch else x  # It refuses operands that overlap.
        forms = ["{0} += {1}", "{0} *= {1}", "{0}[...] = {1}", "{0}[1:] = {1}[:-1]", "{0} += k"]
        forms += ["{0}[i] = {1}[0]", "{0}[order] = {1}", "{0}[:, 0] -= 1", "{0}[b > 1] = 0.5"]
        return [self.rng.choice(forms).format(target, x)]

    def guarded(self):
        x = self.variable(MATRIX)
        risky = self.rng.choice(["{}[order]", "{}[i]", "log.append({}[order] * 2)"]).format(x.text)
        handler = self.rng.choice(["except IndexError:", "finally:"])
        return ["try:", f"    {risky}", handler, f"    log.append({self.variable().text} + 1)"]

    def autograd(self):
        x, y = self.variable().text, self.variable().text
        forms = [
            [f"if {x}.requires_grad:", f"    {x}.sum().backward(retain_graph=True)"],
            [
                f"if {x}.requires_grad:",
                f"    {x}.register_hook(lambda g: g if g is None else g * 3)",
            ],
            [f"if {x}.requires_grad:", f"    {x}.retain_grad()"],
            ["with xp.no_grad():", f"    log.append({x} * {y})"],
        ]
        return self.rng.choice(forms)

    def statement(self):
        kinds = [self.value] * 6 + [self.reduction, self.view, self.write] * 2
        kinds += [self.guarded, self.effect] + [self.autograd] * self.is_torch
        return self.rng.choice(kinds)()

    def value(self):
        return self.define(self.expression(self.rng.randint(1, 3)))

    def effect(self):
        return [self.rng.choice(["graphlift.graph_break()", f"log.append({self.variable().text})"])]


def array_program(rng, is_torch):
    writer = _Writer(rng, is_torch)
    lines = writer.value()
    for _ in range(rng.randint(1, 5)):
        lines += writer.statement()
    results = list(dict.fromkeys([writer.terms[-1], *rng.choices(writer.terms, k=2)]))
    lines.append(f"return [{', '.join(one.text for one in results)}]")
    source = "\n    ".join(["def program(a, b, w, k, i, order, log):", *lines])
    return Program(source, [one.is_exact for one in results])
