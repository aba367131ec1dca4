"""The terms that a report defines where it first uses them."""

import re
from collections.abc import Collection

_TERMS = {
    "backbone": "the frozen model, such as CLIP ViT-B/32 (clip-b32)",
    "cell": "one backbone on one dataset",
    "seed": "one draw of the shots",
    "paired interval": "a 95% interval for a difference on these datasets. It allows for other "
    "test images and other seeds, which are the same for both methods.",
    "across datasets": "Student's 95% interval with each dataset as one sample, widened where it "
    "is narrower than the interval over seeds. Two versions of a dataset count as two, which makes "
    "it somewhat narrow.",
    "another draw": "other test images of the same dataset, since the paper's are not listed",
    "altered copy": "a changed or partial dataset, where the paper's could not be had",
    "held-out dataset": "a dataset that we did not use when designing our methods",
    "long tail": "the test images' class frequencies run from 20 to 1",
    "absent classes": "30% of the classes have no test images",
    "unknown classes": "a fifth of the test images' classes are unknown to the classifier",
    "foreign images": "a fifth of the test images come from other datasets",
    "wrong labels": "a tenth of the shots are labelled wrongly",
    "inner vector": "a second vector per image, from the encoder's inner blocks",
    "the stream": "unlabelled images of the same kind, which the method also sees",
    "zero-shot": "the model's own confidence, its top probability",
    "ViLU": "a larger network that predicts whether the model is right",
    "FPC": "the LMN's loss without Ψ: sharpen right predictions, flatten wrong ones",
    "Ψ": "the S-shaped curve of accuracy against confidence that the LMN aims at",
    "β": "the weight of right predictions in the LMN's loss",
    "λ": "how gentle the step of Ψ is",
    "τ": "the LMN's factor on an image's logits",
    "SCT": "a rival that tunes prompts to tell known images from foreign ones",
    "DOR": "prompt tuning that holds other nouns at their zero-shot embeddings",
    "DAC": "a correction of the confidence on classes that tuning has not seen",
    "FeatureClipping": "calibration by clipping the entries of an embedding",
    "temperature": "one factor on all logits",
    "unseen classes": "those that gave no shots",
    "prompt-tuned base": "the backbone with a learned text or visual prompt",
    "AUPR": "average precision at finding right (Success) or wrong (Error) predictions",
    "FPR90-Success": "the share of wrong predictions accepted once 90% of the right ones are",
    "FPR95-Success": "the share of wrong predictions accepted once 95% of the right ones are",
    "FPR90-Error": "the share of right predictions rejected once 90% of the wrong ones are",
    "AURC": "the mean error rate among the accepted, over all thresholds",
    "AUGRC": "the same, with errors as a share of all images",
    "ECE": "the mean gap between confidence and accuracy, in bins of confidence",
    "NLL": "the mean negative log of the probability given to what happened",
    "Brier": "the mean squared gap between the confidence and being right",
    "share accepted": "the most images that a threshold, set in hindsight, accepts at 5% errors",
    "OOD-AUROC": "the chance that an image of a known class, classified rightly or not, outscores "
    "one of no known class",
    "OOD-FPR95": "the share of images of no known class accepted once 95% of the others are",
    "MCM": "the model's confidence from its cosines, without the logit scale",
    "linear probe": "logistic regression on the embeddings of the shots",
    "Second opinion": "our method, which asks a classifier made from the shots",
    "mean rank": "a method's place on each dataset, averaged",
    "Tip-Adapter": "the model's logits plus a cache of the shots",
    "ICPE": "the model's confidence averaged with that of a Gaussian for each class",
    "TrustVLM": "the model's confidence plus the nearness to the class's mean shot",
    "Label-free": "our method that sees unlabelled images alone",
    "recalibrated": "mapped to a probability by a rising curve, which keeps the ranking",
    "label smoothing": "training towards labels that give ε of their weight to all classes",
    "coverage": "the share of images that a threshold accepts",
}


def new_terms(text: str, known: Collection[str]) -> dict[str, str]:
    """Return the terms of a text that are not known yet, with their meanings."""
    return {
        term: meaning
        for term, meaning in _TERMS.items()
        if term not in known and re.search(rf"(?<!\w){term}s?(?!\w)", text, re.IGNORECASE)
    }
