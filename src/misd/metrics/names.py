"""What the metrics are called in tables, and which way is better."""

METRIC_TITLES = {
    "accuracy": "Accuracy",
    "auroc": "AUROC",
    "aupr_success": "AUPR-Success",
    "aupr_error": "AUPR-Error",
    "fpr90_success": "FPR90-Success",
    "fpr90_error": "FPR90-Error",
    "aurc": "AURC",
    "augrc": "AUGRC",
    "accepted": "Share accepted",
    "ece": "ECE",
    "nll": "NLL",
    "ood_auroc": "OOD-AUROC",
    "ood_fpr95": "OOD-FPR95",
}
LOWER_IS_BETTER = frozenset(
    {"fpr90_success", "fpr90_error", "aurc", "augrc", "ece", "nll", "ood_fpr95"}
)
