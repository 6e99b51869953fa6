"""The tables that `loop_programs` draws from: expressions, statements, loops and side exits.

A capital in braces is a hole for an expression, and its lower case is a hole for a leaf:

    I  a Python int          P  a Python float            F  a Python float or a np.float64
    B  a condition           C  a Python complex          A  an inexact float
    X  an index of `a`       R  an index of a row of `g`  K  a mask of `a`
    V  an array like `a`     M  an array like `g`         S  the kind of the enclosing hole
    N  a NumPy scalar        W  a whole one               U  one that `p` can absorb

`{block}` is a line for nested statements, which may use the names that follow the word. `$` makes
a name unique to its depth. `loop_arguments` says what the parameters hold.

Every float that is stored is a multiple of 1/4 and at most 16 in size, so sums of such floats and
of their products are exact in any order. An inexact value only goes to `acc` or `out`, which feed
nothing else. A difference in the last digits therefore can't grow, or change a branch.
"""

import textwrap
from typing import NamedTuple


def choices(text):
    """The alternatives in a table, which ` ; ` or the end of a line separates."""
    return [one.strip() for line in text.strip().splitlines() for one in line.split(" ; ")]


def statements(text):
    """The statements in a table. Each starts with `- `, and may go on for several lines."""
    entries = ("\n" + textwrap.dedent(text).strip()).split("\n- ")[1:]
    return [entry.replace("\n  ", "\n") for entry in entries]


# Expressions

LEAVES = {
    "I": choices("i ; i ; i ; n ; n ; m ; 3 ; 7 ; -5"),
    "P": choices("x ; x ; 0.25 ; -1.5 ; 2.0 ; i % 9 / 4 ; float(n % 7) ; float(a[{X}])"),
    "F": choices("x ; y ; y ; 0.75 ; i % 5 / 2 ; a[{X}] ; b[{X}] ; g[{R}, {X}]"),
    "B": choices("i % 3 == 0 ; i % 7 < 5 ; n & 1 ; i > 40 ; x < 8 ; n > m"),
    "C": choices("1j ; 2 - 1j ; complex(i % 3, -1) ; complex(n % 4)"),
    "A": choices("math.sin({F})"),
    "X": choices("i % 8 ; i % len(a) ; -1 - i % 8 ; {i} % 16 - 8 ; 0 ; -1 ; k[i % 8]"),
    "R": choices("i % 4 ; {i} % len(g) ; -1 - i % 3 ; 0 ; -1"),
    "K": choices("a > {f} ; b < 4 ; k % 2 == 0 ; mask"),
    "V": choices("a ; a ; b ; b[::-1] ; g[{R}]"),
    "M": choices("g ; g ; g[::-1] ; g[:, ::-1]"),
    "N": choices("p ; p ; q ; u[i % 8] ; v[i % 8] ; v[-1 - n % 8]"),
}

_FLOATS = choices("""
    {S} + {S} ; {S} - {S} ; {S} * {S} * 4 ; {S} * ({i} % 5) ; -{S} ; abs({S}) ; {S} ** 2 * 4
    {S} // 0.75 ; {S} % 2.5 ; {S} % -1.5 ; {S} / 3 // 1 ; {S} / 0.5 ; divmod({S}, 1.25)[1]
    min({S}, {S}) ; max({S}, {S}, 1.0) ; {S} if {B} else {S} ; {S} + ({i} > 9) ; {S} or 1.0
    math.sqrt(abs({F})) // 1 ; math.copysign({F}, {f} - 3.5) ; math.fmod({F}, 1.5) ; math.fabs({F})
""")

