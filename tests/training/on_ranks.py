"""`fit` across processes. `test_ranks.py` runs these under mpiexec, on every rank at once."""

import os
import pickle
import re
import signal

import numpy as np
import pytest
from mpi4py import MPI
from scipy import sparse

import xpmlp
from tests.helpers import assert_close, assert_same_bits, parameters, problem, row_weights
from tests.training.streams import EVERYTHING, assert_same_fit, cut, mapped, network
from xpmlp import SGD, Adam, DivergenceError
from xpmlp.data import ranks, windows
from xpmlp.training.mpi import ParallelRun

COMM = MPI.COMM_WORLD
RANK, LAST = COMM.rank, COMM.size - 1
X, Y = problem(rows=30)
S = row_weights(30)
IN_TURN = {"epochs": 2, "batch_size": 8, "shuffle": False}
UNEQUAL = [[19, 11], [17, 2, 11]][COMM.size - 2]
ONE_EMPTY = [[0, 30], [23, 0, 7]][COMM.size - 2]


def shard(counts, batch_size=8):
    """The rows that this rank must hold for the global batches to be those of `X` in turn."""
    deal, starts = ranks.RankSplit(counts, RANK), range(0, 30, batch_size)
    return np.array([i for k in starts for i in deal.part_of(k, min(k + batch_size, 30))], int)


MINE = shard(UNEQUAL)


def fit(net, x=X[MINE], **options):
    return net.fit(x, Y[MINE], **{**IN_TURN, "comm": COMM, **options})


def assert_same_everywhere(net):
    for theirs in COMM.allgather(parameters(net)):
        assert_same_bits(parameters(net), theirs)


@pytest.mark.parametrize("engine", ["reference", "compiled"])
@pytest.mark.parametrize("counts", [UNEQUAL, ONE_EMPTY])
def test_unequal_shards_match_one_process_with_every_option(counts, engine):
    rows, options = shard(counts), IN_TURN | EVERYTHING
    mine = X[rows], Y[rows], S[rows]
    net, alone = network(engine=engine, normalization="layer"), network(normalization="layer")
    history = net.fit(*mine[:2], sample_weight=mine[2], validation_data=mine, comm=COMM, **options)
    expected = alone.fit(X, Y, sample_weight=S, validation_data=(X, Y, S), **options)

    assert (history.engine, len(rows)) == (engine, counts[RANK])
    assert_same_fit(net, history, alone, expected, 1e-10)
    assert_close(net.averaged().weights[0], alone.averaged().weights[0], 1e-10)
    assert_same_everywhere(net)


def test_full_batch_descent_matches_however_rows_are_dealt_and_shuffled(backend):
    net, alone = network(dropout=0.0, backend=backend), network(dropout=0.0)
    mine, options = cut(UNEQUAL, X, Y)[RANK], {"epochs": 3, "batch_size": None}
    history = net.fit(*map(backend.asarray, mine), comm=COMM, **options)
    assert_same_fit(net, history, alone, alone.fit(X, Y, **options), 1e-10)


