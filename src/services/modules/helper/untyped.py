"""A name for the objects of Salt, which has no type information."""

from typing import Any

Untyped = Any
