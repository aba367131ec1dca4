"""What the metrics are called in tables, and which way is better."""

METRIC_TITLES = {
    "accuracy": "Accuracy",
    "auroc": "AUROC",
    "aupr_success": "AUPR-Success",
    "aupr_error": "AUPR-Error",
    "fpr90_success": "FPR90-Success",
    "fpr90_error": "FPR90-Error",
    "fpr95_success": "FPR95-Success",
    "aurc": "AURC",
    "augrc": "AUGRC",
    "accepted": "Share accepted",
    "ece": "ECE",
    "nll": "NLL",
    "ood_auroc": "OOD-AUROC",
    "ood_fpr95": "OOD-FPR95",
    "errors_at_threshold": "Errors at the clean threshold",
    "accepted_at_threshold": "Accepted at the clean threshold",
}
LOWER_IS_BETTER = frozenset(
    {"fpr90_success", "fpr90_error", "fpr95_success", "aurc", "augrc", "ece", "nll"}
    | {"ood_fpr95", "errors_at_threshold"}
)
SHARES = frozenset(METRIC_TITLES.keys() - {"nll"})
"""These metrics lie from 0 to 1."""
NEED_SAME_PREDICTIONS = frozenset(
    {"auroc", "aupr_success", "aupr_error", "fpr90_success", "fpr90_error", "fpr95_success"}
)
"""These metrics compare two methods fairly only if both make the same predictions."""