OPERATIONS = {
    "I": choices("""
        {I} + {I} ; {I} - {I} ; {I} * {I} ; -{I} ; ~{i} ; abs({I}) ; {I} & {I} ; {I} | {I}
        {I} ^ {I} ; {I} << {i} % 9 ; {I} >> {i} % 70 ; {I} // 7 ; {I} // -3 ; {I} % -11
        {I} // ({I} | 1) ; {I} % ({I} | 1) ; divmod({I}, -4)[0] ; {I} ** 2 ; {i} ** ({i} % 3)
        min({I}, {I}) ; max({I}, {I}, 0) ; {I} if {B} else {I} ; {I} or {I} ; {I} and {I}
        {I} + ({I} < {I}) ; int({F}) ; round({F}) ; math.floor({F}) ; math.ceil({F})
        math.trunc({P}) ; math.gcd({I}, {I}) ; math.isqrt(abs({I})) ; int(bool({B}))
    """),
    "P": _FLOATS,
    "F": _FLOATS,
    "B": choices("""
        {I} < {I} ; {I} % 3 == {i} % 2 ; {F} >= {F} ; {F} != {f} ; {i} % 16 <= {F} ; 2 < {F} <= 9
        not {B} ; {B} and {B} ; {B} or {B} ; ({i} > 50) ^ ({i} % 2 == 0) ; {i} % 5 in (1, 3)
        math.isfinite({F}) and {b}
    """),
    "C": choices("{C} + {C} ; {C} * {C} ; {C} - {i} % 3 ; -{C} ; {C}.conjugate() ; {C} ** 2"),
    "A": choices("""
        math.exp(-abs({F})) ; math.log(1 + abs({F})) ; math.cos({F}) ; math.tanh({F}) ; {F} / 7
        math.atan2({F}, 1.5) ; math.hypot({f}, {f}) ; math.erf({F}) ; math.log1p(abs({F}))
        math.log2(1 + abs({I})) ; abs({f}) ** 1.5 ; 1.1 ** {f} ; math.pow(2, {f} / 8) ; {i} / 13
        np.exp(-abs({F})) ; np.sqrt(abs({F})) ; np.sin({F}) ; round({f} / 3, 2) ; math.pi * {f}
    """),
    "K": choices("{V} > {V} ; {V} <= {f} ; ~{K} ; {K} & {K} ; {K} | {K}"),
    "V": choices("""
        {V} + {V} ; {V} - {F} ; {F} * {V} * 4 ; {V} * {V} * 4 ; -{V} ; np.abs({V}) ; {V} + k
        {V} // 0.75 ; {V} % 2.5 ; {V} ** 2 * 4 ; np.floor({V} / 3) ; np.maximum({V}, {V})
        np.minimum({V}, {f}) ; np.where({K}, {V}, {f}) ; {V} * {K} ; np.clip({V}, 1, 9)
    """),
    "M": choices("""
        {M} + {M} ; {M} - {V} ; {M} * {V} * 4 ; {M} + g[:, :1] ; {M} - g[:, {X}, None] ; {M} + {F}
        np.maximum({M}, {V}) ; np.abs({M})
    """),
    # `loop_programs` tries these on samples, and keeps those that the program's dtypes allow.
    "N": choices("""
        {N} + {N} ; {N} - {N} ; {N} * {N} ; {N} / {N} ; {N} // {N} ; {N} % {N} ; -{N} ; ~{N}
        {N} & {N} ; {N} | {N} ; {N} ^ {N} ; {N} << {N} ; {N} << i % 70 ; {N} >> i % 9 ; abs({N})
        {N} * 77 ; 100 - {N} ; {N} + i % 100 ; {N} // 3 ; {N} % 7 ; {N} * 0.5 ; {N} + True
        {W} ** 3 ; {N} < {N} ; {N} == {N} ; {N} > -1 ; divmod({N}, {N})[1] ; np.float32({N})
        np.uint8({W}) ; np.int16({W}) ; np.uint32({W}) ; np.int64({W})
    """),
}

# Statements

