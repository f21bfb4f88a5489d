"""A class for each built-in method, with kvpress's name and keywords. The build writes their types in presses.pyi."""

from . import _native, _press

_classes = {method.class_name: _press.press_class(method) for method in _native.list_methods()}
globals().update(_classes)
__all__ = list(_classes)
