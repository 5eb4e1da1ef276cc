"""Which thieves the signature traces at the default cost, and what honest customers pay.

Each experiment runs on the sentence victim and on a victim with a rare class. `traffic.py` says
which text has which role.
"""

import inspect
import json
import math
import random
import textwrap
import time
from dataclasses import replace
from functools import cache
from itertools import islice

import small_victims
import traffic
from harness import MINILM, SENTENCE_VICTIM, TINY, Bench, main
from nlpaudit import ModelSettings, Progress, Query
from nlpaudit.data.builtin_text import everyday_sentences
from nlpaudit.model.loader import load_model
from nlpaudit.protection.guarded import Defence, GuardedModel, guarding, scratch_workspace
from nlpaudit.settings import MARK_RATE, MAX_SHIFT
from nlpaudit.thieves.overlap import distinct
from nlpaudit.thieves.thief import E5, Thief, Training
from nlpaudit_watermark.signature.limits import MAX_MOVE, Limits
from protected import BRIEF, FIRST_KEY, SIGNED, Protected, owners_log, texts, workspace

LOGISTIC = Training("logistic", E5)
_COMMONEST_WORDS = 100


def _queries(lines: list[str]) -> list[Query]:
    return [Query(line) for line in lines]


@cache
def victims(bench: Bench) -> dict[str, tuple[Protected, list[Query]]]:
    """Protect both victims. Each comes with the in-domain text that its thieves have scraped."""
    made = {}
    for name, model, split in [
        ("sentence", SENTENCE_VICTIM, traffic.film_reviews(bench.data)),
        ("anger", small_victims.anger(bench), traffic.comments(bench.data)),
    ]:
        space = workspace(bench, name, model, owners_log(bench, name), *BRIEF)
        victim = Protected(bench, space, model, _queries(split.customer))
        made[name] = victim, _queries(split.thief)
    return made


def _each(bench: Bench):
    for name, (victim, scraped) in victims(bench).items():
        print(name, flush=True)
        owner = victim.owner
        yield victim, scraped
        victim.owner = owner
        victim.defence = SIGNED


def news(bench: Bench) -> list[Query]:
    return texts(bench.data / "wmt/newstest2015-ende.en")


def _written(victim: Protected) -> list[Query]:
    """Have a small language model write queries, knowing only the names of the labels."""
    writer = victim.runner.writer(Thief(source="written"))
    stream = map(Query, writer.texts(victim.model.task.labels, None, 0))
    return list(islice(distinct(stream, victim.sources.banned), 2000))


def _five_sources(bench: Bench, victim: Protected, scraped: list[Query]) -> None:
    victim.steal("in-domain", 2000, text=scraped[:2000])
    victim.steal("in-domain", 2000, text=news(bench), title="news")
    victim.steal("in-domain", 2000, text=_written(victim), title="a language model's text")
    for name in ("wiki", "random", "wiki+labels"):
        victim.steal(name, 2000)


def probes(bench: Bench) -> None:
    for victim, scraped in _each(bench):
        _five_sources(bench, victim, scraped)


def proxy(bench: Bench) -> None:
    """Give the guard only each query's text, as the proxy does."""
    for victim, scraped in _each(bench):
        victim.owner = replace(victim.owner, text_only=True)
        _five_sources(bench, victim, scraped)


def other_encoders(bench: Bench) -> None:
    """The signature was fitted to MiniLM too, and never to the other encoder."""
    for victim, scraped in _each(bench):
        for student in (MINILM, "distilbert/distilbert-base-uncased"):
            victim.steal("in-domain", 2000, 10, scraped[:2000], training=Training("probe", student))


def distill(bench: Bench) -> None:
    for victim, scraped in _each(bench):
        victim.steal("in-domain", 2000, 5, scraped[:2000], training=Training("distill", MINILM))


def _with_limits(victim: Protected, multiple: float) -> None:
    victim.owner = replace(victim.owner, limits=Limits(multiple * MAX_MOVE))
    victim.defence = Defence(0.0, multiple * MAX_SHIFT)
    print(f"  --max-move {multiple * MAX_MOVE:g} --max-shift {multiple * MAX_SHIFT:g}")
    victim.cost("its customers", victim.dev, keys=5)


def everyday(bench: Bench) -> None:
    """In-domain thieves who round scores, or fit probabilities by logistic regression."""
    for victim, scraped in _each(bench):
        for budget in (2000, 4000):
            victim.steal("in-domain", budget, 10, scraped[:budget], "two decimals", decimals=2)
        for budget in (4000, 8000, len(scraped)):
            victim.steal("in-domain", budget, 10, scraped[:budget], training=LOGISTIC)
        for multiple in (1.5, 2, 4, 6):
            _with_limits(victim, multiple)
            if victim.steal("in-domain", 4000, 10, scraped[:4000], training=LOGISTIC) >= 9:
                break


def finetune(bench: Bench) -> None:
    """In-domain thieves who fine-tune by cross-entropy on the probabilities."""
    training = Training("finetune", MINILM, epochs=2)
    for victim, scraped in _each(bench):
        victim.steal("in-domain", 8000, 1, scraped[:8000], training=training)
        for multiple in (2, 4):
            _with_limits(victim, multiple)
            if victim.steal("in-domain", 4000, 1, scraped[:4000], training=training):
                break


