"""Old names. Use `tasks.kinds.label_heads`."""

from nlpaudit.tasks.kinds.label_heads import MultiLabel as MultiLabel
from nlpaudit.tasks.kinds.label_heads import SingleLabel as SingleLabel
