"""Global models: one learner trained on windows from all the series."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from automl.errors import DataError
from automl.families import Family, Params, Predictor, Stage, TrialConfig
from automl.families.forecasting import Forecast, PanelShape, TrainingData, settle
from automl.features.design import mean_and_std
from automl.features.lags import Decoder, Windows, WindowSpec, features
from automl.schema.cells import subsample
from automl.storage.archive import Component
from automl.timeseries.panel import Cutoffs, spans

MIN_EXAMPLES = 20
MAX_CELLS = 30_000_000  # in the table of examples, and in the windows read to make it
STEPS_PER_CUTOFF = 4  # in the direct layout, unless there is room for more
_CACHED_CELLS = 150_000


@dataclass(frozen=True)
class Examples:
    """A learner's data. `y` and `weights` have a column an output; unknown targets weigh 0."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    valid: np.ndarray
    source: TrainingData


@dataclass
class StandardScaler(Component):
    """Centres and scales inputs for the learners that need it; an unknown one becomes average."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray) -> Self:
        centre, spread = mean_and_std(x[subsample(len(x), 20_000)].astype(np.float64))
        scale = np.where(spread > 1e-6 * (np.abs(centre) + 1e-6), spread, np.inf)
        return cls(np.nan_to_num(centre).astype(np.float32), scale.astype(np.float32))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        standard = np.subtract(x, self.centre, order="C")
        standard /= self.scale
        standard[np.isnan(standard)] = 0
        return np.clip(standard, -10, 10, out=standard)


@dataclass
class GlobalModel(Forecast):
    recipe: WindowSpec
    waves: bool
    learner: Predictor

    def context(self, cutoffs: Cutoffs) -> int:
        return self.recipe.context + 10 * cutoffs.panel.horizon

    def forecast(self, cutoffs: Cutoffs) -> np.ndarray:
        windows = Windows.cut(cutoffs, self.recipe)
        if self.recipe.layout != "recursive":
            return self._forecast(windows, cutoffs.panel.horizon)
        steps = []
        for _ in range(cutoffs.panel.horizon):
            steps.append(np.maximum(self._forecast(windows, 1)[:, 0], cutoffs.floor))
            windows = windows.advance(steps[-1])
        return np.column_stack(steps)

    def _forecast(self, windows: Windows, horizon: int) -> np.ndarray:
        x, decoder = _inputs(windows, np.arange(horizon), self.waves)
        return decoder(self.learner.predict(x).reshape(-1, horizon))


def global_family(
    learn: Callable[[Examples, Params], Iterator[Stage]],
    seconds: Callable[[float, float, PanelShape, Params], float],
    waves: bool,
    stoppable: bool = True,
) -> Family:
    """`learn` is a family's `fit` on lag features, and `seconds(rows, columns, ...)` its cost."""

    def fit(data: TrainingData, params: Params) -> Iterator[Stage]:
        panel, validation = data.history.panel, data.validation
        length = int(np.quantile(data.history.lengths, 0.75))
        spec = WindowSpec.of(params, panel.seasons, panel.horizon, length)
        x, y, weights = _examples(data, spec, waves, params)
        at_once = len(validation) > 0 and spec.layout != "recursive"
        valid, decoder = _all_inputs(validation, spec, waves) if at_once else (x[:0], None)
        wrap = partial(GlobalModel, spec, waves)
        stages = learn(Examples(x, y, weights, valid, data), params)
        # A recursive forecast costs as much as many stages of training.
        for stage in _thinned(stages) if spec.layout == "recursive" else stages:
            if decoder is not None:
                forecasts = decoder(stage.predictions.reshape(-1, panel.horizon))
                yield stage.wrapped(settle(validation, forecasts), wrap)
            elif len(validation):
                yield wrap(stage.freeze()).stage(validation)
            else:
                yield stage.wrapped(np.empty((0, 1)), wrap)

    def whole_seconds(shape: PanelShape, config: TrialConfig) -> float:
        params = config.model
        spec = WindowSpec.of(params, shape.seasons, shape.outputs, shape.rows // shape.series)
        columns = 40 + 15 * len(spec.seasons) + 8 * shape.columns
        rows = shape.rows * (shape.outputs if spec.layout == "direct" else 1)
        if spec.layout == "window":
            columns = 30 + spec.lags + shape.outputs * (2 + shape.columns)
        rows = min(rows, params["rows"], MAX_CELLS // columns)
        cut = min(rows / (STEPS_PER_CUTOFF if spec.layout == "direct" else 1), shape.rows)
        cells = min(cut * spec.context, MAX_CELLS) + rows * columns
        repeats = 2 * shape.outputs if spec.layout == "recursive" else 1
        cells += shape.cutoffs * repeats * spec.context
        cells += shape.cutoffs * (shape.outputs * columns if spec.layout != "window" else columns)
        return 0.05 + 2.5e-8 * cells + seconds(rows, columns, shape, params)

    def scale_to_budget(shape: PanelShape, params: Params, speed_up: float) -> Params:
        return {**params, "rows": max(int(params["rows"] / speed_up), 5000)}

    def reason_unsupported(shape: PanelShape) -> str | None:
        return "there is too little history" if shape.rows < 3 * MIN_EXAMPLES else None

    return Family(
        fit, whole_seconds, reason_unsupported, scale_to_budget, patience=8, stoppable=stoppable
    )


def _thinned(stages: Iterator[Stage]) -> Iterator[Stage]:
    """Stages 16, 32, 64 and so on, and the last."""
    waiting = None
    for number, waiting in enumerate(stages, 1):
        if number >= 16 and number.bit_count() == 1:
            yield waiting
            waiting = None
    if waiting is not None:
        yield waiting


@np.errstate(all="ignore")
def _inputs(windows: Windows, steps: np.ndarray, waves: bool) -> tuple[np.ndarray, Decoder]:
    anchor = windows.anchor(steps)
    return features(windows, steps, anchor, waves), windows.decoder(anchor)


def _all_inputs(cutoffs: Cutoffs, spec: WindowSpec, waves: bool) -> tuple[np.ndarray, Decoder]:
    steps = np.arange(cutoffs.panel.horizon)
    batches = cutoffs.batches(_batch_size(spec))
    x, decoders = zip(*(_inputs(Windows.cut(b, spec), steps, waves) for b in batches), strict=True)
    fields = zip(*((d.offset, d.scale, d.knee) for d in decoders), strict=True)
    offset, scale, knee = map(np.vstack, fields)
    return np.vstack(x), Decoder(offset, scale, knee, spec.limit)


def _batch_size(spec: WindowSpec) -> int:
    return int(np.clip(_CACHED_CELLS // spec.context, 200, 1000))


@np.errstate(all="ignore")
def _examples(
    data: TrainingData, spec: WindowSpec, waves: bool, params: Params
) -> tuple[np.ndarray, ...]:
    history, random = data.history, np.random.default_rng(data.seed)
    horizon = 1 if spec.layout == "recursive" else history.panel.horizon
    columns = _inputs(Windows.cut(history.take(slice(1)), spec), np.arange(horizon), waves)[0]
    rows = min(params["rows"], MAX_CELLS // columns.shape[1])
    per_cutoff = min(STEPS_PER_CUTOFF, horizon) if spec.layout == "direct" else 1
    limit = min(rows // per_cutoff, MAX_CELLS // spec.context)
    owners, lengths = _sample(history, spec, limit, params["recency"], random)
    if spec.layout == "direct":
        per_cutoff = min(rows // max(len(owners), 1), horizon)
    size, parts = _batch_size(spec), []
    for start in range(0, len(owners), size):
        owner, length = owners[start : start + size], lengths[start : start + size]
        cutoffs = Cutoffs(history.panel, history.series[owner], length)
        steps = np.arange(horizon)
        if spec.layout == "direct":
            # Evenly spaced from a random start, so that every step is learned alike.
            steps = ((np.arange(per_cutoff) + random.random()) * horizon / per_cutoff).astype(int)
        windows = Windows.cut(cutoffs, spec)
        anchor = windows.anchor(steps)
        allowed = steps < (history.lengths[owner] - length)[:, None]
        y = windows.targets(np.where(allowed, cutoffs.answers()[:, steps], np.nan).T, anchor).T
        weights = np.nan_to_num(windows.decoder(anchor).slope * data.weights[owner, None] + 0 * y)
        x = features(windows, steps, anchor, waves)
        y, weights = y.reshape(len(x), -1), weights.reshape(len(x), -1)
        useful = weights.any(axis=1)
        parts.append((x[useful], np.nan_to_num(y[useful]), weights[useful]))
    if sum(len(part[0]) for part in parts) < MIN_EXAMPLES:
        raise DataError("Too little of the history varies for a global model to learn from.")
    x, y, weights = (np.vstack(arrays) for arrays in zip(*parts, strict=True))
    weights = np.minimum(weights, np.quantile(weights[weights > 0][:200_000], 0.98))
    weights = (weights / weights.max()) ** (2 if data.squared else 1)
    return x, y.astype(np.float32), (weights / weights.mean()).astype(np.float32)


def _sample(
    history: Cutoffs, spec: WindowSpec, limit: int, recency: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Earlier cutoffs, shuffled, as rows of `history` and lengths. Recent ones are likelier."""
    shortest = min(max(spec.span + 3, *spec.short_seasons, 0), spec.context // 3 + 1)
    counts = np.maximum(history.lengths - shortest, 0)
    owners = np.repeat(np.arange(len(history), dtype=np.int32), counts)
    ages = spans(np.ones_like(counts), counts)
    if len(ages) > limit:
        turns = random.standard_exponential(len(ages), np.float32)
        turns *= (ages.astype(np.float32) + 4 * history.panel.horizon) ** recency
        chosen = np.argpartition(turns, limit)[:limit]
    else:
        chosen = np.arange(len(ages))
    random.shuffle(chosen)
    return owners[chosen], history.lengths[owners[chosen]] - ages[chosen]