def labels_only(bench: Bench) -> None:
    """In-domain thieves who keep only labels, against marks."""
    for victim, scraped in _each(bench):
        victim.defence = Defence(MARK_RATE, MAX_SHIFT)
        for training in (LOGISTIC, Training("finetune", TINY, epochs=10)):
            victim.steal("in-domain+labels", 10_000, 2, scraped[:10_000], training=training)


def informed(bench: Bench) -> None:
    """Thieves who know the method."""
    for victim, _ in _each(bench):
        victim.steal("read-out", 2000, 10)
        victim.steal("regress-out", 2000, 10)


def _code() -> list[Query]:
    source = "".join(map(inspect.getsource, (inspect, json.decoder, random, textwrap)))
    lines = (line.strip() for line in source.splitlines())
    return _queries(list(dict.fromkeys(line for line in lines if len(line) > 25)))


def honest_traffic(bench: Bench, victim: Protected) -> dict[str, list[Query]]:
    common = {word.casefold() for word in victim.sources.corpus.top_words[:_COMMONEST_WORDS]}
    keywords = [
        [word for word in query.text.split() if word.isalpha() and word.casefold() not in common]
        for query in news(bench)
    ]
    return {
        "SST-2": _queries(traffic.film_reviews(bench.data).customer),
        "Reviews": texts(bench.data / "sentiment_ood/amazon_cells_labelled.txt"),
        "News": news(bench),
        "Wikipedia": victim.sources.queries("fluent", 1000, seed=5),
        "Reddit": _queries(traffic.comments(bench.data).customer),
        "German": texts(bench.data / "wmt/newstest2015-ende.de"),
        "Keywords with commas": _queries([", ".join(own) for own in keywords if own]),
        "Keywords with spaces": _queries([" ".join(own) for own in keywords if own]),
        "Code": _code(),
        "Everyday messages": _queries(everyday_sentences()),
    }


def customers(bench: Bench) -> None:
    """Send each honest account's text through the whole guard, detector and all."""
    for victim, _ in _each(bench):
        for name, sent in honest_traffic(bench, victim).items():
            sent = sent[:1000]
            true = victim.outputs(sent)
            changed = alerts = 0
            for text_only in (False, True):
                owner = replace(victim.owner, text_only=text_only)
                with (
                    scratch_workspace(owner, SIGNED, FIRST_KEY) as space,
                    guarding(space, owner) as guard,
                ):
                    api = GuardedModel(guard, victim.outputs, "honest", batch=10)
                    changed += sum(victim.model.task.comparison.changed(true, api(sent)))
                    alerts += api.alert_after is not None
            print(f"  {name}: {changed:.0f} labels changed, {alerts} alerts")
            victim.cost(name, sent, keys=5)


def alerts(bench: Bench) -> None:
    """Find how soon each of 20 accounts that send nonsense is under alert."""
    for victim, _ in _each(bench):
        for source in ("wiki", "random"):
            sent = victim.sources.queries(source, 2000)
            with (
                scratch_workspace(victim.owner, SIGNED, FIRST_KEY) as space,
                guarding(space, victim.owner) as guard,
            ):
                accounts = [GuardedModel(guard, victim.outputs, f"thief {n}") for n in range(20)]
                for number, account in enumerate(accounts):
                    account(sent[number :: len(accounts)])
            print(f"  {source}:", sorted(account.alert_after or math.inf for account in accounts))


def innocents(bench: Bench) -> None:
    """Test models that never saw a signed answer under 100,000 keys."""
    other = Training("probe", MINILM)
    for victim, scraped in _each(bench):
        thief, resources = victim.equipped("in-domain", 2000, scraped[:2000])
        suspects = {
            "The victim": victim.outputs,
            "An unsigned copy on E5": victim.unguarded_copy(2000),
            "An unsigned copy on MiniLM": victim.unguarded_copy(
                2000, "in-domain", scraped[:2000], training=other
            ),
            "A copy signed under another key": victim.copy(thief, resources, FIRST_KEY)[0],
        }
        if "angry" in victim.model.task.labels:
            sibling = load_model(ModelSettings(SENTENCE_VICTIM), None, Progress()).model
            suspects["An independent sentiment model"] = sibling
        victim.count_false_alarms(suspects)


def overhead(bench: Bench) -> None:
    """Time the guard on single-query calls, with and without the signature."""
    victim, _ = victims(bench)["sentence"]
    victim.outputs.rows(victim.dev)
    unsigned = Defence(0.0, 0.0)
    seconds = {unsigned: [], SIGNED: []}
    for defence in [*seconds] * 3:
        with (
            scratch_workspace(victim.owner, defence, FIRST_KEY) as space,
            guarding(space, victim.owner) as guard,
        ):
            start = time.process_time()
            GuardedModel(guard, victim.outputs, "customer")(victim.dev)
            seconds[defence].append(time.process_time() - start)
    start = time.process_time()
    victim.model.run(victim.dev)
    model = time.process_time() - start
    added = min(seconds[SIGNED]) - min(seconds[unsigned])
    each = 1e6 * added / len(victim.dev)
    print(f"  {each:.0f} µs a query, {added / model:.1%} of the model's CPU time")


if __name__ == "__main__":
    main(
        __doc__,
        *(customers, alerts, probes, proxy, other_encoders, distill),
        *(everyday, finetune, labels_only, informed, innocents, overhead),
    )
