"""The Lightweight Meta Network (Huang et al., ICLR 2026): s = max softmax(tau * z).

tau = ln(e^a + 1.1), where a comes from z, x and the predicted class's text embedding, as the paper
says. All else follows the authors' code. `lmn-as-released` takes their text input too.
"""

from misd.learning.lmn_family import LmnFamily


class Lmn(LmnFamily):
    title = "LMN"