# The variables that hold a program's state, with the values that they may start from.
VARIABLES = {
    "n": ["1", "17", "count"],
    "m": ["0", "5"],
    "x": ["0.5", "3.25"],
    "y": ["0.0", "0", "a[0]", "np.float64(1)"],
    "z": ["0j", "1 + 2j"],
    "flag": ["False", "True"],
    "pair": ["(1, 0.5)"],
    "p": ["u[0]"],
    "q": ["v[1]"],
    "acc": ["0.0", "0"],
    "w": ["0"],
    "big": ["3"],
    "drift": ["1"],
    "vec": ["a", "a.copy()", "np.zeros(len(a))"],
    "spare": ["np.ones_like(a)", "g[1]"],
    "view": ["a[:3]", "np.zeros(3)"],
    "found": ["[]"],
}

HELPERS = {
    "blend": "def blend(s, t=0.5, *, times=2):\n    return (s + t * times) % 16",
    "split": "def split(s, by=7):\n    return s // by, s % by",
    "clamp": (
        "def clamp(s, low=2.0, high=9.0):\n"
        "    if s < low:\n        return low\n    return high if s > high else s"
    ),
    "digits": (
        "def digits(s, base=10):\n    total = 0\n"
        "    while s > 0:\n        s, digit = divmod(s, base)\n        total += digit\n"
        "    return total"
    ),
    "search": (
        "def search(values, limit):\n    for at, value in enumerate(values):\n"
        "        if value > limit:\n            return at\n    return -1"
    ),
    "deposit": "def deposit(values, at, s=1.0):\n    values[at] = blend(values[at], t=s)",
    "tick": "def tick(by=1):\n    global TOTAL\n    TOTAL = (TOTAL + by) % 1009\n    return TOTAL",
    "twice": "def twice(function, s):\n    return function(function(s))",
    "fetch": "def fetch(values, at):\n    values[0] = (values[0] + 1) % 16\n    return values[at]",
    "ratio": "def ratio(s, by):\n    s += 1\n    return s // by",
    "require": "def require(holds, what):\n    if not holds:\n        raise ValueError(what)",
}

# Every program may use these, beside the statements of its features.
BASICS = statements("""
    - n = (n + {I}) % 1009
    - m = (m * 3 + {I}) % 1009
    - x = (x + {P}) % 16
    - y = (y + {F}) % 16
    - a[{X}] = {F} % 16
""")

