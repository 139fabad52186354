"""Search for a classifier's parameters on a local Dask cluster, with scikit-learn's digits.

python examples/dask_search.py

scikit-learn hands its fits to joblib, and joblib to Dask, so the estimator knows of neither.
"""

import joblib
from distributed import Client, LocalCluster
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split

from xpmlp import MLPClassifier

GRID = {"hidden_layer_sizes": [(8,), (64,)], "learning_rate_init": [3e-3, 1e-2, 3e-2]}


def local_cluster(workers=2):
    """Dask sets OMP_NUM_THREADS=1 in each worker, so a fit keeps to one core."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its status page is always on.
    )


def search(x, y):
    model = MLPClassifier(max_iter=500, tol=1e-3, random_state=0)
    return GridSearchCV(model, GRID, cv=3, n_jobs=-1).fit(x, y)


def main():
    x, y = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(x / 16, y, test_size=0.25, stratify=y, random_state=0)
    with local_cluster() as cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        found = search(x, y)
    print(f"{found.best_params_}: {found.score(x_test, y_test):.1%} right on held-out digits")


if __name__ == "__main__":  # Each worker imports this file.
    main()
