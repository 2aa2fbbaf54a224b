"""`Estimator`: scikit-learn models as a forecaster."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphalloc.jobs.history.cases import Cases, Past
from graphalloc.jobs.models.protocol import OUTCOMES, RISKS, Forecasts
from graphalloc_core.errors import InputError


@dataclass
class Estimator:
    """Fits a copy of `classifier` to each risk and of `regressor` to each `log1p` amount, at each refit.

    They see only the causal features, so they cannot look ahead. A model that takes no NaN gets each unknown
    value as the median, and an unset `random_state` gets the run's seed.

    Args:
        classifier: With `fit` and `predict_proba`. Without one, risks are not forecast.
        regressor: With `fit` and `predict`. Without one, amounts are not forecast.
        outcomes: Which to learn.
        features: The names of those to use; by default all.
        sample: About how many jobs each fit learns from, recent ones first and bursts thinned.
    """

    classifier: Any = None
    regressor: Any = None
    outcomes: Sequence[str] = OUTCOMES
    features: Sequence[str] | None = None
    sample: int = 40_000
    _fitted: dict[str, tuple[list[str], Any]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.classifier is None and self.regressor is None:
            raise InputError("Estimator: there is nothing to fit. Give a classifier, a regressor or both.")
        for role, method in ("classifier", "predict_proba"), ("regressor", "predict"):
            model = getattr(self, role)
            if model is not None and (isinstance(model, type) or not hasattr(model, method)):
                raise InputError(f"{role}: {model!r} is not a model with {method}. Give an instance of one.")
        if unknown := set(self.outcomes) - set(OUTCOMES):
            raise InputError(f"outcomes: {sorted(unknown)} are unknown. Choose from {', '.join(OUTCOMES)}.")

    def fit(self, past: Past) -> None:
        """Fit a fresh copy of a model to each outcome.

        Args:
            past: The jobs that had ended by this refit.
        """
        for outcome in self.outcomes:
            model = self.classifier if outcome in RISKS else self.regressor
            rows, _ = past.sample(outcome, self.sample)
            if model is not None and len(rows):
                cases, y = past.cases(rows), past.outcome(outcome, rows)
                names = self._known_features(cases)
                model = _prepared(model, y, outcome in RISKS, past.seed)
                self._fitted[outcome] = names, model.fit(_matrix(cases, names), y)

    def predict(self, cases: Cases) -> Forecasts:
        """Forecast the outcomes that were learnt.

        Args:
            cases: The jobs as they were submitted.

        Returns:
            An array for each outcome, as `Forecaster.predict` describes.
        """
        found = {}
        for outcome, (names, model) in self._fitted.items():
            x = _matrix(cases, names)
            found[outcome] = model.predict_proba(x) @ model.classes_ if outcome in RISKS else model.predict(x)
        if "fail" in found:  # its causes were learnt apart, and must not add up to more
            causes = [cause for cause in RISKS[1:] if cause in found]
            excess = np.maximum(sum(found[cause] for cause in causes) / np.maximum(found["fail"], 1e-12), 1)
            found |= {cause: found[cause] / excess for cause in causes}
        return found

    def _known_features(self, cases: Cases) -> list[str]:
        names = self.features or cases.names
        return [name for name in names if not np.isnan(cases.column(name)).all()] or ["cpus"]


def _matrix(cases: Cases, names: list[str]) -> np.ndarray:
    return cases.features[:, [cases.names.index(name) for name in names]].astype(float)


def _prepared(model: Any, y: np.ndarray, is_risk: bool, seed: int) -> Any:
    from sklearn import base, dummy, impute, pipeline, utils

    # Classifiers refuse one class, and those that hold out a part refuse a class of one.
    if is_risk and min(y.sum(), len(y) - y.sum()) < 2:
        return dummy.DummyClassifier()
    model = base.clone(model, safe=False)
    if not isinstance(model, base.BaseEstimator):
        return model
    unset = [name for name, value in model.get_params().items() if "random_state" in name and value is None]
    model.set_params(**dict.fromkeys(unset, seed))
    if utils.get_tags(model).input_tags.allow_nan:
        return model
    return pipeline.make_pipeline(impute.SimpleImputer(strategy="median"), model)
