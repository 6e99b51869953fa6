"""What capture does in place of C code: one file for each builtin type or standard module.

Importing this package registers every rule, in any order, since a callable has only one. Where
the C code would call back into Python, the rule runs a function of `standins/`.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
