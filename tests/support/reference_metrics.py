"""The ranking metrics through scikit-learn."""

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve


def scikit_metrics(score, correct):
    fpr, tpr, _ = roc_curve(correct, score, drop_intermediate=False)
    error_fpr, error_tpr, _ = roc_curve(~correct, -score, drop_intermediate=False)
    accuracy = correct.mean()
    coverage, accepted_errors = accuracy * tpr + (1 - accuracy) * fpr, (1 - accuracy) * fpr
    risk = accepted_errors[1:] / coverage[1:]
    return {
        "accuracy": accuracy,
        "auroc": roc_auc_score(correct, score),
        "aupr_success": average_precision_score(correct, score),
        "aupr_error": average_precision_score(~correct, -score),
        "fpr90_success": fpr[np.argmax(tpr >= 0.9 - 1e-12)],
        "fpr95_success": fpr[np.argmax(tpr >= 0.95 - 1e-12)],
        "fpr90_error": error_fpr[np.argmax(error_tpr >= 0.9 - 1e-12)],
        "aurc": np.trapezoid(np.r_[risk[0], risk], coverage),
        "augrc": np.trapezoid(accepted_errors, coverage),
    }
