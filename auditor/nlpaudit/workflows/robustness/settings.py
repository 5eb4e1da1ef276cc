from nlpaudit.adversarial.settings import ATTACKS, CLASSIFIER, READER, WRITER, RobustnessSettings

__all__ = ["ATTACKS", "CLASSIFIER", "READER", "WRITER", "RobustnessSettings"]
