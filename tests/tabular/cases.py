"""Tables for the tests, and estimators that are quick to fit."""

import numpy as np
import pandas as pd

from xpmlp import TabularClassifier, TabularRegressor

QUICK = {"hidden_layer_sizes": (16,), "epochs": 12, "n_members": 1, "engine": "compiled"}


def classifier(**options):
    return TabularClassifier(**QUICK | options)


def regressor(**options):
    return TabularRegressor(**QUICK | options)


def houses(n_rows=600, seed=0):
    """A column of every kind, and a price that depends on several."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "house_id": rng.permutation(n_rows),
            "area": rng.lognormal(4, 0.4, n_rows),
            "rooms": pd.array(rng.integers(1, 6, n_rows), "Int64"),
            "town": rng.choice(["Ayr", "Bath", "Cork"], n_rows),
            "garden": rng.random(n_rows) < 0.5,
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
            "reference": [f"r{i}" for i in range(n_rows)],
            "country": "here",
            "remarks": None,
        }
    )
    frame.loc[::7, "rooms"] = pd.NA
    price = 2000 * frame.area + 90_000 * (frame.town == "Bath") + 40_000 * frame.garden
    return frame, price.rename("price")


def bands(price):
    return pd.Series(np.where(price > price.median(), "dear", "cheap"), name="band")
