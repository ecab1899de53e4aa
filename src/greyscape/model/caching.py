"""Values that are computed once, however many threads ask for them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any


class once[Value]:
    """Like `functools.cached_property`, but a second thread waits for the first one's value."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        known, lock = instance.__dict__, f"lock of {self._name}"
        with known.setdefault(lock, threading.RLock()):
            if self._name not in known:
                known[self._name] = self._compute(instance)
            known.pop(lock, None)
        return known[self._name]


class _Promise:
    def __init__(self, compute: Callable[[], Any]) -> None:
        self._compute = compute

    @once
    def value(self) -> Any:
        return self._compute()


class Cache:
    """The `size` values that were last asked for."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._promises: OrderedDict[Hashable, _Promise] = OrderedDict()

    def get[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        with self._lock:
            promise = self._promises.setdefault(key, _Promise(compute))
            self._promises.move_to_end(key)
            if len(self._promises) > self._size:
                self._promises.popitem(last=False)
        return promise.value

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return Cache, (self._size,)