FEATURES = {
    "branches": statements("""
        - if {B}:
              {block}
        - if {B}:
              {block}
          else:
              {block}
        - if {B}:
              {block}
          elif {B}:
              {block}
          else:
              n = (n + 1) % 1009
        - if {B}:
              continue
          m = (m + i) % 1009
        - if i == stop:
              break
        - if i == stop:
              return RESULT
        - flag = not flag if {B} else flag
          n = (n + flag) % 1009
    """),
    "inner loops": statements("""
        - for j$ in range({i} % 5):
              {block j$}
        - for j$ in range({i} % 7, -2, -2):
              {block j$}
        - for j$ in range(1, 9, 1 + {i} % 3):
              if {B}:
                  continue
              {block j$}
        - for j$ in reversed(range(i % 4)):
              {block j$}
        - for e$ in a:
              {block e$}
        - for e$ in reversed(b[: i % 5]):
              {block e$}
        - for j$, (e$, f$) in enumerate(zip(a, b[2:])):
              {block j$ e$ f$}
        - for row$ in g:
              row$[{X}] = (row$[0] + {F}) % 16
        - for j$ in range(4):
              if b[j$] > {f}:
                  break
              {block j$}
          else:
              m = (m + 1) % 1009
        - j$ = {I} % 20
          while j$ > 0:
              j$ //= 2
              {block j$}
        - j$ = 0
          while (j$ := j$ + 1) < 5:
              if j$ == n % 8:
                  break
          else:
              {block j$}
        - for j$ in (1, i, n):
              {block j$}
    """),
    "calls": statements("""
        - x = blend(x + {P})
        - y = blend({F}, times={i} % 3, t=y)
        - n, m = split(n + {I} % 1009, by=2 + i % 5)
        - x = (x + clamp({P}, high=12.0)) % 16
        - n = (n + digits({I}, 2 + i % 9)) % 1009
        - m = (m + search(a, {F})) % 1009
        - deposit(a, {X})
        - deposit(g[{R}], s={F}, at={X})
        - x = twice(blend, x + {P})
        - n = (n + box.bump()) % 1009
        - box.bump(by={I})
        - x = box.scaled(x, offset={P})
        - def step(by=1):
              return (n + by) % 1009
          n = step({I})
    """),
    "tuples": statements("""
        - n, m = m, (n + {I}) % 1009
        - a[i % 8], a[-1] = a[-1], a[i % 8]
        - s, t = divmod({I}, 7)
          n = (n + s * t) % 1009
        - pair = (pair[0] + {I}) % 1009, (pair[1] + {P}) % 16
        - (s, t), n = pair, {I} % 1009
          pair = (s + n) % 1009, (t + {P}) % 16
        - s, t = g.shape
          n = (n + s * {i} - t) % 1009
        - s, t = a[i % 6 : i % 6 + 2]
          y = (y + s - t) % 16
        - at = {R}, {X}
          g[at] = (g[at] + {F}) % 16
        - n = m = (n + m + {I}) % 1009
        - n, a[n % 8] = (n + {I}) % 1009, {F} % 16
    """),
    "operators": statements("""
        - n += {I}
          n %= 1009
        - n ^= {I} & 511
        - m <<= i % 4
          m |= {I} & 15
          m &= 1023
        - n *= 5
          n -= {I}
          n //= 3
          n %= 1009
        - x -= {P}
          x /= 0.5
          x %= 16
        - a[i % 8] += {F}
          a[i % 8] %= 16
        - g[{R}][{X}] = {F} % 16
        - log.append({I})
        - log.append({P})
        - log.append({B})
    """),
    "math": statements("""
        - acc += {A}
        - acc = 0.5 * acc + {A} * {A}
        - out[{X}] += {A}
    """),
    "complex": statements("""
        - z = z * {C} + {P}
          z = complex(z.real % 8, z.imag % 8)
        - z = 2 * z / (1 + 1j) - {C}
          z = complex(z.real % 8, z.imag % 8)
        - acc += abs(z + {C})
        - log.append({C} * {p})
        - cs[{X}] = {C} * {F}
        - y = (y + (cs[{X}] * {C}).imag) % 16
        - if z == {c} or {C}.real > 1:
              {block}
    """),
    "NumPy scalars": statements("""
        - p += {U}
        - p = p * 5 + {U}
        - p ^= {U}
        - u[i % 8] += {U}
        - u[{X}] = p = p * 3 + 1
        - q = v[{X}]
        - n = (n + int({W} % 100)) % 1009
        - log.append({N})
        - log.append({N})
        - log.append(max({N}, {N}))
        - if {N} > {N}:
              {block}
        - h[{X}] = (h[{X}] * 3 + {p}) % 16
        - log.append(h[{X}] / 3 + {f})
    """),
    "state": statements("""
        - TOTAL = (TOTAL + {I}) % 1009
        - n = (n + tick({i}) + TOTAL) % 1009
        - x = (x + SCALE * {i}) % 16
        - TABLE[i % 4] = (TABLE[n % 4] + {F}) % 16
        - tally = (tally + {I}) % 1009
        - n = (n + stride * i + tally) % 1009
        - box.count = (box.count + {I}) % 1009
        - box.level += {P} * box.gain
          box.level %= 16
        - box.values[{X}] = (box.level + {F}) % 16
        - n = (n + box.doubled) % 1009
        - other.count += 1
          m = (m + box.count) % 1009
        - box.latest = {I}
    """),
    "lists": statements("""
        - log.append({I})
        - log.append((i, {F}))
        - box.history.append({P})
        - if {B}:
              found.append(i)
          n = (n + len(found)) % 1009
        - found.append({I} % 1009)
          m = (m + found[-1] + found[i % len(found)]) % 1009
        - box.history.append({F})
        - items[i % 8] = (items[-1 - n % 8] + {I}) % 1009
        - for j$ in items:
              {block j$}
        - n = (n * 31 + raw[i % 8]) % 1009
    """),
    "handlers": statements("""
        - try:
              {block}
          finally:
              m = (m + 1) % 1009
        - try:
              n = (n + 100 // (i % 50)) % 1009
          except ZeroDivisionError:
              {block}
        - try:
              y = (y + b[i % 14]) % 16
          except IndexError:
              continue
          else:
              {block}
        - try:
              if {B}:
                  continue
              {block}
          finally:
              n = (n + 2) % 1009
        - try:
              require(i % 60 != 59, i)
          except ValueError as refusal:
              log.append(refusal.args)
    """),
    "changing variables": statements("""
        - w = (w + {P}) % 16
        - w = {i} % 16 if {B} else {P} % 16
          log.append(w)
        - w = max(w, {F} % 16)
        - w = (w + (a[{X}] > 4)) % 16
        - s = {I}
          s = s % 8 / 2
          x = (x + s) % 16
        - if i % 10 > 2:
              last = {I}
        - try:
              n = (n + last) % 1009
          except NameError:
              m = (m + 1) % 1009
          last = {I}
        - s = None if {B} else {I}
          if s is not None:
              n = (n + s) % 1009
    """),
    "slices": statements("""
        - at = {I} % 6
          a[at : at + 3] = (b[at : at + 3] + {F}) % 16
        - a[1:] = a[:-1]
        - a[:-2] = a[2:]
        - a[:] = a[::-1]
        - a[:] = b
        - a[1:] += a[:-1]
          a %= 16
        - a[1:-1] = (a[2:] + b[:-2] - {F}) % 16
        - a[{i} % 20 - 10 : {i} % 30 : 2] = {F} % 16
        - at = i % len(a)
          a[at:] -= {f} * b[at:] * 4
          a[at:] %= 16
        - a[i % 8 :: -1] = (a[: i % 8 + 1] + 0.25) % 16
        - g[1:, 1:] = g[:-1, :-1]
        - g[:, {X}] = (g[:, {X}] + {F}) % 16
        - g[{R}] = {V} % 16
    """),
    "broadcasting": statements("""
        - a += {V}
          a %= 16
        - a *= 3
          a -= {V}
          a %= 16
        - g[...] = {M} % 16
        - g += {V}
          g %= 16
        - g[:3] = (a[:3, None] + {V}) % 16
        - vec = (vec + {V}) % 16
        - np.add(a, {V}, out=a)
          np.mod(a, 16, out=a)
        - out += np.exp(-np.abs({V}))
        - out[:] = 0.5 * out + np.sin({V}) / 3
        - h[:] = (h * 3 + {p}) % 16
        - u *= 3
          u += u[::-1] >> 1
    """),
    "masks and fancy indexing": statements("""
        - a[{K}] = {F} % 16
        - chosen = {K}
          a[chosen] = (b[chosen] + {f}) % 16
        - y = (y + {V}[{K}].sum()) % 16
        - n = (n + len(a[{K}])) % 1009
        - g[g > {f}] -= 0.25
          g %= 16
        - a[:] = (a[k] + {V}) % 16
        - a[k[:4]] += 1.25
          a %= 16
        - a[k] = {V} % 16
        - g[[0, i % 4]] = g[[i % 4, 0]]
        - y = (y + g[k[:3] % 4, k[3:6]].sum()) % 16
        - vec = (vec + g[:, k][{R}]) % 16
    """),
    "reductions": statements("""
        - y = (y + {V}.sum()) % 16
        - y = (y + np.max({V}) - {M}.min()) % 16
        - y = (y + np.sum(a[: i % 9])) % 16
        - y = (y + a[:3].prod() * 16) % 16
        - y = (y + sum({v}) + max({v})) % 16
        - n = (n + int(np.argmax({V}))) % 1009
        - a[{V}.argmin()] = {F} % 16
        - n = (n + int(np.count_nonzero({K}))) % 1009
        - if {K}.any() and not np.all({K}):
              {block}
        - a[:] = (a + {M}.sum(axis=0)) % 16
        - g[:, {X}] = np.max({M}, axis=1) % 16
        - g[:] = (g + {M}.sum(axis=-1, keepdims=True)) % 16
        - vec = np.cumsum({V}) % 16
        - acc += {V}.mean() + np.std({v})
        - out += {M}.mean(axis=0)
        - acc += np.linalg.norm({V})
        - log.append(u.sum())
    """),
    "new arrays": statements("""
        - small = np.array([{F}, {F}, {i} % 4])
          a[:3] = (a[:3] + small) % 16
        - small = np.zeros(1 + i % 4)
          small[-1] += {F}
          y = (y + small.sum() + len(small)) % 16
        - small = np.empty(2)
          small[0], small[1] = {F}, {F}
          log.append(small)
        - log.append({V})
        - vec = (np.arange(len(a)) + {V}) % 16
        - vec = np.full(len(a), {F} % 16) - np.ones_like(a)
        - vec = np.roll({v}, {i} % 5 - 2)
        - vec = np.concatenate((vec[1:], b[:1]))
        - spare, vec = vec, (spare + {V}) % 16
        - old = a.copy()
          a[{X}] = {F} % 16
          y = (y + (a - old).sum()) % 16
        - n = (n + int({V}.astype(np.int64)[{X}])) % 1009
    """),
    "views": statements("""
        - view = a[i % 6 : i % 6 + 3]
          view[{i} % 3] = {F} % 16
        - view = g[:3, {X}] if {B} else a[::-2][:3]
          y = (y + view[-1]) % 16
        - view += {F}
          view %= 16
        - line = g[{R}]
          g[{R}, {X}] = {F} % 16
          y = (y + line[{X}]) % 16
        - vec, spare = spare, vec
          vec[{X}] = (spare[{X}] + {F}) % 16
        - g.T[{X}, {R}] = {F} % 16
        - a[:8].reshape(2, 4)[i % 2, n % 4] = {F} % 16
        - log.append(a[i % 8 :])
        - box.values = vec
          vec = (box.values + {V}) % 16
    """),
    "products": statements("""
        - y = (y + np.dot({V}, {v}) * 4) % 16
        - y = (y + a[: i % 9] @ b[: i % 9] * 4) % 16
        - y = (y + g[:, {X}].dot(g[:, {X}]) * 4) % 16
        - g[:, {X}] = ({M} @ {v} * 4 + 0.25) % 16
        - vec = (g[:, {X}] @ g * 4 + {V}) % 16
        - g[:3, :3] = (g[:3] @ g[-3:].T * 4 + {f}) % 16
        - g -= np.outer(g[:, {X}], {v}) * 4
          g %= 16
        - n = (n + int(k @ k[::-1])) % 1009
        - out[:3] += np.linalg.solve(g[:3, :3] + 64 * np.eye(3), a[:3])
        - out[:2] += np.linalg.inv(g[:2, :2] + 64 * np.eye(2))[0]
    """),
    "draws": statements("""
        - if rng.random() < 0.3:
              {block}
        - x = (x + int(rng.random() * 64) / 4) % 16
        - a[rng.integers(0, 8)] = {F} % 16
        - n = (n + int(rng.integers(1 + i))) % 1009
        - a[:] = (a + rng.integers(-4, 5, len(a))) % 16
        - acc += rng.normal({f}, 2.0)
        - acc += rng.uniform(-1, 1) * rng.exponential()
        - out += rng.standard_normal(len(out))
        - out[:3] += rng.random(3)
        - m = (m + int(rng.poisson(3.0))) % 1009
        - y = (y + rng.choice(b)) % 16
        - rng.shuffle(a)
    """),
}