def test_ranks_may_hold_chunks_maps_or_sparse_matrices(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_BYTES", 300)
    x, y, expected = X[MINE], Y[MINE], (alone := network()).fit(X, Y, **IN_TURN)
    kinds = [(cut([1, 4], x, y),), (mapped(tmp_path / "x.npy", x), y), (sparse.csr_array(x), y)]
    history = (net := network()).fit(*kinds[RANK], comm=COMM, **IN_TURN)
    assert_same_fit(net, history, alone, expected, 1e-10)


def test_ranks_may_run_different_engines_and_meet_new_dtypes_on_the_way():
    x, n = X.copy(), np.sum(MINE < 8)
    x[:8] = x[:8].astype(np.float32)
    chunks, first = cut([n], x[MINE], Y[MINE]), (x[MINE[:n]].astype(np.float32), Y[MINE[:n]])
    chunks[0] = first
    expected = (alone := network()).fit(x, Y, **IN_TURN | EVERYTHING)
    for engine in "compiled", "reference" if RANK else "compiled":
        history = (net := network(engine=engine)).fit(chunks, comm=COMM, **IN_TURN | EVERYTHING)
        assert_same_fit(net, history, alone, expected, 1e-10)


def test_on_the_cpu_engine_the_gradients_are_added_up_where_they_are_computed(monkeypatch):
    shared, update = [], ParallelRun._update

    def watched(parallel):
        runs = filter(None, [parallel, parallel._contributor])
        views = (run.run.peek("terms.gradients.weights[0]") for run in runs)
        shared.append(all(np.shares_memory(parallel._flat, view) for view in views))
        return update(parallel)

    monkeypatch.setattr(ParallelRun, "_update", watched)
    fit(network(engine="compiled"))
    assert shared == [True] * 8


def test_a_step_takes_one_all_reduce():
    class Counting(MPI.Intracomm):
        calls = 0

        def Allreduce(self, *arguments):
            self.calls += 1
            super().Allreduce(*arguments)

    fit(network(), comm=(comm := Counting(COMM)))
    assert comm.calls == 2 * 4


def test_the_starting_state_goes_out_in_pieces_and_not_as_one_pickle():
    class Measuring(MPI.Intracomm):
        largest = 0

        def allgather(self, value):
            self.largest = max(self.largest, len(pickle.dumps(value)))
            return super().allgather(value)

    net = xpmlp.MLP([5, 10_000, 3], loss="cross_entropy", seed=RANK, engine="reference")
    fit(net, comm=(comm := Measuring(COMM)), epochs=0)
    assert comm.largest < 10_000
    assert_same_everywhere(net)


def test_all_start_from_the_model_of_rank_0():
    net, alone = network(seed=RANK), network(seed=0)
    assert_same_fit(net, fit(net), alone, alone.fit(X, Y, **IN_TURN), 1e-10)


@pytest.mark.parametrize("engine", ["reference", "compiled"])
def test_batch_normalisation_keeps_the_mean_of_the_ranks_statistics(engine):
    net, (x, y) = network(normalization="batch", engine=engine), cut(UNEQUAL, X, Y)[RANK]
    zs = [x @ net.weights[0] for x, _ in cut(UNEQUAL, X, Y)[:-1]]
    net.fit(x, y, epochs=1, batch_size=None, comm=COMM)

    variance = sum(len(z) / 30 * z.var(axis=0, ddof=1) for z in zs)
    assert_close(net.norms["variance[0]"], 0.9 + 0.1 * variance, 1e-10)
    assert_same_everywhere(net)


@pytest.mark.parametrize("engine", ["reference", "compiled"])
def test_a_callback_on_rank_0_edits_for_all_and_one_on_any_rank_stops_all(engine):
    def edit(net, history):
        net.biases[1] += 1

    def freeze(net, history):
        net.frozen = [0]

    def stop(net, history):
        return len(history.loss) == 2

    net, alone = network(engine=engine), network()
    history = fit(net, epochs=5, callbacks=[freeze] + [edit] * (RANK == 0) + [stop] * (RANK == 1))
    expected = alone.fit(X, Y, **IN_TURN, callbacks=[freeze, edit])
    assert_same_fit(net, history, alone, expected, 1e-10)


def test_only_rank_0_writes_and_only_it_needs_the_checkpoint(tmp_path):
    def crash(net, history):
        if len(history.loss) == 2:
            raise OSError("full")

    options = {"epochs": 3, "shuffle": True, "checkpoint": tmp_path / "net", **EVERYTHING}
    expected = fit(whole := network(), **options)
    with pytest.raises(OSError, match="full"):
        fit(network(), callbacks=[crash] * (RANK == LAST), **options)
    assert (tmp_path / "net").exists() == (RANK == 0)

    net = network(seed=9) if RANK else xpmlp.load(tmp_path / "net")
    assert_same_fit(net, fit(net, resume=True, **options), whole, expected, 0.0)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"x": X[MINE] * np.nan}, "x[0, 0] is nan"),
        ({"x": X[MINE, :4]}, "x has 4 features"),
        ({"epochs": -1}, "epochs=-1 is not valid"),
        ({"snapshots": 0}, "snapshots=0 is not valid"),
        ({"epochs": 3}, f"epochs is 2 on rank 0, but 3 on rank {LAST}"),
        ({"optimizer": Adam(clip_norm=1)}, "optimizer is Adam(clip_norm=None"),
        ({"validation_data": (X, Y)}, "validation_data is False on rank 0"),
    ],
)
def test_bad_input_on_one_rank_ends_all_with_its_message(fault, message):
    net = network()
    with pytest.raises(ValueError, match=re.escape(message)):
        fit(net, **fault if RANK == LAST else {})
    assert_same_bits(parameters(net), parameters(network()))


