"""Standard library code that is written in Python behaves the same when it is captured."""

import importlib

import pytest
from harness import ANY, assert_whole
from library_programs import in_worlds, program

_MODULES = """argparse base64 calendar colorsys configparser datetime decimal difflib fnmatch
fractions graphlib heapq html ipaddress json numbers posixpath pprint reprlib shlex statistics
string textwrap tomllib urllib.parse""".split()
for _name in _MODULES:
    importlib.import_module(_name)
NAMESPACE = {name: importlib.import_module(name) for name in (m.split(".")[0] for m in _MODULES)}
ARGUMENTS = {
    "n": lambda step: step + 2,
    "s": lambda step: ("the quick 'brown fox' & co", "a-b  c\td", "x")[step],
    "xs": lambda step: [3, 1, 4, 1, 5 + step],
    "d": lambda step: {"b": [1, 2.5, None], "a": {"k": step, "t": True}},
}
WHOLE = [
    "textwrap.wrap(s, 4 * n), textwrap.indent(s, '> '), textwrap.dedent('  ' + s)",
    "textwrap.shorten(s, 8 * n)",
    "list(json.JSONEncoder(indent=n, sort_keys=True).iterencode(d))",
    "fractions.Fraction(n, 6) + fractions.Fraction('1/3') * n, fractions.Fraction(0.75) < n",
    "fractions.Fraction(355, 113).limit_denominator(n), round(fractions.Fraction(n, 3), 2)",
    "statistics.median(xs), statistics.mode(xs), statistics.fmean(xs), statistics.quantiles(xs)",
    "list(heapq.merge(sorted(xs), [n, 9])), heapq.nlargest(n, xs)",
    "string.capwords(s), string.Template('$a ${b}').substitute(a=s, b=n)",
    "string.Formatter().format('{0:>{1}} {k!r}', s, n, k=xs)",
    "difflib.SequenceMatcher(None, s, 'a quick fox').get_opcodes()",
    "difflib.get_close_matches('quik', s.split()), list(difflib.unified_diff(s.split(), ['x']))",
    "reprlib.repr(xs * n), reprlib.repr(d)",
    "str(ipaddress.IPv6Address(n << 70)), ipaddress.IPv4Address(n).packed",
    "urllib.parse.urlparse('http://h.test/p;q?x=1#f').path, urllib.parse.urlencode({'k': s})",
    "urllib.parse.urljoin('http://h.test/a/b', '../c'), urllib.parse.parse_qs('a=1&a=2')",
    "shlex.quote(s), shlex.join(s.split())",
    "calendar.isleap(2022 + n), calendar.leapdays(1900, 2000 + n)",
    "list(graphlib.TopologicalSorter({n: [1, 0], 1: [0]}).static_order())",
    "colorsys.rgb_to_hsv(0.2, n / 10, 0.4), colorsys.hls_to_rgb(n / 10, 0.5, 0.5)",
    "tomllib.loads(f'a = {n}\\n[t]\\nb = [1.5, \"x\"]')",
    "html.escape(s), html.unescape('&lt;&#65;' + s)",
    "posixpath.normpath('/a/../' + s), posixpath.splitext(s), posixpath.commonpath(['/a/b', '/a'])",
    "fnmatch.fnmatch(s, '*co'), isinstance(n, numbers.Integral)",
]
WITH_BREAKS = [
    "ipaddress.ip_address('10.0.0.1') + n in ipaddress.ip_network('10.0.0.0/30')",
    "json.loads(json.dumps(d))",
    "statistics.mean(xs), statistics.stdev(xs)",
    "decimal.Decimal(n) / 3, datetime.date(2020, n, 1) + datetime.timedelta(n)",
    "pprint.pformat(d, width=10 * n)",
    "shlex.split(s)",
    "calendar.monthcalendar(2024, n)",
    "base64.b64encode(s.encode()), base64.b32decode(base64.b32encode(s.encode()))",
    "p = configparser.ConfigParser() ; p.read_dict({'s': {'a': n, 'b': '%(a)s'}}) ; p['s']['b']",
    "p = argparse.ArgumentParser('p') ; p.add_argument('-n', type=int) ; p.parse_args([f'-n{n}'])",
]


def run(text, **expected):
    function, names = program(text, NAMESPACE, ARGUMENTS)
    steps = 0, 0, 0, 0, 1, 1, 2, 0
    return in_worlds(
        function, lambda step: [ARGUMENTS[name](step) for name in names], calls=steps, **expected
    )


@pytest.mark.parametrize("text", WHOLE)
def test_is_captured_whole(text):
    assert_whole(run(text))


@pytest.mark.parametrize("text", WITH_BREAKS)
def test_is_exact_across_its_breaks(text):
    run(text, plain_calls=ANY)
