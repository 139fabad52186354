"""The tabular estimators beside CatBoost, HistGradientBoosting and an MLP pipeline, on one thread.

python -m benchmarks.tabular [five] [eighteen] [scaling] [--seed N]
"""

import argparse
import tracemalloc
import warnings
from statistics import geometric_mean
from time import process_time

import numpy as np
import pandas as pd
from sklearn import ensemble, neural_network
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import xpmlp
from benchmarks import tables
from benchmarks.tables import Split

GROUPS = {"five": tables.FIVE, "eighteen": tables.EIGHTEEN}
TARGETS = {
    "five": "0.95x, with no worse a log loss and no more time",
    "eighteen": "0.95x, none over 1.08x, in half the time",
}


def _texts(x: pd.DataFrame) -> list[str]:
    return [name for name in x if not pd.api.types.is_numeric_dtype(x[name])]


def _prepared(x: pd.DataFrame) -> pd.DataFrame:
    """For the peers: dates as days, and missing text as a level."""

    def prepared(column: pd.Series) -> pd.Series:
        if pd.api.types.is_numeric_dtype(column):
            return column.astype(float)
        dates = pd.to_datetime(column.astype(object), format="%Y-%m-%d", errors="coerce")
        if dates.notna().all():
            return (dates - pd.Timestamp(0)).dt.days
        return column.astype(object).fillna("missing").astype(str)

    return x.apply(prepared)


def _xpmlp(split: Split):
    kind = xpmlp.TabularClassifier if split.classes else xpmlp.TabularRegressor
    return kind(n_threads=1, engine="compiled", progress=False)


def _catboost(split: Split):
    import catboost

    kind = catboost.CatBoostClassifier if split.classes else catboost.CatBoostRegressor
    texts = _texts(_prepared(split.x))
    return kind(thread_count=1, verbose=0, allow_writing_files=False, cat_features=texts)


def _boosting(split: Split):
    name = f"HistGradientBoosting{'Classifier' if split.classes else 'Regressor'}"
    x = _prepared(split.x)
    # It takes at most 255 levels.
    levels = {name: x[name].value_counts().index[:255] for name in _texts(x)}

    def as_categories(x: pd.DataFrame) -> pd.DataFrame:
        known = {name: x[name].where(x[name].isin(kept)) for name, kept in levels.items()}
        return x.assign(**known).astype(dict.fromkeys(levels, "category"))

    return make_pipeline(
        FunctionTransformer(as_categories), getattr(ensemble, name)(random_state=0)
    )


def _pipeline(split: Split):
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer((one_hot, _texts(_prepared(split.x))), remainder=numbers)
    if split.classes:
        return make_pipeline(columns, neural_network.MLPClassifier(random_state=0))
    network = neural_network.MLPRegressor(random_state=0)
    return make_pipeline(columns, TransformedTargetRegressor(network, transformer=StandardScaler()))


MODELS = {"xpmlp": _xpmlp, "CatBoost": _catboost, "boosting": _boosting, "MLP": _pipeline}


def _measure(name: str, split: Split) -> tuple[float, float, float, float]:
    """The error, a classifier's log loss, the CPU seconds, and the coverage of 90% intervals."""
    model = MODELS[name](split)
    x, x_test = (x if name == "xpmlp" else _prepared(x) for x in (split.x, split.x_test))
    began = process_time()
    with warnings.catch_warnings(action="ignore"):  # Of convergence, and of ignored columns.
        model.fit(x, split.y)
    answers = model.predict_proba(x_test) if split.classes else model.predict(x_test)
    seconds, y = process_time() - began, split.y_test.to_numpy()
    if split.classes:
        error = np.mean(model.classes_[answers.argmax(axis=1)] != y)
        return error, log_loss(y, answers, labels=model.classes_), seconds, np.nan
    coverage = np.nan
    if name == "xpmlp":
        low, high = model.predict_interval(x_test, 0.9).T
        coverage = np.mean((low <= y) & (y <= high))
    return np.sqrt(np.mean((answers - y) ** 2)) / y.std(), np.nan, seconds, coverage


def _compare(group: str, seed: int) -> None:
    heads = "".join(f"{name:>24}" for name in MODELS)
    print(f"\nThe {group} tables: error, log loss, CPU seconds\n{'':12}{heads}  coverage")
    results, n_rows = [], []
    for name, load in GROUPS[group].items():
        split = load(seed)
        results.append(row := [_measure(model, split) for model in MODELS])
        n_rows.append(len(split.y_test) * (not split.classes))
        cells = "".join(f"{e:10.4f}{loss:8.4f}{t:6.1f}" for e, loss, t, _ in row)
        print(f"{name:12}" + f"{cells}{row[0][3]:10.3f}".replace("nan", "  -"), flush=True)
    errors, losses, seconds, coverages = np.array(results).transpose(2, 1, 0)
    for i, model in enumerate(MODELS):
        ratios, logs = errors[i] / errors[1], losses[i] / losses[1]
        print(
            f"{model:12}error {geometric_mean(ratios):.3f}x CatBoost's, worst {ratios.max():.2f}x;"
            f" log loss {geometric_mean(logs[~np.isnan(logs)]):.3f}x; {seconds[i].sum():.0f} s"
        )
    print(f"Target: {TARGETS[group]}")
    pooled = np.average(np.nan_to_num(coverages[0]), weights=n_rows)
    print(
        f"90% intervals hold {pooled:.1%} of the regressions' test rows, and "
        f"{np.nanmean(coverages[0]):.1%} on the average table. Target: 87 to 93%"
    )


def _scaling() -> None:
    print("\nTen numbers, a category of 20 levels, and one with a level for every ten rows")
    for n_rows in 1_000, 10_000, 100_000, 1_000_000:
        rng = np.random.default_rng(0)
        x = pd.DataFrame(rng.normal(size=(n_rows, 10))).rename(columns=str)
        few, many = rng.integers(20, size=n_rows), rng.integers(n_rows // 10, size=n_rows)
        y = x["0"] * x["1"] + np.sin(few) + np.sin(many) + rng.normal(size=n_rows)
        x = x.assign(few=few.astype(str), many=np.char.add("shop ", many.astype(str)))
        x["few"] = x["few"].astype("category")
        tracemalloc.start()
        began = process_time()
        xpmlp.TabularRegressor(n_threads=1, engine="compiled", progress=False).fit(x, y)
        seconds, peak = process_time() - began, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{n_rows:12,} rows{seconds:8.1f} s{peak / 1e6:8,.0f} MB", flush=True)


def report(rounds: int, parts: tuple[str, ...] = (*GROUPS, "scaling"), seed: int = 0) -> None:
    """Every fit is seeded, and CPU time is steady, so one round is enough."""
    with threadpool_limits(1):
        for part in parts:
            if part == "five" and not tables.DATA.is_dir():
                print("\nThe five tables need XPMLP_DATA.")
            else:
                _scaling() if part == "scaling" else _compare(part, seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", default=[*GROUPS, "scaling"])
    parser.add_argument("--seed", type=int, default=0, help="of the split into training and test")
    report(1, **vars(parser.parse_args()))