# Loops


class Loop(NamedTuple):
    """An outer loop of `count` iterations. Its `i` is a Python int, and never negative."""

    header: str
    index: object = lambda count, done: done  # What `i` is after `done` iterations.
    names: tuple = ()  # What else it binds.


LOOPS = [
    *[Loop("for i in range(count):")] * 4,
    Loop("for i in range(3, 2 * count + 3, 2):", lambda count, done: 3 + 2 * done),
    Loop("for i in range(count - 1, -1, -1):", lambda count, done: count - 1 - done),
    Loop("for i in range(3 * count, 0, -3):", lambda count, done: 3 * (count - done)),
    Loop("for i in reversed(range(count)):", lambda count, done: count - 1 - done),
    Loop("for i, e in enumerate(data):", names=("e",)),
    Loop("for i, e in enumerate(data, 1):", lambda count, done: done + 1, ("e",)),
    Loop("for i, (e, f) in enumerate(zip(data, data[::-1])):", names=("e", "f")),
    Loop("for i, e in zip(range(count), reversed(data)):", names=("e",)),
    Loop("for i, row in enumerate(rows):", names=("row",)),
    Loop("for tock in np.arange(count):\n    i = int(tock)"),
    Loop("i = 0\nwhile i < count:\n    i += 1", lambda count, done: done + 1),
    Loop("i = -1\nwhile True:\n    i += 1\n    if i >= count:\n        break"),
]

