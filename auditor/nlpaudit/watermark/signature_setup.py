"""`SignatureSettings` has moved to `setup`."""

from nlpaudit.watermark.setup import SignatureSettings as SignatureSettings
