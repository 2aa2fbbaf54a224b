"""`Driver`: keeps a forecaster fitted and checks its answers. Backtests and advisors both ask through it."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from graphalloc.jobs.history.cases import Cases, Past
from graphalloc.jobs.history.history import log_cpus
from graphalloc.jobs.models.auto import Auto
from graphalloc.jobs.models.causal_gcn import CausalGCN
from graphalloc.jobs.models.last_five import LastFive
from graphalloc.jobs.models.protocol import OUTCOMES, RISKS, SHARES, Forecaster, Forecasts
from graphalloc.jobs.models.trees import PlainTrees, RefittedTrees
from graphalloc_core.errors import InputError

# Each keeps all that it has learnt in `learnt`, as arrays by name, which is what a model file holds of it.
_BUILT_IN: dict[str, Callable[[], Forecaster]] = {
    "auto": Auto,
    "clustergcn": CausalGCN,
    "relational": partial(CausalGCN, relational=True),
    "refitted-trees": RefittedTrees,
    "trees": PlainTrees,
    "last-five": LastFive,
}
MODELS = tuple(_BUILT_IN)
_LARGEST_AMOUNT = 50  # as log1p: more than the age of the universe in seconds


class Driver:
    """Until the forecaster has been fitted, which takes a hundred jobs, the last-five rule answers."""

    def __init__(self, model: str | Forecaster) -> None:
        """Drive a new forecaster of that name, or a copy of that object, which is left as it is."""
        if isinstance(model, str):
            if model not in MODELS:
                raise InputError(f"model: {model!r} is unknown. Choose from {', '.join(MODELS)}.")
        elif hasattr(model, "get_params"):
            raise InputError(
                f"model: {type(model).__name__} is a scikit-learn model. Wrap it, as in "
                "jobs.Estimator(classifier=..., regressor=...)."
            )
        elif isinstance(model, type) or not isinstance(model, Forecaster):
            raise InputError(
                f"model: {model!r} is no forecaster. Give a name, or an object with fit and predict."
            )
        self.name = model if isinstance(model, str) else None
        self.forecaster: Any = _BUILT_IN[self.name]() if self.name else copy.deepcopy(model)
        self.fitted = -1  # the refit that answers rest on

    def fit(self, past: Past) -> None:
        """Be ready to `predict` as of `past`."""
        if past.refit > self.fitted:
            self.forecaster.fit(past)
            self.fitted = past.refit

    def predict(self, cases: Cases) -> Forecasts:
        """Every one of OUTCOMES and the CPU times; NaN where the forecaster gives none."""
        given = (self.forecaster if self.fitted >= 0 else LastFive()).predict(cases)
        if not isinstance(given, Mapping) or set(given) - set(OUTCOMES):
            raise InputError(
                f"{self._title()}.predict must return a dict with keys among {', '.join(OUTCOMES)}."
            )
        found = {name: np.full(len(cases), np.nan) for name in OUTCOMES}
        found |= {name: self._checked(name, values, (len(cases),)) for name, values in given.items()}
        found |= {name: found[name].clip(0, 1) for name in RISKS}
        for target, share in SHARES.items():
            found[target] = found["runtime"] + log_cpus(cases.jobs) + found[share]
        return found | {name: found[name].clip(min=0) for name in ("runtime", "memory", *SHARES)}

    def _checked(self, name: str, given: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        try:
            values = np.asarray(given, float)
        except (TypeError, ValueError):
            raise InputError(f"{self._title()} gave {name!r} as something other than numbers.") from None
        if values.shape != shape:
            raise InputError(
                f"{self._title()} gave {name!r} the shape {values.shape}, where {shape} is needed."
            )
        low, high = (-1e-6, 1 + 1e-6) if name in RISKS else (-_LARGEST_AMOUNT, _LARGEST_AMOUNT)
        if len(wrong := values[(values < low) | (values > high)]):
            unit = "a probability" if name in RISKS else "log1p of the seconds or MiB"
            raise InputError(f"{self._title()} gave {wrong[0]:g} for {name!r}, which must be {unit}.")
        return values

    def _title(self) -> str:
        return f"model: {type(self.forecaster).__name__}"
