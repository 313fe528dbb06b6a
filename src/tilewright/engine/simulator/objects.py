"""`nl.NKIObject`, the base of the classes that a kernel may use."""

import dataclasses
import inspect
from typing import Any


class NKIObject:
    """A base class with the `__init__` that a device compile generates, dataclass or not.

    In it a field needs no annotation, and one that is given no value is None.
    """

    def __init_subclass__(cls) -> None:
        if cls.__init__ is NKIObject.__init__:  # `dataclass` keeps an `__init__` that it finds.
            cls.__init__ = NKIObject.__init__  # type: ignore[method-assign]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kind = type(self)
        values = _defaults(kind)
        if len(args) > len(values):
            raise TypeError(f"`{kind.__name__}` has {len(values)} fields, not {len(args)}")
        values.update(zip(list(values), args, strict=False), **kwargs)
        for name, value in values.items():
            object.__setattr__(self, name, value)
        getattr(self, "__post_init__", lambda: None)()


def _defaults(kind: type) -> dict[str, Any]:
    names: list[str] = []
    for base in reversed(kind.__mro__):
        plain = (name for name, value in vars(base).items() if not hasattr(value, "__get__"))
        names += inspect.get_annotations(base) or (x for x in plain if not x.startswith("_"))
    defaults = {name: getattr(kind, name, None) for name in names}
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        if field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
    return defaults
