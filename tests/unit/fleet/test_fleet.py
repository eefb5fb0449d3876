import pytest

from kubectl_kproxy.errors import Exit, Refused
from kubectl_kproxy.fleet import contexts
from kubectl_kproxy.fleet.changing import overall_exit

KNOWN = ["staging", "prod-b", "prod-a", "arn:aws:eks:eu-west-1:1:cluster/x[1]"]


@pytest.mark.parametrize(
    ("words", "chosen"),
    [
        (["staging,prod-*"], ["staging", "prod-a", "prod-b"]),
        (["prod-b", "prod-*"], ["prod-b", "prod-a"]),
        (["staging, prod-a"], ["staging", "prod-a"]),
        ([KNOWN[3]], [KNOWN[3]]),
        (["*cluster/*"], [KNOWN[3]]),
    ],
)
def test_contexts_are_chosen_in_the_order_given(words, chosen):
    assert contexts.select(words, KNOWN) == chosen


@pytest.mark.parametrize("word", ["dev-*", "prod-a,", "Prod-a", ""])
def test_a_pattern_that_matches_nothing_is_refused(word):
    with pytest.raises(Refused, match="no context of the kubeconfig matches"):
        contexts.select([word], KNOWN)


@pytest.mark.parametrize(
    ("last", "has_earlier_writes", "is_complete", "code"),
    [
        (0, True, True, 0),
        (0, True, False, 4),
        (2, False, False, 2),
        (2, True, True, 4),
        (3, False, False, 3),
        (3, True, True, 4),
        (4, False, True, 4),
        (5, True, True, 5),
        (5, False, False, 4),
    ],
)
def test_the_exit_code_is_true_of_all_clusters(last, has_earlier_writes, is_complete, code):
    assert overall_exit(Exit(last), has_earlier_writes=has_earlier_writes, is_complete=is_complete) == code
