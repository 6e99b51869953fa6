"""The state of one capture: values, the shadow heap, frames and what was recorded.

Only array operations really run during a trace. No Python object is changed, and none is created:

- An object that the program creates is *virtual*, as in escape analysis. It is only a `Virtual`
  value and a recipe, and it is *materialised* only if it escapes the segment (`recipes.py`).
- A mutable object has a *shadow*, which buffers its writes and answers its reads (`shadows.py`).
- The writes are logged as *effects*, which are replayed on the real objects at the segment's exit.

So a source always means the state on entry, which is what guards can check, and the first call
applies its effects by the same plan as every later one.
"""
