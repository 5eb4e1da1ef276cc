"""AddSent (Jia and Liang, 2017) adds a sentence to a passage that only looks like the answer.

Take the question "What city did Tesla move to in 1880?". `fake_answers` picks a wrong answer of the
right type, and `statements` makes "Tesla moved to Lisbon in 1880." `mutation` then changes it to
"Halden moved to Lisbon in 1874.", which leaves the true answer true. `distractors` runs the steps.

The rules and their word lists were developed on SQuAD's training set, and work only for English.
"""