# The kind of leaf that a name bound by a loop is, by its first letter.
BOUND_NAMES = {"j": "I", "e": "F", "f": "F", "r": "V"}

# Side exits


class Exit(NamedTuple):
    """Statements that do something rare where `i == late`, and the errors that they then raise."""

    errors: str | None
    statements: list


EXITS = {
    "index out of range": Exit(
        "IndexError",
        statements("""
            - y = (y + b[i % 8 + 99 * (i == late)]) % 16
            - a[len(a) - (i != late)] = {F} % 16
            - a[0], a[-len(a) - (i == late)] = {f}, {f}
            - g[{R}, len(a) if i == late else 2] = {F} % 16
            - y = (y + fetch(a, 99 if i == late else i % 8)) % 16
            - a[k + 99 * (i == late)] = {f}
            - n = (n + items[-99 if i == late else i % 8]) % 1009
            - n = (n + (i, m, 3)[2 + (i == late)]) % 1009
        """),
    ),
    "zero divisor": Exit(
        "ZeroDivisionError",
        statements("""
            - n = (n + {I} // (late - i)) % 1009
            - n = (n + {I} % (late - i)) % 1009
            - n = (n + divmod({I}, late - i)[1]) % 1009
            - n = (n + ratio({I}, late - i)) % 1009
            - acc += {i} / (late - i)
            - x = (x + {P} / (late - i) // 1) % 16
            - x = (x + {P} % float(late - i)) % 16
            - acc += float(late - i) ** -1
            - acc += ({C} / complex(0, late - i)).real
        """),
    ),
    "int outgrows 64 bits": Exit(
        None,
        statements("""
            - big = (big + i) * (2**62 if i == late else 1)
            - big += 2**63 - 1 if i == late else 1
            - big -= 2**63 - 1 if i == late else 1
            - big = big % 1009 + (3 << 62 * (i == late))
            - big += 3 ** (40 if i == late else 2)
            - big += abs(-(2**63) + (i != late)) % 1009
            - big += (-(2**63) + (i != late)) // -1 % 1009
            - big += int(1e30 if i == late else {P})
            - big += int(np.uint64(i) - np.uint64(i + (i == late)))
            - n = (n + (i + 3) * (2**62 if i == late else 5)) % 1009
        """),
    ),
    "math domain error": Exit(
        "(ValueError, OverflowError)",
        statements("""
            - acc += math.sqrt(abs(late - i) - 1)
            - acc += math.log(abs(late - i))
            - acc += math.acos(0.5 + (i == late))
            - acc += math.sin(math.inf if i == late else {F})
            - acc += math.exp(1000 if i == late else -{f})
            - acc += 10.0 ** (400 if i == late else 1)
            - n = (n + math.isqrt(abs(late - i) - 1)) % 1009
            - n = (n + (i << (-1 if i == late else 2))) % 1009
        """),
    ),
    "change of type": Exit(
        None,
        statements("""
            - drift += 0.5 if i == late else 1
            - drift += 2 ** -(i == late)
            - drift += (-4.0 if i == late else 4.0) ** 0.5
            - drift = np.float32(drift) if i == late else drift + 1
            - drift = np.int16(drift) if i == late else drift + 2
            - drift = drift + a[:2] if i == late else drift + 1
            - if i == late:
                  drift = None
              elif drift is not None:
                  drift += i
            - box.drift += 1j if i == late else 1
            - DRIFT += 0.25 if i == late else 1
        """),
    ),
    "unknown call": Exit(
        None,
        statements("""
            - if i == late:
                  print(i, n, {F}, file=BUFFER)
            - if i == late:
                  SEEN.update(at=i, value={I})
            - if i == late:
                  SEEN[i] = a.tolist()
            - n = (n + (len(repr(x)) if i == late else 1)) % 1009
            - if i == late:
                  globals().update(SCALE=2.25)
              x = (x + SCALE) % 16
            - if i == late:
                  vars(box).update(gain=3, values=np.ones(len(a)))
              y = (y + box.values[{X}] * box.gain) % 16
            - if i == late:
                  items.insert(0, 7)
              n = (n + items[i % 8] + len(items)) % 1009
        """),
    ),
    "shape mismatch": Exit(
        "(ValueError, IndexError)",
        statements("""
            - a[:4] = b[: 4 + (i == late)]
            - a[:3] = (a[:3] + b[: 3 + (i == late)]) % 16
            - g[{R}, :3] *= np.ones(3 - (i == late))
            - y = (y + np.dot(a[:4], b[: 4 - (i == late)]) * 4) % 16
            - y = (y + (g[:, :3] @ a[: 3 + (i == late)])[0] * 4) % 16
            - y = (y + a[: 3 * (i != late)].max()) % 16
            - a[mask[int(i == late) :]] = {f}
            - s, t = b[: 2 + (i == late)]
              y = (y + s - t) % 16
        """),
    ),
    "NaN or inf to int": Exit(
        "(ValueError, OverflowError)",
        statements("""
            - n = (n + int(math.nan if i == late else {P})) % 1009
            - n = (n + round(math.inf if i == late else {P})) % 1009
            - n = (n + math.floor(-math.inf if i == late else {P})) % 1009
            - n = (n + int(b[{X}] / (late - i))) % 1009
            - n = (n + math.ceil(1e308 * (1 + (i == late)) / 1e308)) % 1009
            - octets[{X}] = math.nan if i == late else i % 9 / 2
        """),
    ),
    "int out of a dtype's range": Exit(
        "OverflowError",
        statements("""
            - octets[{X}] = 256 if i == late else i % 256
            - octets[i % 8] += -1 if i == late else 200
            - octets += 255 + (i == late)
            - log.append(np.int8(127 + (i == late)))
            - log.append(np.int32(i) * (2**31 if i == late else 2**30))
            - n = (n + int(octets[{X}] & (511 if i == late else 15))) % 1009
        """),
    ),
    "raise or assert": Exit(
        "(ValueError, AssertionError)",
        statements("""
            - assert i != late
            - assert i != late, (n, {F})
            - require(i != late, what=n)
            - if i == late:
                  raise ValueError(f"stopped at {i!r} with {x!r}")
            - if i == late:
                  raise ValueError
        """),
    ),
}
