"""The planner finds the phases and the fusions from the graph alone."""

import pytest

from xpmlp.compiler.formula import formula_of
from xpmlp.compiler.graph import BATCH, Untraceable, batch_in_chunks
from xpmlp.compiler.plan import make_plan
from xpmlp.compiler.trace import Input, trace

INPUTS = Input("data", "x", (100, 8), "float32"), Input("state", "w", (8, 8), "float32")


def traced(function):
    def program(values, batch, *, xp):
        return function(xp, batch.rows_of(values["x"]), values["w"])

    return trace(program, INPUTS)


def outline(plan):
    return [[(s.rows, [[n.op for n in k] for k in s.kernels]) for s in p] for p in plan.phases]


def descent(xp, x, w):
    return {"w": w - 0.1 * (x.T @ xp.tanh(x @ w))}


def test_a_plain_step_goes_by_rows_and_then_by_parameters():
    plan = make_plan(traced(descent))
    assert outline(plan) == [
        [(BATCH, [["take"], ["product"], ["tanh"]])],
        [(8, [["product"], ["multiply", "subtract", "store"]])],
    ]
    assert {node.op for node in plan.shared} == {"take", "tanh"}  # The gradient is never kept.


def test_by_chunks_nothing_of_the_batch_is_kept():
    plan = make_plan(batch_in_chunks(traced(descent), 4))
    assert [(node.op, node.chunks) for node in plan.shared] == [("product", 4)]
    assert len(plan.phases) == 2


def test_a_reduction_in_the_middle_splits_the_batch_in_two():
    plan = make_plan(traced(lambda xp, x, w: descent(xp, x - xp.sum(x, axis=0), w)))
    assert [[stage.rows for stage in phase] for phase in plan.phases] == [
        [BATCH],
        [1],
        [BATCH],
        [8],
    ]


def test_state_is_written_only_in_the_last_phase_and_after_those_who_read_all_of_it():
    plan = make_plan(traced(lambda xp, x, w: {"w": w + 1, "y": x @ w}))
    first, last = outline(plan)
    assert first == [(BATCH, [["take"], ["product"], ["store"]])]
    assert last == [(8, [["add", "store"]])]


def test_the_same_expression_is_computed_once():
    plan = make_plan(traced(lambda xp, x, w: {"y": xp.exp(x * 2) + xp.exp(x * 2)}))
    assert outline(plan) == [[(BATCH, [["take", "multiply", "exp", "add", "store"]])]]


def test_a_formula_holds_no_constant():
    def terms(first, second):
        [[stage]] = make_plan(traced(lambda xp, x, w: {"y": x * first + second})).phases
        return formula_of(stage.kernels[0], written=()).terms

    assert terms(2.0, 3.0) == terms(0.5, 0.5)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda xp, x, w: {"y": xp.sort(x)}, "xp.sort cannot be compiled"),
        (lambda xp, x, w: {"y": x if xp.sum(x) > 0 else -x}, "value is not known"),
        (lambda xp, x, w: {"y": x[1:, :]}, "rows of the batch"),
        (lambda xp, x, w: {"y": x @ x.T}, "batch runs along the columns"),
        (lambda xp, x, w: {"y": x * [1, 2]}, "list"),
        (lambda xp, x, w: {"y": w}, "neither state"),
        (lambda xp, x, w: {"w": xp.sum(w)}, "changes its shape"),
        (lambda xp, x, w: {"y": xp.exp(x > 0)}, "exp does not take bool"),
    ],
)
def test_what_cannot_be_compiled_is_named(function, reason):
    with pytest.raises(Untraceable, match=reason):
        traced(function)


@pytest.mark.parametrize("function", [lambda xp, x, w: x + w, lambda xp, x, w: w @ x])
def test_shapes_that_fit_only_one_size_of_batch_never_reach_a_kernel(function):
    with pytest.raises(Untraceable, match="Shapes"):
        traced(function)
