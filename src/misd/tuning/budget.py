"""How much prompt tuning to do. The defaults are the paper's."""

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt

from misd.datasets.catalog import family_of

KINDS = ("text-prompt", "visual-prompt", "seen-text-prompt", "dor")


class Budget(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    seeds: PositiveInt | None = None
    """Default: all of the grid's."""
    epochs: PositiveInt | None = None
    """Default: 100, but 150 on DTD and for EuroSAT's text prompt."""
    warm_up_epochs: NonNegativeInt = 5
    visual_test_images: PositiveInt | None = None
    """A visual prompt embeds the test set anew. Default: all of it."""
    nouns_searched: PositiveInt | None = None
    """DOR embeds this many random nouns (default: all), and keeps the nearest `nouns_kept`."""
    nouns_kept: PositiveInt = 5000

    def epochs_for(self, dataset: str, kind: str) -> int:
        family = family_of(dataset)
        longer = family == "dtd" or (family, kind) == ("eurosat", "text-prompt")
        return self.epochs or (150 if longer else 100)
