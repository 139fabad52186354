"""Stand-ins for what is not known until a program runs. None gives a formula a wrong answer."""

import sys
from typing import Any, ClassVar, NoReturn

import numpy as np

from xpmlp.compiler.graph import Untraceable, is_tracing

REFLECTIONS: dict[Any, str] = {
    **{np.add: "radd", np.subtract: "rsub", np.multiply: "rmul", np.divide: "rtruediv"},
    **{np.floor_divide: "rfloordiv", np.remainder: "rmod", np.pow: "rpow", np.matmul: "rmatmul"},
    **{np.bitwise_and: "rand", np.bitwise_or: "ror", np.bitwise_xor: "rxor"},
    **{np.left_shift: "rlshift", np.right_shift: "rrshift", np.equal: "eq", np.not_equal: "ne"},
    **{np.less: "gt", np.less_equal: "ge", np.greater: "lt", np.greater_equal: "le"},
}
"""NumPy's function for each operator, and the method that the right operand has for it."""


class Unknown:
    """Whatever Python can ask of it is answered as the real thing would, or is `Untraceable`.

    xpmlp's own code may still ask for its class, use it as a key, and name it in a message.
    """

    __slots__ = ()
    _why: ClassVar[str]
    """Why its value cannot be had, and what to write instead."""

    def _real_type(self) -> type:
        raise NotImplementedError

    def _describe(self) -> str:
        raise NotImplementedError

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Untraceable(self._why)

    __bool__ = __float__ = __int__ = __index__ = __complex__ = __array__ = __bytes__ = _refuse
    __round__ = __floor__ = __ceil__ = __trunc__ = __divmod__ = __rdivmod__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __reduce_ex__ = _refuse

    def __eq__(self, other: object) -> Any:
        return other is self or self._refuse()

    def __hash__(self) -> int:
        return self._refuse() if _formula_is_asking() else id(self)

    def __repr__(self) -> str:
        return self._refuse() if _formula_is_asking() else self._describe()

    def __format__(self, form: str) -> str:
        return self._refuse() if _formula_is_asking() else self._describe()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this."""
        return self._real_type() if _formula_is_asking() else type(self)

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(self._real_type(), name):
            raise Untraceable(f"`.{name}` cannot be compiled. Use a function of xp instead")
        raise AttributeError(f"{self._real_type().__name__!r} object has no attribute {name!r}")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy calls this for its functions, and so for `numpy_value * self` too."""
        name = f"__{REFLECTIONS.get(ufunc)}__"
        is_operator = method == "__call__" and not options and hasattr(type(self), name)
        if not is_operator or inputs[1] is not self:
            self.__array_function__(ufunc)
        return getattr(self, name)(inputs[0])

    def __array_function__(self, function: Any, *args: Any) -> NoReturn:
        raise Untraceable(f"np.{function.__name__} needs real arrays. Use a function of xp instead")


class _Device(Unknown):
    _why = "an array's device is not known until the program runs. Only pass it on, as device="

    def _real_type(self) -> type:
        return str

    def _describe(self) -> str:
        return "device"


DEVICE = _Device()


def _formula_is_asking() -> bool:
    """Whether the special method that calls this was reached from outside xpmlp, in a trace."""
    frame: Any = sys._getframe(2)
    while (module := frame.f_globals.get("__name__", "")) == "abc":  # On behalf of `isinstance`.
        frame = frame.f_back
    return not module.startswith("xpmlp.") and is_tracing()
