"""A row in one of the three tables is all that a new source, method or trick needs."""

import pkgutil
from dataclasses import replace

import nlpaudit
from nlpaudit import DrillSettings, ScanSettings
from nlpaudit.thieves import tables
from nlpaudit.thieves.queries.sources import Source, source_named
from nlpaudit.thieves.stealing import tricks_of
from nlpaudit.thieves.theft import Trick
from nlpaudit.thieves.thief import WORDS, Thief, parse_thief


def test_every_row_names_code_that_exists():
    assert all(isinstance(source_named(name), Source) for name in tables.QUERY_SOURCES)
    assert all(isinstance(trick, Trick) for trick in tricks_of(Thief(tricks=(*tables.TRICKS,))))
    assert all(callable(pkgutil.resolve_name(row.code)) for row in tables.TRAINING_METHODS.values())


def test_no_two_words_of_a_thiefs_name_are_the_same():
    assert len(set(WORDS)) == len(WORDS)


def test_tricks_are_named_in_one_order_and_apply_in_another():
    thief = parse_thief("rotate+halve+evasive+read-out+noisy+drop-hard", Thief(), Thief())
    assert thief.tricks == ("drop-hard", "noisy", "evasive", "read-out", "rotate", "halve")
    applied = [trick.name for trick in tricks_of(thief)]
    assert applied == ["read-out", "noisy", "drop-hard", "evasive", "halve", "rotate"]


def test_a_scan_and_a_drill_can_each_play_any_source(victim, traffic, corpus, student):
    scanning = ScanSettings(
        attacks="fluent", methods="probe", budgets=100, corpus=corpus, students=str(student)
    )
    [run] = nlpaudit.scan(victim, traffic, scanning).runs
    assert (str(run.approach), run.queries) == ("fluent prose, a probe", 100)

    drilling = DrillSettings(
        thieves="active", defences="marks", method="probe", budget=100, signature=0
    )
    drilling = replace(drilling, corpus=corpus, student=str(student))
    [cell] = nlpaudit.drill(victim, traffic, drilling).cells
    assert (cell.source, cell.queries) == ("active", 100)
