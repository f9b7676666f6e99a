import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from models.bundles.retrieval.top_k import select_top_k


@given(st.lists(st.floats(-1, 1e6, width=32).filter(lambda score: not 0 < score < 1e-30)), st.integers(0, 20))
def test_selects_the_greatest_positive_scores_up_to_near_ties(scores, count):
    scores = np.array(scores, np.float32)
    selected = select_top_k(scores, count)
    assert len(set(selected)) == len(selected) == min(count, np.count_nonzero(scores > 0))
    assert (1.07 * scores[selected] >= np.delete(scores, selected).max(initial=1e-30)).all()
