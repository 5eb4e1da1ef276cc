"""These models are the JSON of `detector.json` and `detector-policy.json`, in the newest version.

Each checks what is read. Those for the parts of a detector also convert to and from that part.
"""

import base64
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, model_validator

from nlpaudit_detectors.detector import Detector, Head
from nlpaudit_detectors.lexicon import Lexicon
from nlpaudit_detectors.watching import TESTS, TOPIC_COUNT, Norms
from nlpaudit_detectors.words import BUCKETS
from nlpaudit_watermark.signature.arrays import packed, unpacked


class HeadJson(BaseModel):
    """This is one logistic regression, with its threshold."""

    weights: list[FiniteFloat]
    bias: FiniteFloat
    threshold: FiniteFloat
    words: dict[str, Any] | None
    """This is a packed array with a weight for each bucket."""

    @classmethod
    def of(cls, head: Head) -> Self:
        words = None if head.words is None else packed(head.words, "float16")
        return cls(
            weights=head.weights.tolist(), bias=head.bias, threshold=head.threshold, words=words
        )

    def to_head(self) -> Head:
        words = unpacked(self.words).reshape(BUCKETS) if self.words else None
        return Head(np.array(self.weights), self.bias, self.threshold, words)


class DetectorJson(BaseModel):
    """The lexicon is left out, as a file's two detectors share one."""

    features: tuple[Literal["logits", "last-layer", "words"], ...] = Field(min_length=1)
    membership: HeadJson
    fluency: HeadJson
    everyday: list[float]

    @model_validator(mode="after")
    def _heads_match(self) -> Self:
        if len(self.membership.weights) != len(self.fluency.weights):
            raise ValueError("its heads differ in size")
        return self

    @staticmethod
    def of(detector: Detector) -> "DetectorJson":
        return DetectorJson.model_validate(
            {
                "features": detector.features,
                "membership": HeadJson.of(detector.membership),
                "fluency": HeadJson.of(detector.fluency),
                "everyday": detector.everyday,
            }
        )

    def to_detector(self, lexicon: Lexicon | None) -> Detector:
        membership = self.membership.to_head()
        fluency = self.fluency.to_head()
        return Detector(self.features, membership, fluency, self.everyday, lexicon)


class NormsJson(BaseModel):
    """This describes the owner's usual traffic, against which accounts are put on watch."""

    unlike: HeadJson
    topics: str
    """This is one byte for each bucket, in base64."""
    unsure: float
    usual: dict[str, float]
    tolerances: dict[str, float]

    @classmethod
    def of(cls, norms: Norms) -> Self:
        return cls(
            unlike=HeadJson.of(norms.unlike),
            topics=base64.b64encode(norms.topics.tobytes()).decode(),
            unsure=norms.unsure,
            usual=dict(norms.usual),
            tolerances=dict(norms.tolerances),
        )

    def to_norms(self) -> Norms:
        topics = np.frombuffer(base64.b64decode(self.topics), np.uint8).reshape(BUCKETS)
        return Norms(
            unlike=self.unlike.to_head(),
            topics=topics.clip(0, TOPIC_COUNT),
            unsure=self.unsure,
            usual={name: self.usual[name] for name in TESTS},
            tolerances={name: self.tolerances[name] for name in TESTS},
        )


class DetectorFile(DetectorJson):
    """The main detector's fields are at the top of the file, beside these."""

    schema_version: int
    by_text: DetectorJson | None
    norms: NormsJson | None
    lexicon: Lexicon | None
    model: str
    task: str
    precision: str
    calibration: dict[str, Any]
    learnt: str
    """This has the digests, with spaces between them."""
    salt: str


class PolicyFile(BaseModel):
    """This is the whole of `detector-policy.json`."""

    schema_version: int
    on_flag: str
    scope: str
    allowed: list[str]
    accepted: list[str]
    act_on_watch: bool
    samples: int
    tolerance: float
    false_alerts: float
    revision: int
    key: str
    """This is the secret, in hexadecimal."""