def test_a_bad_value_in_a_late_chunk_of_one_rank_ends_all():
    x, net = X[MINE], network()
    x[-1] *= np.nan if RANK == LAST else 1
    with pytest.raises(ValueError, match=re.escape("x[10, 0] is nan")) as raised:
        net.fit(cut([8], x, Y[MINE]), comm=COMM, **IN_TURN)

    assert raised.value.__notes__ == [f"This happened on rank {LAST} of {COMM.size}."]
    assert (net.weights[0] != network().weights[0]).any()
    assert_same_everywhere(net)


def test_divergence_on_one_rank_ends_all_and_leaves_the_models():
    net = network()
    with pytest.raises(DivergenceError):
        fit(net, X[MINE] * (1e300 if RANK == LAST else 1), optimizer=SGD(1.0))
    assert_same_bits(parameters(net), parameters(network()))


def test_an_error_of_the_users_own_class_reaches_the_other_ranks_as_text():
    class Odd(Exception):
        pass

    def fail(net, history):
        raise Odd("no")

    with pytest.raises(RuntimeError if RANK else Odd, match="Odd: no" if RANK else "no"):
        fit(network(), callbacks=[] if RANK else [fail])


def test_freezing_on_one_rank_is_refused():
    with pytest.raises(ValueError, match="frozen is"):
        fit(network(), callbacks=[lambda net, _: setattr(net, "frozen", [0])] * (RANK == 0))


@pytest.mark.parametrize(("method", "call"), [("_contribute", 2), ("_update", 2), ("_update", 4)])
def test_ctrl_c_on_one_rank_stops_all_on_the_same_step(method, call, monkeypatch):
    calls, usual, net = [], getattr(ParallelRun, method), network()

    def interrupted(*arguments):
        calls.append(None)
        if RANK == LAST and len(calls) == call:
            os.kill(os.getpid(), signal.SIGINT)
        return usual(*arguments)

    monkeypatch.setattr(ParallelRun, method, interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(net)
    assert net._state.optimizer.t == call - (method == "_contribute")
    assert_same_everywhere(net)


def test_ranks_share_out_the_cpus_that_they_have_in_common(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(ranks, "default_threads", lambda: 12)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(12)), raising=False)
    assert ranks.Ranks(COMM).threads() == 12 // COMM.size


def test_a_communicator_of_one_rank_changes_no_bit():
    net, alone = network(), network()
    assert_same_fit(net, net.fit(X, Y, comm=MPI.COMM_SELF), alone, alone.fit(X, Y), 0.0)


def test_ranks_share_out_many_networks_and_each_ends_with_all():
    seen, nets, twins = set(), *([network(seed=i) for i in range(4)] for _ in range(2))
    note = [lambda net, history: seen.add(nets.index(net))]
    histories = xpmlp.fit_many(nets, X, Y, epochs=2, callbacks=note, comm=COMM)

    assert seen == set(range(RANK, 4, COMM.size))
    assert histories == [twin.fit(X, Y, epochs=2) for twin in twins]
    for net, twin in zip(nets, twins, strict=True):
        assert_same_bits(parameters(net), parameters(twin))
